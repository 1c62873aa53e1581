/*
 * Groups sites by the program line that they reach, and separates a leak from that line's other allocations.
 */
#include <math.h>

#include "analysis/group_private.h"
#include "base/hash.h"

constexpr int MAX_WRAPPERS = 8;
constexpr int LOOK_AHEAD = 3;         /* callers to examine through code that only returns the block */
constexpr int MIN_CALLS = 8;          /* observed calls needed for a caller's statistics to count */
constexpr int MAX_SEPARATE_LEAKS = 3; /* more retaining callers than this imply one common cause */

static int compare_keys(const void *left, const void *right) {
    const struct site_item *a = left;
    const struct site_item *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static int compare_keys_descending(const void *left, const void *right) {
    const struct site_item *a = left;
    const struct site_item *b = right;
    if (a->key != b->key)
        return a->key > b->key ? -1 : 1;
    if (a->process != b->process)
        return a->process < b->process ? -1 : 1;
    return (a->site > b->site) - (a->site < b->site);
}

static void sort_by_retained_bytes(struct item_span items) {
    for (size_t i = 0; i < items.count; i++)
        items.at[i].key = site_get_retained_bytes(items.at[i].site);
    qsort(items.at, items.count, sizeof(*items.at), compare_keys_descending);
}

/* Removes and returns the leading items with equal keys. items must be sorted by key. */
static struct item_span take_run(struct item_span *items) {
    struct item_span run = {items->at, 0};
    while (run.count < items->count && run.at[run.count].key == run.at[0].key)
        run.count++;
    *items = (struct item_span){run.at + run.count, items->count - run.count};
    return run;
}

/* Moves the items with a nonzero key to the front in stable order, then removes and returns them. */
static struct item_span take_marked(struct item_span *items) {
    struct item_span marked = {items->at, 0};
    for (size_t i = 0; i < items->count; i++)
        if (items->at[i].key) {
            struct site_item item = items->at[i];
            items->at[i] = marked.at[marked.count];
            marked.at[marked.count++] = item;
        }
    *items = (struct item_span){marked.at + marked.count, items->count - marked.count};
    return marked;
}

static bool is_growing(const struct site_item *item) {
    return item->site->analysis.verdict >= VERDICT_GROWING;
}

static void add_group(struct grouping *grouping, struct item_span items, struct site_group group) {
    if (!items.count)
        return;
    sort_by_retained_bytes(items);
    group.items = items;
    for (size_t i = 0; i < items.count; i++) {
        group.bytes += site_get_retained_bytes(items.at[i].site);
        if (is_growing(&items.at[i]) || (i == 0 && !group.evidence))
            group.verdict = MAX_OF(group.verdict, items.at[i].site->analysis.verdict);
    }
    array_push(&grouping->groups, group);
}

/*
 * A site that has stopped growing belongs to the leak if it preceded the leaking sites, as an earlier caller
 * or an earlier JIT compilation does. One that grew concurrently with them, or far faster, is a cache.
 */
static bool is_part_of_leak(const struct site_item *item, struct item_span leaking, uint64_t leaked,
                            double rate) {
    const struct site *site = item->site;
    if (site->analysis.verdict == VERDICT_UNKNOWN ? site->usage.live.bytes <= leaked
                                                  : site->usage.live.bytes <= leaked / 10)
        return true;
    if (!site->usage.cohort_count)
        return !leaking.count || site->usage.oldest_s > leaking.at[0].site->usage.oldest_s + 1;
    double from = site->usage.cohorts[0].first;
    double to = site->usage.cohorts[site->usage.cohort_count - 1].last + 1.0;
    double concurrent_bytes = 0;
    for (size_t i = 0; i < MIN_OF(leaking.count, 16U); i++)
        concurrent_bytes += leaking.at[i].process == item->process
                                ? verdict_sum_cohort_bytes(leaking.at[i].site, from, to)
                                : 0;
    return (site->analysis.verdict == VERDICT_UNKNOWN || concurrent_bytes < rate * (to - from) / 2) &&
           (double)site->usage.live.bytes - 2 * site->usage.live_error_bytes <= 4 * rate * (to - from);
}

/* Moves the retaining items that belong to the leak to the front, and returns their count. */
static size_t select_leaking_sites(struct item_span retaining, struct item_span leaking, double rate) {
    uint64_t leaked = 0;
    for (size_t i = 0; i < leaking.count; i++)
        leaked += leaking.at[i].site->usage.live.bytes;
    for (struct site_item *item = retaining.at; item < retaining.at + retaining.count; item++) {
        bool has_ended =
            leaking.count && item->process->state != STATE_RUNNING && item->process != leaking.at[0].process;
        bool sparse = !leaking.count && item->site->usage.live_samples < MIN_CALLS;
        item->key = !has_ended && (sparse || is_part_of_leak(item, leaking, leaked, rate));
    }
    return take_marked(&retaining).count;
}

/* Moves the leaking items to the front and returns their count. A growing *result describes them. */
static size_t find_leak(struct grouping *grouping, struct item_span items, struct classification *result) {
    struct item_span rest = items;
    for (size_t i = 0; i < rest.count; i++)
        rest.at[i].key = is_growing(&rest.at[i]);
    struct item_span leaking = take_marked(&rest);
    for (size_t i = 0; i < rest.count; i++)
        rest.at[i].key = group_site_retains(grouping, &rest.at[i]) ||
                         rest.at[i].site->usage.live.blocks == rest.at[i].site->usage.allocated.blocks;
    struct item_span retaining = take_marked(&rest);

    *result = group_classify(grouping, (struct item_span){items.at, leaking.count + retaining.count}, false);
    if (result->verdict == VERDICT_GROWING)
        return leaking.count + select_leaking_sites(retaining, leaking, result->rate);
    double rate = 0;
    for (const struct site_item *item = leaking.at; item < leaking.at + leaking.count; item++)
        if (item->site->analysis.verdict == VERDICT_GROWING)
            rate += item->site->analysis.growth * grouping->snapshot->generation_s;
    /* A leak found only by a scan has no rate, and implies nothing about the other sites. */
    if (leaking.count || result->evidence)
        return leaking.count + (rate > 0 ? select_leaking_sites(retaining, leaking, rate) : 0);

    *result = group_classify(grouping, items, true);
    if (result->verdict != VERDICT_GROWING)
        return 0;
    for (size_t i = 0; i < items.count; i++)
        items.at[i].key = verdict_sum_cohort_bytes(items.at[i].site, result->run.from, INFINITY) > 0;
    return take_marked(&items).count;
}

/* Each item's key must be the group id. A garbage-collected heap is never split. */
static void split_group(struct grouping *grouping, struct item_span items, bool is_gc_heap) {
    struct site_group group = {.id = items.at[0].key, .is_gc_heap = is_gc_heap};
    sort_by_retained_bytes(items);
    struct classification result;
    struct item_span leak = {items.at, find_leak(grouping, items, &result)};
    bool group_grows = result.verdict == VERDICT_GROWING;
    if (!leak.count) {
        group.evidence = group_grows ? nullptr : result.evidence;
        add_group(grouping, items, group);
        return;
    }
    leak.count = is_gc_heap ? items.count : leak.count;
    for (size_t i = 0; i < leak.count; i++)
        leak.at[i].site->finding.growth = is_growing(&leak.at[i]) ? leak.at[i].site->analysis.growth : 0;
    if (group_grows)
        group_distribute_growth(grouping, leak, &result);
    group.verdict = VERDICT_GROWING;
    group.evidence = group_grows ? result.evidence : nullptr;
    add_group(grouping, leak, group);
    add_group(grouping, (struct item_span){items.at + leak.count, items.count - leak.count},
              (struct site_group){.id = hash_word(group.id)});
}

/* Allocation statistics of one caller. */
struct caller_stats {
    struct allocation_totals live, allocated;
    double call_count; /* calls, or sampled calls */
    bool grows;
};

static struct caller_stats sum_caller_stats(struct item_span items) {
    struct caller_stats stats = {0};
    for (const struct site_item *item = items.at; item < items.at + items.count; item++) {
        const struct site *site = item->site;
        allocation_totals_add(&stats.live, site->usage.live);
        allocation_totals_add(&stats.allocated, site->usage.allocated);
        stats.call_count +=
            fmin((double)site->usage.allocated.blocks,
                 (double)site->usage.allocated.bytes / (double)MAX_OF(item->process->sample_bytes, 1));
        stats.grows |= is_growing(item);
    }
    return stats;
}

static double get_live_fraction(const struct caller_stats *stats) {
    return (double)stats->live.blocks / (double)MAX_OF(stats->allocated.blocks, 1);
}

static double get_mean_block_size(const struct caller_stats *stats) {
    return (double)stats->allocated.bytes / (double)MAX_OF(stats->allocated.blocks, 1);
}

/* Whether the caller determines a block's size or whether it is freed. items must be sorted by caller. */
static bool do_callers_differ(struct item_span items, bool returns_block) {
    struct caller_stats dominant = {0};
    size_t retaining = 0;
    for (struct item_span left = items; left.count;) {
        struct caller_stats stats = sum_caller_stats(take_run(&left));
        retaining += get_live_fraction(&stats) > 0.5;
        if (stats.grows != dominant.grows ? stats.grows : stats.live.bytes > dominant.live.bytes)
            dominant = stats;
    }
    double kept = get_live_fraction(&dominant);
    for (struct item_span left = items; left.count && dominant.live.blocks;) {
        struct caller_stats stats = sum_caller_stats(take_run(&left));
        /* A function that leaks on one of its own code paths can have callers that never take that path. */
        bool frees = stats.call_count * kept >= MIN_CALLS && (returns_block || kept >= 0.5) &&
                     get_live_fraction(&stats) < kept / (kept >= 0.9 ? 2 : 10);
        double ratio = get_mean_block_size(&stats) / get_mean_block_size(&dominant);
        bool other_size = fmin(stats.call_count, dominant.call_count) >= MIN_CALLS &&
                          dominant.live.blocks > 4 && retaining <= MAX_SEPARATE_LEAKS && kept >= 0.5 &&
                          (ratio > 1.5 || ratio < 1 / 1.5);
        if (frees || other_size)
            return true;
    }
    return false;
}

static size_t find_caller(struct grouping *grouping, const struct site_item *item, unsigned distance) {
    size_t index = item->culprit;
    while (distance-- && index < item->site->stack.depth)
        index = stack_find_own_frame(&grouping->frames, item->site, index + 1);
    return index;
}

static uint64_t get_location_hash(struct grouping *grouping, const struct site *site, size_t index) {
    return index < site->stack.depth ? frame_get_info(&grouping->frames, site->stack.frames[index]).location
                                     : 0;
}

/* Whether the items' common frame behaves as an allocator wrapper, regardless of its name. */
static bool is_implicit_wrapper(struct grouping *grouping, struct item_span items) {
    const struct site *site = items.at[0].site;
    if (items.count < 2 || !kind_has_live(site->kind) || items.at[0].culprit >= site->stack.depth)
        return false;
    const struct frame *frame = site->stack.frames[items.at[0].culprit];
    bool returns_block = !frame->file || frame_is_constructor(frame);
    for (unsigned distance = 1; distance <= (returns_block ? LOOK_AHEAD : 1); distance++) {
        bool differ = false;
        for (struct site_item *item = items.at; item < items.at + items.count; item++) {
            item->key = get_location_hash(grouping, item->site, find_caller(grouping, item, distance));
            differ |= item->key != items.at[0].key;
        }
        if (differ) {
            qsort(items.at, items.count, sizeof(*items.at), compare_keys);
            if (do_callers_differ(items, returns_block))
                return true;
        }
    }
    return false;
}

/*
 * Heap and mapping sites of one line share an id. Faults and vm sites recount that memory, so get their own.
 */
static uint64_t compute_group_id(struct grouping *grouping, const struct site_item *item) {
    const struct site *site = item->site;
    uint64_t location = site->stack.depth ? get_location_hash(grouping, site, item->culprit)
                                          : hash_text(item->process->comm, 0);
    uint64_t class =
        (kind_has_live(site->kind) ? KIND_HEAP : site->kind) << 1 | (site->analysis.suppressed_by != nullptr);
    return hash_bytes(&class, sizeof(class), location);
}

static void sort_by_id(struct grouping *grouping, struct item_span items) {
    for (struct site_item *item = items.at; item < items.at + items.count; item++)
        item->key = compute_group_id(grouping, item);
    qsort(items.at, items.count, sizeof(*items.at), compare_keys);
}

/* Moves each culprit that is an implicit wrapper to its caller, and returns the affected items. */
static struct item_span skip_wrappers(struct grouping *grouping, struct item_span items) {
    sort_by_id(grouping, items);
    for (struct item_span left = items; left.count;) {
        struct item_span run = take_run(&left);
        bool wraps = is_implicit_wrapper(grouping, run);
        for (struct site_item *item = run.at; item < run.at + run.count; item++) {
            size_t caller = wraps ? find_caller(grouping, item, 1) : item->site->stack.depth;
            item->key = caller < item->site->stack.depth;
            item->culprit = item->key ? caller : item->culprit;
        }
    }
    return take_marked(&items);
}

void groups_build(struct grouping *grouping, struct item_span items) {
    for (struct site_item *item = items.at; item < items.at + items.count; item++) {
        const char *heap = item->site->analysis.suppressed_by ? nullptr : stack_get_gc_heap(item->site);
        item->key = heap ? hash_text(item->process->comm, hash_text(heap, item->site->kind)) : 0;
        item->culprit = item->site->finding.caller;
        item->site->finding.growth = item->site->analysis.growth;
    }
    struct item_span heaps = take_marked(&items);
    qsort(heaps.at, heaps.count, sizeof(*heaps.at), compare_keys);
    while (heaps.count)
        split_group(grouping, take_run(&heaps), true);

    struct item_span pending = items;
    for (int round = 0; round < MAX_WRAPPERS; round++)
        pending = skip_wrappers(grouping, pending);
    sort_by_id(grouping, items);
    while (items.count)
        split_group(grouping, take_run(&items), false);
}
