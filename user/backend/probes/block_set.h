/*
 * User-space access to the BPF set of tracked blocks. The kernel preallocates 16 bytes per entry of capacity,
 * so the set starts with a small table and adds the full-size one on demand. Thread-safe.
 */
#pragma once

#include <stdint.h>

#include "base/idmap.h"
#include "base/memory.h"

struct block_set;

/* Returns the capacity of the first table, in blocks. */
uint32_t block_set_get_initial_size(uint32_t max_blocks, uint64_t ring_bytes);
/* Returns the table's file descriptor. */
[[nodiscard]] int block_set_create_table(uint32_t size);
/* `table` is the first table and `slot` the outer map for the second. The caller owns both descriptors. */
NEVER_NULL struct block_set *block_set_new(int table, int slot, uint32_t first_size, uint32_t max_blocks);
void block_set_free(struct block_set *set);

/* Reports the approximate block count, which may trigger growth in a background thread. */
void block_set_update_count(struct block_set *set, uint64_t count);
/* Less than max_blocks until the set has grown. */
uint32_t block_set_get_capacity(const struct block_set *set);

bool block_set_has(const struct block_set *set, uint32_t instance, uint64_t address);
/* Removes the blocks of the set `instances`. Linear in the number of blocks. */
void block_set_sweep(struct block_set *set, const struct idmap *instances);
