/* Allocation wrappers that count bytes, so that the tracker can enforce its memory limit. */
#pragma once

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/idmap.h"
#include "base/memory.h"

struct memory_usage {
    uint64_t bytes;
};

/* Includes malloc's rounding and chunk header. */
static inline size_t counted_get_size(void *memory) {
    return memory ? malloc_usable_size(memory) + sizeof(size_t) : 0;
}

NEVER_NULL static inline void *counted_alloc(struct memory_usage *mem_usage, size_t count, size_t size) {
    void *memory = mem_alloc(count, size);
    mem_usage->bytes += counted_get_size(memory);
    return memory;
}

NEVER_NULL static inline void *counted_resize(struct memory_usage *mem_usage, void *memory, size_t count,
                                              size_t size) {
    mem_usage->bytes -= counted_get_size(memory);
    memory = mem_resize(memory, count, size);
    mem_usage->bytes += counted_get_size(memory);
    return memory;
}

static inline void counted_free(struct memory_usage *mem_usage, void *memory) {
    mem_usage->bytes -= counted_get_size(memory);
    free(memory);
}

/* Counts size bytes allocated elsewhere. If that allocation failed, exits like mem_alloc(). */
static inline void counted_add_external(struct memory_usage *mem_usage, bool succeeded, size_t size) {
    if (!succeeded)
        free(mem_alloc(SIZE_MAX, SIZE_MAX));
    mem_usage->bytes += size;
}

static inline void counted_idmap_put(struct memory_usage *mem_usage, struct idmap *map, uint64_t key,
                                     void *value) {
    mem_usage->bytes -= counted_get_size(map->slots);
    idmap_put(map, key, value);
    mem_usage->bytes += counted_get_size(map->slots);
}

static inline void counted_idmap_clear(struct memory_usage *mem_usage, struct idmap *map) {
    mem_usage->bytes -= counted_get_size(map->slots);
    idmap_clear(map);
}
