#include "heap/block_list.h"

#include <stdlib.h>

/* The minimum gap between zones. It is raised until there are at most MAX_ZONES. */
constexpr int ZONE_GAP = 256 * MIB;
constexpr int MAX_ZONES = 8;
constexpr int BLOCKS_PER_BUCKET = 4;
/* With few blocks, most addresses then fall into an empty bucket. */
constexpr int MIN_BUCKETS = 1 << 12;

void block_list_clear(struct block_list *blocks) {
    block_list_drop_index(blocks);
    idmap_clear(&blocks->large);
    free(blocks->words.items);
    *blocks = (struct block_list){0};
}

static uint64_t get_address(const struct block_list *blocks, size_t index) {
    return blocks->words.items[index] >> BLOCK_ADDRESS_SHIFT;
}

static void add_zone(struct block_list *blocks, size_t first, size_t end) {
    struct block last = block_list_get(blocks, end - 1);
    struct zone zone = {.start = get_address(blocks, first)};
    zone.length = last.address + last.size - zone.start;
    while (zone.length >> zone.shift > MAX_OF((end - first) / BLOCKS_PER_BUCKET, MIN_BUCKETS))
        zone.shift++;
    size_t buckets = (zone.length >> zone.shift) + 2;
    zone.bucket_starts = mem_resize(nullptr, buckets, sizeof(*zone.bucket_starts));
    for (size_t bucket = 0, block = first; bucket < buckets; bucket++) {
        while (block < end && (get_address(blocks, block) - zone.start) >> zone.shift < bucket)
            block++;
        zone.bucket_starts[bucket] = (uint32_t)block;
    }
    array_push(&blocks->zones, zone);
}

static bool starts_zone(const struct block_list *blocks, size_t index, uint64_t gap) {
    return get_address(blocks, index) - get_address(blocks, index - 1) > gap;
}

static size_t count_gaps(const struct block_list *blocks, uint64_t gap) {
    size_t count = 0;
    for (size_t i = 1; i < blocks->words.count; i++)
        count += starts_zone(blocks, i, gap);
    return count;
}

void block_list_build_index(struct block_list *blocks) {
    uint64_t gap = ZONE_GAP;
    while (count_gaps(blocks, gap) >= MAX_ZONES)
        gap *= 8;
    for (size_t first = 0, i = 1; i <= blocks->words.count; i++) {
        if (i == blocks->words.count || starts_zone(blocks, i, gap)) {
            add_zone(blocks, first, i);
            first = i;
        }
    }
}

void block_list_drop_index(struct block_list *blocks) {
    while (blocks->zones.count)
        free(blocks->zones.items[--blocks->zones.count].bucket_starts);
    free(blocks->zones.items);
    blocks->zones.items = nullptr;
    blocks->zones.capacity = 0;
}

static const uint32_t *find_bucket(const struct block_list *blocks, uint64_t address) {
    for (size_t i = 0; i < blocks->zones.count; i++) {
        const struct zone *zone = &blocks->zones.items[i];
        if (address - zone->start < zone->length)
            return &zone->bucket_starts[(address - zone->start) >> zone->shift];
    }
    return nullptr;
}

static inline uint32_t search_bucket(const struct block_list *blocks, const uint32_t *bucket,
                                     uint64_t address) {
    if (!bucket)
        return NO_BLOCK;
    /* A zone starts with a block, so the candidate is in the bucket or is the last block before it. */
    uint32_t last = bucket[0] - 1;
    for (uint32_t count = bucket[1] - last; count > 1; count -= count / 2)
        last += get_address(blocks, last + count / 2) <= address ? count / 2 : 0;
    struct block block = block_list_get(blocks, last);
    return address - block.address < block.size ? last : NO_BLOCK;
}

void block_list_find_all(const struct block_list *blocks, const uint64_t *addresses, size_t count,
                         uint32_t *found) {
    constexpr int BATCH = 64;
    const uint32_t *buckets[BATCH];
    for (size_t done = 0; done < count; done += BATCH) {
        size_t batch = MIN_OF(count - done, BATCH);
        for (size_t i = 0; i < batch; i++) {
            buckets[i] = find_bucket(blocks, addresses[done + i]);
            __builtin_prefetch(buckets[i]);
        }
        for (size_t i = 0; i < batch; i++) {
            if (buckets[i]) {
                __builtin_prefetch(&blocks->words.items[buckets[i][0] - (buckets[i][0] > 0)]);
                __builtin_prefetch(&blocks->words.items[buckets[i][1]]);
            }
        }
        for (size_t i = 0; i < batch; i++)
            found[done + i] = search_bucket(blocks, buckets[i], addresses[done + i]);
    }
}

uint32_t block_list_find(const struct block_list *blocks, uint64_t address) {
    return search_bucket(blocks, find_bucket(blocks, address), address);
}
