/* Classifies several sites as one, when each alone may show too little growth. */
#include <math.h>

#include "analysis/group_private.h"

#define MAX_ESTIMATED 32
constexpr double START_UP_S = 2.0; /* a new worker process's initial allocations are not growth */

bool group_site_retains(const struct grouping *grouping, const struct site_item *item) {
    const struct site *site = item->site;
    if (!site->usage.cohort_count) /* the recording has no block ages */
        return site->usage.live.blocks && site->usage.live.blocks >= site->usage.allocated.blocks / 10 * 9;
    double oldest = (double)grouping->snapshot->generation - site->usage.cohorts[0].first;
    return oldest > 2.0 * site->analysis.max_lifetime + 1;
}

static int compare_cohorts(const void *left, const void *right) {
    const struct cohort *a = left;
    const struct cohort *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

/* Running processes share a clock. An ended process is classified alone, at its end time. */
static bool has_same_clock(const struct site_item *item, const struct site_item *largest) {
    return item->process == largest->process ||
           (item->process->state == STATE_RUNNING && largest->process->state == STATE_RUNNING);
}

typedef ARRAY(struct cohort) cohort_list;

/*
 * A format 1 recording has only the age of each site's oldest block. Where sites were active one after
 * another, those ages give each site's allocation interval.
 */
static void estimate_cohorts(const struct snapshot *snapshot, struct item_span items, const struct site *site,
                             cohort_list *cohorts) {
    double next_s = site->usage.change_bytes > 0 ? 0 : site->usage.oldest_s - snapshot->generation_s;
    for (size_t i = 0, found = 0; i < items.count && site->usage.change_bytes <= 0; i++)
        if (items.at[i].site->usage.oldest_s < site->usage.oldest_s - 1)
            next_s =
                found++ ? fmax(next_s, items.at[i].site->usage.oldest_s) : items.at[i].site->usage.oldest_s;
    uint32_t first = (uint32_t)(fmax(snapshot->elapsed_s - site->usage.oldest_s, 0) / snapshot->generation_s);
    uint32_t count = (uint32_t)fmax(round((site->usage.oldest_s - next_s) / snapshot->generation_s), 1);
    for (uint32_t i = 0, width = count / RUN_MIN_STEPS + 1; i < count; i += width) {
        uint32_t length = MIN_OF(width, count - i);
        array_push(cohorts, (struct cohort){first + i,
                                            first + i + length - 1,
                                            {site->usage.live.bytes / count * length,
                                             site->usage.live.blocks / count * length}});
    }
}

/* The result has the stack of largest. The caller frees its cohorts. */
static struct site sum_sites(const struct snapshot *snapshot, struct item_span items,
                             const struct site_item *largest) {
    struct site sum = {.kind = largest->site->kind,
                       .stack.frames = largest->site->stack.frames,
                       .stack.depth = largest->site->stack.depth,
                       .usage.scanned = largest->site->usage.scanned};
    cohort_list cohorts = {0};
    for (const struct site_item *item = items.at; item < items.at + items.count; item++) {
        const struct site *site = item->site;
        if (!has_same_clock(item, largest))
            continue;
        allocation_totals_add(&sum.usage.live, site->usage.live);
        allocation_totals_add(&sum.usage.allocated, site->usage.allocated);
        sum.usage.live_samples += site->usage.live_samples;
        sum.usage.live_error_bytes = hypot(sum.usage.live_error_bytes, site->usage.live_error_bytes);
        sum.analysis.max_lifetime = MAX_OF(sum.analysis.max_lifetime, site->analysis.max_lifetime);
        if (!site->usage.cohort_count && site->usage.oldest_s >= 0 &&
            site->usage.oldest_s <= snapshot->elapsed_s + 1 && site->usage.live_samples >= MAX_ESTIMATED &&
            items.count <= MAX_ESTIMATED)
            estimate_cohorts(snapshot, items, site, &cohorts);
        uint32_t first = item->process->first_generation;
        for (size_t i = 0; i < site->usage.cohort_count; i++)
            if (!first || site->usage.cohorts[i].last >= first + START_UP_S / snapshot->generation_s)
                array_push(&cohorts, site->usage.cohorts[i]);
    }
    if (cohorts.count)
        qsort(cohorts.items, cohorts.count, sizeof(*cohorts.items), compare_cohorts);
    sum.usage.cohorts = cohorts.items;
    for (size_t i = 0; i < cohorts.count; i++) {
        struct cohort *last =
            sum.usage.cohort_count ? &sum.usage.cohorts[sum.usage.cohort_count - 1] : nullptr;
        if (last && cohorts.items[i].first <= last->last) {
            last->last = MAX_OF(last->last, cohorts.items[i].last);
            allocation_totals_add(&last->live, cohorts.items[i].live);
        } else {
            sum.usage.cohorts[sum.usage.cohort_count++] = cohorts.items[i];
        }
    }
    return sum;
}

/* A site counts as 0 bytes before its first history point, and as constant between points. */
static struct series sum_histories(const struct analysis_context *context, struct item_span items,
                                   const struct site *sum) {
    constexpr int POINTS = SERIES_MAX_POINTS / 2;
    double generation_s = context->snapshot->generation_s;
    double span = context->now - context->process->first_generation;
    double spacing = fmax(span / POINTS, 1);
    size_t count = (size_t)(span / spacing) + 1;
    uint64_t bytes[POINTS + 1] = {0};
    for (const struct site_item *item = items.at; item < items.at + items.count; item++) {
        const struct site *site = item->site;
        for (size_t i = 0, next = 0; item->process == context->process && i < count; i++) {
            double time_s = (context->now - (double)(count - 1 - i) * spacing + 0.1) * generation_s;
            while (next < site->analysis.history_count && site->analysis.history[next].elapsed_s <= time_s)
                next++;
            bytes[i] += next ? site->analysis.history[next - 1].bytes : 0;
        }
    }
    /* Histories have no block counts. With at most 4 blocks, growth must come from block size. */
    float blocks = sum->usage.live.blocks <= 4 && sum->usage.live_samples == sum->usage.live.blocks
                       ? (float)sum->usage.live.blocks
                       : NAN;
    struct series series = {0};
    for (size_t i = 0; i < count; i++)
        series_add_point(
            &series, (struct point){context->now - (double)(count - 1 - i) * spacing, bytes[i], blocks, NAN});
    return series;
}

struct classification group_classify(struct grouping *grouping, struct item_span items, bool by_floor) {
    struct classification result = classification_make(VERDICT_UNKNOWN, nullptr, NAN);
    const struct site_item *largest = nullptr;
    uint64_t samples = 0;
    for (const struct site_item *item = items.at; item < items.at + items.count; item++) {
        samples += item->site->usage.live_samples;
        if (!largest || (item->process->state == STATE_RUNNING) > (largest->process->state == STATE_RUNNING))
            largest = item;
    }
    if (items.count < 2 || samples < (by_floor ? 1U : RUN_MIN_STEPS) ||
        grouping->snapshot->generation_s <= 0 || !kind_has_live(largest->site->kind))
        return result;

    struct analysis_context context =
        analysis_context_make(grouping->snapshot, largest->process, &grouping->steps);
    context.now = largest->process->recent.until > 0 ? largest->process->recent.until : context.now;
    context.generation = MIN_OF(context.generation, (uint32_t)context.now);
    struct site sum = sum_sites(grouping->snapshot, items, largest);
    struct series series = by_floor ? sum_histories(&context, items, &sum) : (struct series){0};
    if (by_floor ? verdict_test_floor(&context, &sum, &series, &result)
                 : verdict_test_survivors(&context, &sum, &result)) {
        /* Resident memory can confirm only one process's fraction of the growth. */
        double own = 0;
        for (size_t i = 0; i < items.count; i++)
            own += items.at[i].process == largest->process ? (double)items.at[i].site->usage.live.bytes : 0;
        double fraction = fmin(own / (double)MAX_OF(sum.usage.live.bytes, 1), 1);
        result.run.rate *= fraction;
        result.run.bytes *= fraction;
        result = duration_confirm_growth(&context, &sum, result);
    }
    series_clear(&series);
    free(sum.usage.cohorts);
    return result;
}

void group_distribute_growth(const struct grouping *grouping, struct item_span items,
                             const struct classification *result) {
    double since = (result->run.from + items.at[0].process->recent.until) / 2;
    double sum = 0;
    for (struct site_item *item = items.at; item < items.at + items.count; item++)
        sum += item->site->finding.growth = item->site->usage.cohort_count
                                                ? verdict_sum_cohort_bytes(item->site, since, INFINITY)
                                                : fmax((double)item->site->usage.change_bytes, 0);
    for (struct site_item *item = items.at; item < items.at + items.count; item++)
        item->site->finding.growth = result->rate / grouping->snapshot->generation_s *
                                     (sum > 0 ? item->site->finding.growth / sum : 1.0 / (double)items.count);
}
