#include "tracker/blocks.h"

#include <sys/mman.h>

#include "base/hash.h"

/* Within these load factors, a block costs 32 to 60 bytes. */
constexpr int MAX_LOAD_PERCENT = 75;
constexpr int MIN_LOAD_PERCENT = 42;
constexpr int RESIZED_LOAD_PERCENT = 54;
constexpr int SMALL_CAPACITY = 16;
constexpr int STAGGER_CAPACITY = 1024;
constexpr int MAPPED_CAPACITY = 4096;

/* Hashes twice: one round leaves an allocator's regularly spaced addresses clustered. */
static uint64_t hash_address(uint64_t address) {
    return hash_word(hash_word(address));
}

static uint32_t get_home_index(const struct shard *shard, uint64_t hash) {
    return (uint32_t)(((hash >> 32) * shard->capacity) >> 32);
}

static uint32_t get_next_index(const struct shard *shard, uint32_t index) {
    return index + 1 == shard->capacity ? 0 : index + 1;
}

static struct block *find_slot(const struct shard *shard, uint64_t address, uint64_t hash) {
    uint32_t index = get_home_index(shard, hash);
    while (shard->slots[index].address && shard->slots[index].address != address)
        index = get_next_index(shard, index);
    return &shard->slots[index];
}

/* Large tables use mmap: with malloc, freed tables would fragment the heap and add a third to it. */
static struct block *slots_new(struct memory_usage *mem_usage, size_t capacity) {
    if (capacity < MAPPED_CAPACITY)
        return counted_alloc(mem_usage, capacity, sizeof(struct block));
    size_t size = capacity * sizeof(struct block);
    void *slots =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    counted_add_external(mem_usage, slots != MAP_FAILED, size);
    return slots;
}

static void slots_free(const struct shard *shard, struct memory_usage *mem_usage) {
    if (shard->capacity < MAPPED_CAPACITY) {
        counted_free(mem_usage, shard->slots);
        return;
    }
    (void)munmap(shard->slots, shard->capacity * sizeof(struct block));
    mem_usage->bytes -= shard->capacity * sizeof(struct block);
}

static void resize_shard(struct shard *shard, struct memory_usage *mem_usage, uint64_t capacity) {
    struct shard old = *shard;
    shard->capacity = (uint32_t)capacity;
    shard->slots = slots_new(mem_usage, shard->capacity);
    for (const struct block *block = old.slots; old.count; block++) {
        if (block->address) {
            *find_slot(shard, block->address, hash_address(block->address)) = *block;
            old.count--;
        }
    }
    slots_free(&old, mem_usage);
}

static uint64_t compute_capacity(uint64_t count) {
    return MAX_OF(count * 100 / RESIZED_LOAD_PERCENT, SMALL_CAPACITY / 2);
}

/*
 * At STAGGER_CAPACITY, each shard grows by a different step. Otherwise all shards would resize at the same
 * time from then on, and the ring could overflow during the rehash.
 */
static uint64_t get_next_capacity(const struct shard *shard, uint64_t index) {
    uint64_t capacity = compute_capacity(shard->count + 1ULL);
    if (shard->capacity >= STAGGER_CAPACITY || capacity < STAGGER_CAPACITY)
        return capacity;
    uint64_t full_step = STAGGER_CAPACITY * (MAX_LOAD_PERCENT - RESIZED_LOAD_PERCENT) / RESIZED_LOAD_PERCENT;
    return STAGGER_CAPACITY + full_step * (index + 1) / BLOCK_SHARD_COUNT;
}

void blocks_clear(struct blocks *blocks, struct memory_usage *mem_usage) {
    for (unsigned i = 0; i < BLOCK_SHARD_COUNT; i++)
        slots_free(&blocks->shards[i], mem_usage);
    *blocks = (struct blocks){0};
}

bool blocks_insert(struct blocks *blocks, struct memory_usage *mem_usage, const struct block *block,
                   struct block *replaced) {
    uint64_t hash = hash_address(block->address);
    struct shard *shard = &blocks->shards[hash % BLOCK_SHARD_COUNT];
    if ((shard->count + 1ULL) * 100 > (uint64_t)shard->capacity * MAX_LOAD_PERCENT)
        resize_shard(shard, mem_usage, get_next_capacity(shard, hash % BLOCK_SHARD_COUNT));

    struct block *slot = find_slot(shard, block->address, hash);
    bool occupied = slot->address != 0;
    if (occupied)
        *replaced = *slot;
    else
        shard->count++;
    *slot = *block;
    return occupied;
}

static uint32_t get_probe_distance(const struct shard *shard, uint32_t from, uint32_t to) {
    return to >= from ? to - from : to + shard->capacity - from;
}

/* Backward-shift deletion: later entries of the probe run fill the hole, so no tombstone is needed. */
static void erase_slot(struct shard *shard, uint32_t hole) {
    for (uint32_t index = get_next_index(shard, hole); shard->slots[index].address;
         index = get_next_index(shard, index)) {
        uint32_t home = get_home_index(shard, hash_address(shard->slots[index].address));
        if (get_probe_distance(shard, home, index) >= get_probe_distance(shard, hole, index)) {
            shard->slots[hole] = shard->slots[index];
            hole = index;
        }
    }
    shard->slots[hole].address = 0;
    shard->count--;
}

bool blocks_remove(struct blocks *blocks, struct memory_usage *mem_usage, uint64_t address,
                   struct block *removed) {
    uint64_t hash = hash_address(address);
    struct shard *shard = &blocks->shards[hash % BLOCK_SHARD_COUNT];
    const struct block *slot = shard->count ? find_slot(shard, address, hash) : nullptr;
    if (!slot || !slot->address)
        return false;

    *removed = *slot;
    erase_slot(shard, (uint32_t)(slot - shard->slots));
    if (shard->capacity > SMALL_CAPACITY &&
        (uint64_t)shard->count * 100 < (uint64_t)shard->capacity * MIN_LOAD_PERCENT)
        resize_shard(shard, mem_usage, compute_capacity(shard->count));
    return true;
}

const struct block *blocks_find(const struct blocks *blocks, uint64_t address) {
    uint64_t hash = hash_address(address);
    const struct shard *shard = &blocks->shards[hash % BLOCK_SHARD_COUNT];
    const struct block *slot = shard->count ? find_slot(shard, address, hash) : nullptr;
    return slot && slot->address ? slot : nullptr;
}

size_t blocks_list(const struct blocks *blocks, unsigned shard_index, struct extent **extents) {
    const struct shard *shard = &blocks->shards[shard_index];
    *extents = mem_alloc(shard->count, sizeof(**extents));
    size_t count = 0;
    for (uint32_t index = 0; index < shard->capacity; index++)
        if (shard->slots[index].address)
            (*extents)[count++] = (struct extent){shard->slots[index].address, shard->slots[index].size,
                                                  shard->slots[index].handle, false};
    return count;
}
