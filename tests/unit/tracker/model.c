/* Applies random events to the tracker and to a naive model that stores every block and page in an array. */
#include <criterion/criterion.h>

#include "base/clock.h"
#include "support/rng.h"
#include "tracker/tracker.h"

constexpr int ADDRESSES = 3000;
constexpr int PAGES = 64;
constexpr int PAGE = 4096;
constexpr int STACKS = 12;
constexpr int THREADS = 5;

constexpr uint64_t START_NS = 7 * NS_PER_S;
constexpr uint64_t GENERATION_NS = 128 * NS_PER_MS;
constexpr uint64_t OLDER_NS = 2 * NS_PER_S;

struct entry {
    bool live;
    uint64_t size, time_ns;
    unsigned stack, mapping;
    int32_t tid;
};

struct model {
    struct rng rng;
    uint64_t sample_bytes, now_ns;
    struct tracker *tracker;
    struct process_allocations *allocations;
    struct entry blocks[ADDRESSES], pages[PAGES];
    unsigned mappings;
    double allocated[STACKS];
    int64_t reported[STACKS];
};

static uint64_t get_block_address(uint64_t index) {
    return 0x7f0000000000 + 16 * index;
}

static double get_sample_probability(const struct model *model, uint64_t size) {
    return model->sample_bytes ? 1 - exp(-fmax((double)size, 1) / (double)model->sample_bytes) : 1;
}

static double estimate_bytes(const struct model *model, const struct entry *block) {
    return (double)block->size / get_sample_probability(model, block->size);
}

static struct entry allocate_entry(struct model *model, enum site_kind kind, uint64_t address,
                                   uint64_t size) {
    struct entry entry = {.live = true,
                          .size = size,
                          .time_ns = model->now_ns - rng_next_below(&model->rng, 5 * NS_PER_MS),
                          .stack = (unsigned)rng_next_below(&model->rng, STACKS),
                          .tid = 1 + (int32_t)rng_next_below(&model->rng, THREADS)};
    uint64_t locations[] = {entry.stack, 1, 2};
    cr_assert(
        allocations_add(model->allocations, &(struct allocation){.kind = kind,
                                                                 .address = address,
                                                                 .size = size,
                                                                 .time_ns = entry.time_ns,
                                                                 .tid = entry.tid,
                                                                 .locations = locations,
                                                                 .location_count = 1 + entry.stack % 3}));
    return entry;
}

static void apply_heap_event(struct model *model, double allocate_probability) {
    /* Low addresses are chosen far more often, so that lifetimes range from one event to the whole run. */
    uint64_t index = (uint64_t)rng_next_log_uniform(&model->rng, 1, ADDRESSES);
    struct entry *block = &model->blocks[index];
    if (rng_next_bool(&model->rng, allocate_probability)) {
        *block = allocate_entry(model, KIND_HEAP, get_block_address(index),
                                (uint64_t)rng_next_log_uniform(&model->rng, 0.5, 1e10));
        model->allocated[block->stack] += estimate_bytes(model, block);
    } else if (rng_next_bool(&model->rng, 0.1)) {
        uint64_t to = rng_next_below(&model->rng, ADDRESSES);
        allocations_move_block(model->allocations, get_block_address(index), get_block_address(to));
        struct entry moved = *block;
        block->live = false;
        model->blocks[to] = moved.live ? moved : model->blocks[to];
    } else if (rng_next_bool(&model->rng, 0.1)) {
        allocations_retract_block(model->allocations, get_block_address(index));
        model->allocated[block->stack] -= block->live ? estimate_bytes(model, block) : 0;
        block->live = false;
    } else {
        allocations_release_block(model->allocations, get_block_address(index));
        block->live = false;
    }
}

static void apply_mapping_event(struct model *model) {
    uint64_t first = rng_next_below(&model->rng, PAGES);
    uint64_t end = first + 1 + rng_next_below(&model->rng, MIN_OF(PAGES - first, 12));
    if (rng_next_bool(&model->rng, 0.5)) {
        struct entry mapping = allocate_entry(model, KIND_MMAP, first * PAGE, (end - first) * PAGE);
        mapping.mapping = ++model->mappings;
        for (uint64_t page = first; page < end; page++)
            model->pages[page] = mapping;
    } else {
        uint64_t began_ns = model->now_ns - rng_next_below(&model->rng, 50 * NS_PER_MS);
        allocations_unmap_range(model->allocations, first * PAGE, end * PAGE, began_ns);
        for (uint64_t page = first; page < end; page++)
            model->pages[page].live &= model->pages[page].time_ns > began_ns;
    }
}

struct expected {
    double bytes, blocks, variance;
    uint64_t samples, first_ns;
};

/* Sums the live blocks of stack allocated in [from_ns, to_ns), by thread tid or, if 0, by any thread. */
static struct expected sum_blocks(const struct model *model, uint64_t stack, int32_t tid, uint64_t from_ns,
                                  uint64_t to_ns) {
    struct expected sum = {.first_ns = UINT64_MAX};
    for (const struct entry *block = model->blocks; block < model->blocks + ADDRESSES; block++) {
        if (!block->live || block->stack != stack || (tid && block->tid != tid) || block->time_ns < from_ns ||
            block->time_ns >= to_ns)
            continue;
        double probability = get_sample_probability(model, block->size);
        sum.bytes += estimate_bytes(model, block);
        sum.blocks += 1 / probability;
        sum.variance += pow(estimate_bytes(model, block), 2) * (1 - probability);
        sum.samples++;
        sum.first_ns = MIN_OF(sum.first_ns, block->time_ns);
    }
    return sum;
}

/* The tolerance is below 1, so integer totals in exact mode must match exactly. */
static bool is_close(uint64_t actual, double expected) {
    return fabs((double)actual - expected) < 0.9;
}

static bool has_same_totals(struct allocation_totals actual, struct expected expected) {
    return is_close(actual.bytes, expected.bytes) && is_close(actual.blocks, expected.blocks);
}

static void check_ages(const struct model *model, const struct site *site, struct expected all) {
    uint64_t stack = site->stack.locations[0];
    double oldest_s = ns_to_s(model->now_ns - all.first_ns);
    cr_assert(all.samples
                  ? site->usage.oldest_s >= oldest_s && site->usage.oldest_s <= oldest_s * 1.125 + 0.002
                  : isnan(site->usage.oldest_s));

    uint64_t threshold_ns = model->now_ns - OLDER_NS;
    double min_bytes = sum_blocks(model, stack, 0, 0, threshold_ns - OLDER_NS / 500).bytes;
    double max_bytes = sum_blocks(model, stack, 0, 0, threshold_ns + 2 * NS_PER_MS).bytes;
    cr_assert((double)site->usage.old.bytes > min_bytes - 1 && (double)site->usage.old.bytes < max_bytes + 1);

    uint64_t samples = 0;
    uint64_t generation = (model->now_ns - START_NS) / GENERATION_NS;
    for (const struct cohort *cohort = site->usage.cohorts;
         cohort < site->usage.cohorts + site->usage.cohort_count; cohort++) {
        struct expected cohort_sum = sum_blocks(model, stack, 0, START_NS + cohort->first * GENERATION_NS,
                                                START_NS + (cohort->last + 1) * GENERATION_NS);
        uint64_t width = cohort->last - cohort->first + 1;
        if (!cohort_sum.samples || !has_same_totals(cohort->live, cohort_sum) ||
            (width > 1 && width > (generation - cohort->first + 1) / 8) ||
            (cohort > site->usage.cohorts && cohort[-1].last >= cohort->first))
            cr_assert_fail("cohort %u to %u at generation %lu", cohort->first, cohort->last, generation);
        samples += cohort_sum.samples;
    }
    cr_assert_eq(samples, all.samples);
}

static void check_heap_site(struct model *model, const struct site *site) {
    uint64_t stack = site->stack.locations[0];
    struct expected all = sum_blocks(model, stack, 0, 0, UINT64_MAX);
    cr_assert(has_same_totals(site->usage.live, all) && site->usage.live_samples == all.samples);
    cr_assert(is_close(site->usage.allocated.bytes, model->allocated[stack]));
    cr_assert_float_eq(site->usage.live_error_bytes, sqrt(all.variance), 0.01);
    cr_assert_eq(site->usage.change_bytes, (int64_t)site->usage.live.bytes - model->reported[stack]);
    model->reported[stack] = (int64_t)site->usage.live.bytes;

    double shared = 0;
    for (size_t i = 0; i < site->usage.share_count; i++) {
        struct expected own = sum_blocks(model, stack, site->usage.shares[i].tid, 0, UINT64_MAX);
        cr_assert(has_same_totals(site->usage.shares[i].live, own));
        shared += own.bytes;
    }
    cr_assert_float_eq(shared, all.bytes, 0.01);
    check_ages(model, site, all);
}

static void check_mapping_site(const struct model *model, const struct site *site) {
    struct allocation_totals expected = {0};
    for (const struct entry *page = model->pages; page < model->pages + PAGES; page++) {
        if (page->live && page->stack == site->stack.locations[0]) {
            expected.bytes += PAGE;
            expected.blocks += page == model->pages || !page[-1].live || page[-1].mapping != page->mapping;
        }
    }
    cr_assert(site->usage.live.bytes == expected.bytes && site->usage.live.blocks == expected.blocks);
}

static void check_lists(const struct model *model, const struct process *process) {
    struct expected heap = {0};
    for (const struct entry *block = model->blocks; block < model->blocks + ADDRESSES; block++) {
        heap.bytes += block->live ? estimate_bytes(model, block) : 0;
        heap.samples += block->live;
    }
    cr_assert(fabs((double)process->live.bytes - heap.bytes) < (model->sample_bytes ? 3 : 0.5));
    for (unsigned shard = 0; shard < BLOCK_SHARD_COUNT; shard++) {
        auto_free struct extent *extents = nullptr;
        for (size_t i = allocations_list_blocks(model->allocations, shard, &extents); i--; heap.samples--) {
            const struct entry *block = &model->blocks[(extents[i].address - get_block_address(0)) / 16];
            if (!block->live || block->size != extents[i].size)
                cr_assert_fail("a listed block is not live");
        }
    }
    cr_assert_eq(heap.samples, 0);

    uint64_t mapped = 0;
    for (uint64_t page = 0; page < PAGES; page++) {
        if ((allocations_get_mapping_kind(model->allocations, page * PAGE + 1) == KIND_MMAP) !=
            model->pages[page].live)
            cr_assert_fail("page %lu", page);
        mapped += model->pages[page].live ? PAGE : 0;
    }
    cr_assert_eq(process->mapped_bytes, mapped);
    auto_free struct extent *ranges = nullptr;
    for (size_t i = allocations_list_mappings(model->allocations, &ranges); i--;)
        mapped -= ranges[i].size;
    cr_assert_eq(mapped, 0);
}

static void check_snapshot(struct model *model) {
    scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(model->tracker, model->now_ns);
    const struct process *process = snapshot->processes;
    for (size_t i = 0; i < process->site_count; i++) {
        if (process->sites[i].kind == KIND_HEAP)
            check_heap_site(model, &process->sites[i]);
        else
            check_mapping_site(model, &process->sites[i]);
    }
    check_lists(model, process);
}

static void run_model(uint64_t seed, uint64_t sample_bytes) {
    scoped(tracker_free) struct tracker *tracker = tracker_new(&(struct tracker_options){
        .start_ns = START_NS, .generation_ns = GENERATION_NS, .older_ns = OLDER_NS});
    auto_free struct model *model = mem_new(struct model);
    model->rng.state = seed;
    model->sample_bytes = sample_bytes;
    model->now_ns = START_NS + 10 * NS_PER_MS;
    model->tracker = tracker;
    model->allocations = tracker_open_process(tracker, 1, sample_bytes, START_NS);

    for (int round = 0; round < 8; round++) {
        double allocate_probability = rng_next_uniform(&model->rng, 0.05, 0.95);
        double mean_gap_ns = rng_next_log_uniform(&model->rng, 1e4, 1e7);
        for (int event = 0; event < 4000; event++) {
            model->now_ns += (uint64_t)rng_next_exponential(&model->rng, mean_gap_ns);
            if (rng_next_bool(&model->rng, 0.05))
                apply_mapping_event(model);
            else
                apply_heap_event(model, allocate_probability);
        }
        check_snapshot(model);
    }
}

Test(model, exact_totals_match) {
    for (uint64_t seed = 1; seed <= 6; seed++)
        run_model(seed, 0);
}

Test(model, sampled_totals_match) {
    for (uint64_t seed = 1; seed <= 3; seed++)
        run_model(seed, 4096);
}
