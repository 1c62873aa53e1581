/*
 * Histogram of live blocks by allocation time in ticks, in bounded memory. Adjacent buckets merge as they
 * age, but only within an aligned power-of-two span of at most an eighth of their age. So the buckets of
 * different histograms nest, and none crosses a generation boundary until it is 16 generations old.
 * Zero-initialized means empty.
 */
#pragma once

#include <stdint.h>

#include "tracker/memory_usage.h"
#include "tracker/weight.h"

struct bucket {
    uint64_t first, last; /* inclusive bounds of its blocks' allocation ticks */
    uint64_t tick_sum;    /* gives the exact allocation tick when one block remains */
    uint64_t sample_count;
    struct weight live;
};

struct ages {
    struct bucket *buckets; /* oldest first, not overlapping, none empty */
    uint32_t count, capacity;
};

struct age_clock {
    uint64_t now;
    uint64_t older_ticks; /* --older: buckets stay narrow until this age, where reports split them */
};

void ages_clear(struct ages *ages, struct memory_usage *mem_usage);
void ages_add(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock, uint64_t alloc_tick,
              struct weight weight);
/* Reverses one ages_add() with the same alloc_tick and weight. */
void ages_remove(struct ages *ages, uint64_t alloc_tick, struct weight weight);
/* Merges aged buckets, tightens each bucket's bounds, and frees unused capacity. */
void ages_compact(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock);
/* Moves all buckets of `from` into `ages`. */
void ages_merge(struct ages *ages, struct memory_usage *mem_usage, struct age_clock clock, struct ages *from);
