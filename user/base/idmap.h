/*
 * A hash map from 64-bit keys to non-nullptr pointers, which it does not own. Zero-initialized means empty.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct idmap_slot {
    uint64_t key;
    void *value;
};

struct idmap {
    struct idmap_slot *slots;
    size_t count, capacity;
};

/* Releases the slots and leaves the map empty. */
void idmap_clear(struct idmap *map);
void *idmap_get(const struct idmap *map, uint64_t key);
void idmap_put(struct idmap *map, uint64_t key, void *value);
/* Returns the removed value, or nullptr if key was absent. */
void *idmap_remove(struct idmap *map, uint64_t key);
/*
 * Returns the next value at or after *cursor (initially 0), or nullptr at the end. The map must not be
 * modified during iteration.
 */
void *idmap_next(const struct idmap *map, size_t *cursor);

/* idmap_foreach (&map, variable) { ... }, where the variable is a pointer declared beforehand. */
#define idmap_foreach(map, variable)                                                                         \
    for (size_t variable##_cursor = 0; ((variable) = idmap_next(map, &variable##_cursor));)
