#include "base/idmap.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/memory.h"

static size_t get_home_index(const struct idmap *map, uint64_t key) {
    return hash_word(key) & (map->capacity - 1);
}

static struct idmap_slot *find_slot(const struct idmap *map, uint64_t key) {
    size_t index = get_home_index(map, key);
    while (map->slots[index].value && map->slots[index].key != key)
        index = (index + 1) & (map->capacity - 1);
    return &map->slots[index];
}

static void grow_table(struct idmap *map) {
    struct idmap old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 8;
    map->slots = mem_alloc(map->capacity, sizeof(*map->slots));
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value)
            *find_slot(map, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

void idmap_clear(struct idmap *map) {
    free(map->slots);
    *map = (struct idmap){0};
}

void *idmap_get(const struct idmap *map, uint64_t key) {
    return map->count ? find_slot(map, key)->value : nullptr;
}

void idmap_put(struct idmap *map, uint64_t key, void *value) {
    if (4 * (map->count + 1) > 3 * map->capacity)
        grow_table(map);
    struct idmap_slot *slot = find_slot(map, key);
    map->count += !slot->value;
    *slot = (struct idmap_slot){key, value};
}

void *idmap_remove(struct idmap *map, uint64_t key) {
    struct idmap_slot *slot = map->count ? find_slot(map, key) : nullptr;
    if (!slot || !slot->value)
        return nullptr;
    void *value = slot->value;

    /* Backward-shift deletion: later entries of the probe run fill the hole, so no tombstone is needed. */
    size_t mask = map->capacity - 1;
    size_t hole = (size_t)(slot - map->slots);
    for (size_t index = (hole + 1) & mask; map->slots[index].value; index = (index + 1) & mask) {
        if (((index - get_home_index(map, map->slots[index].key)) & mask) >= ((index - hole) & mask)) {
            map->slots[hole] = map->slots[index];
            hole = index;
        }
    }
    map->slots[hole].value = nullptr;
    map->count--;
    return value;
}

void *idmap_next(const struct idmap *map, size_t *cursor) {
    while (*cursor < map->capacity) {
        void *value = map->slots[(*cursor)++].value;
        if (value)
            return value;
    }
    return nullptr;
}
