/*
 * Seeded allocation patterns, leaking and non-leaking, with random sizes, rates and lifetimes. They drive the
 * allocation tracker directly (simulation.h) or a real allocator (the "shapes" workload), and make no
 * allocations of their own.
 */
#pragma once

#include <stddef.h>

#include "support/rng.h"

constexpr int SHAPE_TICKS = 10; /* ticks per generation */
constexpr int SHAPE_MAX_BLOCKS = 1 << 15;
constexpr int SHAPE_WHEEL_SLOTS = 1024; /* one per tick; a block with a longer lifetime is never freed */

struct shape_heap {
    /* is_unrelated allocates from a different call stack than the one being classified. */
    uintptr_t (*allocate)(void *context, size_t size, bool is_unrelated);
    void (*release)(void *context, uintptr_t block);
    void *context;
};

struct shape_run {
    const struct shape *shape;
    struct shape_heap heap;
    struct rng rng;
    unsigned tick;
    double now; /* in generations */

    double rate;              /* calls per generation */
    double size, size_spread; /* block sizes range from size / size_spread to size * size_spread */
    double period, parameter; /* shape-specific parameters */
    double typical_blocks;    /* approximate live block count after 20 generations */
    double threshold, level;  /* shape-specific state */

    struct {
        uintptr_t block;
        uint32_t next, last_used;
    } entries[SHAPE_MAX_BLOCKS]; /* a block pool, or the linked lists of timer_wheel */
    uint32_t count, free_list;
    uint32_t timer_wheel[SHAPE_WHEEL_SLOTS];
};

struct shape {
    const char *name;
    bool leaks;
    void (*init)(struct shape_run *run);
    void (*on_tick)(struct shape_run *run);
};

extern const struct shape shapes[];
extern const size_t shape_count;

/* Returns nullptr if no shape has this name. */
const struct shape *shape_find(const char *name);
void shape_start(struct shape_run *run, const struct shape *shape, uint64_t seed, struct shape_heap heap);
void shape_run_tick(struct shape_run *run);
