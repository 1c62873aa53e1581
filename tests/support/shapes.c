#include "support/shapes.h"

#include <string.h>

#include "base/macros.h"

static double draw_uniform(struct shape_run *run, double low, double high) {
    return rng_next_uniform(&run->rng, low, high);
}

static unsigned draw_call_count(struct shape_run *run, double per_generation) {
    return rng_next_poisson(&run->rng, per_generation / SHAPE_TICKS);
}

static uintptr_t allocate_sized(struct shape_run *run, double size, bool is_unrelated) {
    return run->heap.allocate(run->heap.context, (size_t)size, is_unrelated);
}

static uintptr_t allocate_block(struct shape_run *run) {
    return allocate_sized(run, run->size * pow(run->size_spread, draw_uniform(run, -1, 1)), false);
}

static void release_block(struct shape_run *run, uintptr_t block) {
    run->heap.release(run->heap.context, block);
}

static void leak_blocks(struct shape_run *run, unsigned count) {
    while (count--)
        (void)allocate_block(run);
}

static void schedule_free(struct shape_run *run, uintptr_t block, double generations) {
    double ticks = ceil(generations * SHAPE_TICKS);
    if (ticks >= SHAPE_WHEEL_SLOTS)
        return;
    uint32_t index = run->free_list;
    if (index)
        run->free_list = run->entries[index].next;
    else if ((index = ++run->count) == SHAPE_MAX_BLOCKS)
        __builtin_trap();
    uint32_t *slot = &run->timer_wheel[(run->tick + (unsigned)fmax(ticks, 1)) % SHAPE_WHEEL_SLOTS];
    run->entries[index].block = block;
    run->entries[index].next = *slot;
    *slot = index;
}

static void free_expired_blocks(struct shape_run *run) {
    for (uint32_t *slot = &run->timer_wheel[run->tick % SHAPE_WHEEL_SLOTS]; *slot;) {
        uint32_t index = *slot;
        release_block(run, run->entries[index].block);
        *slot = run->entries[index].next;
        run->entries[index].next = run->free_list;
        run->free_list = index;
    }
}

static void grow_pool_to(struct shape_run *run, double count) {
    while (run->count < count && run->count < SHAPE_MAX_BLOCKS)
        run->entries[run->count++].block = allocate_block(run);
}

static void shrink_pool_to(struct shape_run *run, double count) {
    while (run->count && run->count > count)
        release_block(run, run->entries[--run->count].block);
}

/* Leaking shapes. */

static void init_steady(struct shape_run *run) {
    run->rate = rng_next_log_uniform(&run->rng, 2, 200);
    run->typical_blocks = 20 * run->rate;
}

static void tick_steady(struct shape_run *run) {
    leak_blocks(run, draw_call_count(run, run->rate));
}

static void init_rare(struct shape_run *run) {
    run->rate = rng_next_log_uniform(&run->rng, 200, 800);
    run->period = rng_next_log_uniform(&run->rng, 0.02, 0.5);
    run->typical_blocks = run->rate / 5;
}

static void tick_rare(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, run->rate); remaining--;) {
        uintptr_t block = allocate_block(run);
        if (!rng_next_bool(&run->rng, 0.01))
            schedule_free(run, block, rng_next_exponential(&run->rng, run->period));
    }
}

static void init_bursts(struct shape_run *run) {
    run->period = draw_uniform(run, 2, 5);
    run->threshold = draw_uniform(run, 0, run->period);
    run->typical_blocks = 20 * run->rate;
}

static void tick_bursts(struct shape_run *run) {
    if (run->now < run->threshold)
        return;
    leak_blocks(run, (unsigned)(run->rate * run->period * draw_uniform(run, 0.5, 1.5)));
    run->threshold += run->period * draw_uniform(run, 0.75, 1.25);
}

static void init_late(struct shape_run *run) {
    run->period = draw_uniform(run, 5, 13);
    run->parameter = rng_next_bool(&run->rng, 0.5) ? 20 * run->rate : 0;
    run->typical_blocks = (20 - run->period) * run->rate;
}

/* In half of the runs, the same site first allocates a pool. */
static void tick_late(struct shape_run *run) {
    grow_pool_to(run, run->parameter);
    if (run->now >= run->period)
        tick_steady(run);
}

static void init_beside_cache(struct shape_run *run) {
    run->rate = draw_uniform(run, 2, 10);
    run->period = draw_uniform(run, 1, 4);
    run->typical_blocks = 20 * run->rate;
}

static void leak_with_cache(struct shape_run *run, bool is_unrelated) {
    double cache_bytes = 1000 * run->typical_blocks * run->size;
    for (unsigned remaining = draw_call_count(run, 200); remaining--;)
        schedule_free(run, allocate_sized(run, cache_bytes / (200 * run->period), is_unrelated), run->period);
    tick_steady(run);
}

static void tick_beside_cache(struct shape_run *run) {
    leak_with_cache(run, true);
}

static void tick_within_cache(struct shape_run *run) {
    leak_with_cache(run, false);
}

static void init_partly_freed(struct shape_run *run) {
    run->parameter = draw_uniform(run, 0.02, 0.3);
    run->typical_blocks = 20 * run->rate;
}

static void tick_partly_freed(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, run->rate); remaining--;) {
        uintptr_t block = allocate_block(run);
        if (rng_next_bool(&run->rng, run->parameter))
            schedule_free(run, block, draw_uniform(run, 0, 20));
    }
}

static void init_backlog(struct shape_run *run) {
    run->parameter = draw_uniform(run, 0.2, 0.6);
    run->typical_blocks = 20 * run->rate * (1 - run->parameter);
}

/* A queue whose consumer runs at a fraction of the producer's rate. */
static void tick_backlog(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, run->rate); remaining--;)
        schedule_free(run, allocate_block(run), run->now / run->parameter - run->now);
}

static void init_buffer(struct shape_run *run) {
    run->parameter = rng_next_bool(&run->rng, 0.5) ? 1 : draw_uniform(run, 1.25, 2);
    run->period = INFINITY;
    run->typical_blocks = 20 * run->rate;
    /* In some runs the buffer is already large when the trace starts. */
    if (run->parameter == 1 && rng_next_bool(&run->rng, 0.5))
        run->level = run->typical_blocks * run->size * rng_next_log_uniform(&run->rng, 1, 100);
}

/* Resizes the buffer to the exact size or by a growth factor. */
static void tick_buffer(struct shape_run *run) {
    if (run->now < run->period)
        run->level += draw_call_count(run, run->rate) * run->size;
    if (run->level <= run->threshold)
        return;
    run->threshold = fmax(run->level, run->threshold * run->parameter);
    shrink_pool_to(run, 0);
    run->entries[run->count++].block = allocate_sized(run, run->threshold, false);
}

/* Non-leaking shapes. */

static void init_filling(struct shape_run *run) {
    run->period = draw_uniform(run, 1, 13);
    run->typical_blocks = run->rate * run->period;
}

static void tick_warm_up(struct shape_run *run) {
    if (run->now < run->period)
        tick_steady(run);
}

/* Models a lazily initialized table: the allocation rate decays exponentially. */
static void tick_decaying_warm_up(struct shape_run *run) {
    leak_blocks(run, draw_call_count(run, 3 * run->rate * exp(-3 * run->now / run->period)));
}

static void init_pool(struct shape_run *run) {
    run->parameter = draw_uniform(run, 0, 0.5);
    run->typical_blocks = 2 * run->rate;
}

/* The pool grows whenever demand exceeds its previous maximum. */
static void tick_pool(struct shape_run *run) {
    grow_pool_to(run, run->rate * (1 + rng_next_exponential(&run->rng, run->parameter)));
}

static void tick_fifo(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, run->rate); remaining--;)
        schedule_free(run, allocate_block(run), run->period);
}

static void replace_block(struct shape_run *run, uint32_t index) {
    release_block(run, run->entries[index].block);
    run->entries[index].block = allocate_block(run);
}

static void tick_random_cache(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, run->rate); remaining--;) {
        if (run->count < run->typical_blocks)
            grow_pool_to(run, run->count + 1);
        else
            replace_block(run, (uint32_t)rng_next_below(&run->rng, run->count));
    }
}

/* Keys follow Zipf's law, so frequent keys are never evicted. The next field stores an entry's key. */
static void tick_lru_cache(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, 2 * run->rate); remaining--;) {
        uint32_t key = (uint32_t)rng_next_log_uniform(&run->rng, 1, 1000 * run->typical_blocks);
        uint32_t index = 0;
        uint32_t oldest = 0;
        for (; index < run->count && run->entries[index].next != key; index++)
            oldest = run->entries[index].last_used < run->entries[oldest].last_used ? index : oldest;
        if (index == run->count && run->count < run->typical_blocks) {
            grow_pool_to(run, run->count + 1);
        } else if (index == run->count) {
            index = oldest;
            replace_block(run, index);
        }
        run->entries[index].next = key;
        run->entries[index].last_used = (uint32_t)++run->level;
    }
}

/* The evicted entries predate the trace, so the cache appears to fill at a decreasing rate. */
static void tick_already_full(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, 2 * run->rate); remaining--;)
        schedule_free(run, allocate_block(run), rng_next_exponential(&run->rng, run->period / 2));
}

static void init_sawtooth(struct shape_run *run) {
    run->period = draw_uniform(run, 1.5, 12);
    run->threshold = draw_uniform(run, 0, run->period);
    run->typical_blocks = run->rate * run->period;
}

static void tick_sawtooth(struct shape_run *run) {
    grow_pool_to(run, run->count + draw_call_count(run, run->rate));
    if (run->now >= run->threshold) {
        shrink_pool_to(run, 0);
        run->threshold += run->period * draw_uniform(run, 0.8, 1.2);
    }
}

static void init_load(struct shape_run *run) {
    run->period = draw_uniform(run, 4, 24);
    run->threshold = draw_uniform(run, 0, 2 * M_PI);
    run->parameter = rng_next_log_uniform(&run->rng, 0.1, 3);
    run->typical_blocks = 2 * run->rate * run->parameter;
}

static double get_load_rate(const struct shape_run *run) {
    return 2 * run->rate * (1 + 0.9 * sin(run->threshold + 2 * M_PI * run->now / run->period));
}

static void tick_load(struct shape_run *run) {
    for (unsigned remaining = draw_call_count(run, get_load_rate(run)); remaining--;)
        schedule_free(run, allocate_block(run), rng_next_exponential(&run->rng, run->parameter));
}

/* A worker pool whose size follows the load. */
static void tick_elastic_pool(struct shape_run *run) {
    double target_count = ceil(get_load_rate(run) * run->parameter);
    grow_pool_to(run, target_count);
    shrink_pool_to(run, target_count);
}

static void init_bounded_buffer(struct shape_run *run) {
    init_buffer(run);
    run->period = draw_uniform(run, 1, 8);
    run->typical_blocks = run->rate * run->period;
}

const struct shape shapes[] = {
    {"steady", true, init_steady, tick_steady},
    {"one in a hundred", true, init_rare, tick_rare},
    {"bursts", true, init_bursts, tick_bursts},
    {"late start", true, init_late, tick_late},
    {"beside a cache", true, init_beside_cache, tick_beside_cache},
    {"within a cache", true, init_beside_cache, tick_within_cache},
    {"partly freed", true, init_partly_freed, tick_partly_freed},
    {"backlog", true, init_backlog, tick_backlog},
    {"growing buffer", true, init_buffer, tick_buffer},
    {"warm-up", false, init_filling, tick_warm_up},
    {"fading warm-up", false, init_filling, tick_decaying_warm_up},
    {"pool", false, init_pool, tick_pool},
    {"FIFO cache", false, init_filling, tick_fifo},
    {"LRU cache", false, init_filling, tick_lru_cache},
    {"random cache", false, init_filling, tick_random_cache},
    {"cache already full", false, init_filling, tick_already_full},
    {"sawtooth", false, init_sawtooth, tick_sawtooth},
    {"load", false, init_load, tick_load},
    {"elastic pool", false, init_load, tick_elastic_pool},
    {"settled buffer", false, init_bounded_buffer, tick_buffer},
};
const size_t shape_count = COUNT_OF(shapes);

const struct shape *shape_find(const char *name) {
    for (size_t i = 0; i < shape_count; i++)
        if (strcmp(shapes[i].name, name) == 0)
            return &shapes[i];
    return nullptr;
}

void shape_start(struct shape_run *run, const struct shape *shape, uint64_t seed, struct shape_heap heap) {
    run->shape = shape;
    run->heap = heap;
    run->rng.state = hash_word(seed * shape_count + (uint64_t)(shape - shapes));
    run->tick = run->count = run->free_list = 0;
    run->now = run->threshold = run->level = 0;
    memset(run->timer_wheel, 0, sizeof(run->timer_wheel));
    run->rate = rng_next_log_uniform(&run->rng, 10, 200);
    run->size = rng_next_log_uniform(&run->rng, 32, 4096);
    run->size_spread = rng_next_bool(&run->rng, 0.5) ? 1 : draw_uniform(run, 1, 8);
    shape->init(run);
}

void shape_run_tick(struct shape_run *run) {
    free_expired_blocks(run);
    run->shape->on_tick(run);
    run->now = (double)++run->tick / SHAPE_TICKS;
}
