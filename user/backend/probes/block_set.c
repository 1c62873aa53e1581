#include "backend/probes/block_set.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/thread.h"
#include "settings.h"

/*
 * The sustained insertion rate is bounded by the ring reader, at about two million blocks per second. That
 * leaves 0.4 s to create the second table, enough for up to 64 MiB, unless a large ring buffer absorbs a long
 * burst.
 */
constexpr uint64_t FIRST_SIZE = MIB;
#define GROWTH_THRESHOLD (FIRST_SIZE / 8)
constexpr uint64_t MAX_SECOND_SIZE = 4 * MIB;
constexpr uint64_t MAX_RING_BYTES = 64 * MIB;

struct block_set {
    int first, slot;
    atomic_int second; /* or -1 */
    uint32_t first_size, max_blocks;
    atomic_bool may_grow;
    pthread_t grow_thread;
    bool has_grow_thread;
};

uint32_t block_set_get_initial_size(uint32_t max_blocks, uint64_t ring_bytes) {
    bool grows_in_time = max_blocks <= MAX_SECOND_SIZE && ring_bytes <= MAX_RING_BYTES;
    return grows_in_time ? MIN_OF(max_blocks, (uint32_t)FIRST_SIZE) : max_blocks;
}

int block_set_create_table(uint32_t size) {
    struct bpf_map_create_opts options;
    memset(&options, 0, sizeof(options)); /* libbpf checks the padding too */
    options.sz = sizeof(options);
    options.map_flags = BPF_F_NO_PREALLOC;
    return bpf_map_create(BPF_MAP_TYPE_HASH, "blocks", sizeof(struct block_key), sizeof(uint8_t), size,
                          &options);
}

struct block_set *block_set_new(int table, int slot, uint32_t first_size, uint32_t max_blocks) {
    struct block_set *set = mem_new(struct block_set);
    *set = (struct block_set){.first = table,
                              .slot = slot,
                              .second = -1,
                              .first_size = first_size,
                              .max_blocks = max_blocks,
                              .may_grow = first_size < max_blocks};
    return set;
}

void block_set_free(struct block_set *set) {
    if (!set)
        return;
    if (set->has_grow_thread)
        (void)pthread_join(set->grow_thread, nullptr);
    if (set->second >= 0)
        (void)close(set->second);
    free(set);
}

static void *grow_set(void *argument) {
    struct block_set *set = argument;
    int table = block_set_create_table(set->max_blocks);
    /* Set before BPF can insert into it, or block_set_has() would report those blocks as freed. */
    set->second = MAX_OF(table, -1);
    const uint32_t slot_index = 0;
    int status = table < 0 ? table : bpf_map_update_elem(set->slot, &slot_index, &table, BPF_ANY);
    if (status < 0)
        log_warning("cannot grow the block table beyond %u entries: %s; free memory, or use --sample",
                    set->first_size, strerror(-status));
    return nullptr;
}

void block_set_update_count(struct block_set *set, uint64_t count) {
    if (count < GROWTH_THRESHOLD || !set->may_grow || !atomic_exchange(&set->may_grow, false))
        return;
    set->has_grow_thread = thread_start(&set->grow_thread, "unfreed-grow", grow_set, set) == 0;
    if (!set->has_grow_thread)
        (void)grow_set(set);
}

uint32_t block_set_get_capacity(const struct block_set *set) {
    return set->second >= 0 ? set->max_blocks : set->first_size;
}

static bool table_has(int table, struct block_key key) {
    uint8_t value;
    return table >= 0 && bpf_map_lookup_elem(table, &key, &value) != -ENOENT;
}

bool block_set_has(const struct block_set *set, uint32_t instance, uint64_t address) {
    const struct block_key key = {address, instance};
    return table_has(set->second, key) || table_has(set->first, key);
}

static void sweep_table(int table, const struct idmap *instances) {
    constexpr int BATCH = 4096;
    auto_free struct block_key *keys = mem_alloc(BATCH, sizeof(*keys));
    uint8_t values[BATCH];
    uint32_t position = 0;
    for (int status = 0; table >= 0 && status == 0;) {
        uint32_t count = BATCH;
        status = bpf_map_lookup_batch(table, &position, &position, keys, values, &count, nullptr);
        uint32_t delete_count = 0;
        for (uint32_t i = 0; (status == 0 || status == -ENOENT) && i < count; i++)
            if (idmap_get(instances, keys[i].instance))
                keys[delete_count++] = keys[i];
        if (delete_count)
            (void)bpf_map_delete_batch(table, keys, &delete_count, nullptr);
    }
}

void block_set_sweep(struct block_set *set, const struct idmap *instances) {
    sweep_table(set->first, instances);
    sweep_table(set->second, instances);
}
