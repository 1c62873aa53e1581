/*
 * Hash table of live heap blocks by address. Its shards resize independently, so growth neither stalls the
 * ring reader nor doubles the memory. Zero-initialized means empty.
 */
#pragma once

#include <stdint.h>

#include "tracker/memory_usage.h"
#include "tracker/tracker.h"

#define BLOCK_SIZE_MAX ((1ULL << 48) - 1)
#define BLOCK_TICK_MAX ((1ULL << 42) - 1)

struct block {
    uint64_t address; /* never 0 */
    uint64_t size : 48;
    uint64_t alloc_tick : 42;
    uint64_t sample_index : 6; /* index into process_allocations.sample_sizes */
    uint32_t handle;
} __attribute__((packed, aligned(8)));

static_assert(sizeof(struct block) == 24, "a block's size decides the tracer's memory");

struct shard {
    struct block *slots;
    uint32_t count, capacity;
};

struct blocks {
    struct shard shards[BLOCK_SHARD_COUNT];
};

void blocks_clear(struct blocks *blocks, struct memory_usage *mem_usage);
/* Returns true if a block had the same address, and copies that block to *replaced. */
bool blocks_insert(struct blocks *blocks, struct memory_usage *mem_usage, const struct block *block,
                   struct block *replaced);
bool blocks_remove(struct blocks *blocks, struct memory_usage *mem_usage, uint64_t address,
                   struct block *removed);
const struct block *blocks_find(const struct blocks *blocks, uint64_t address);
/* Each extent's site field holds the block's usage handle. */
size_t blocks_list(const struct blocks *blocks, unsigned shard_index, struct extent **extents);
