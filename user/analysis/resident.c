/* Compares a process's resident memory with its tracked allocations, and derives rates and warnings. */
#include <math.h>
#include <string.h>

#include "analysis/frames.h"
#include "analysis/trend_private.h"
#include "runtime/registry.h"

constexpr double RECENT_S = 60.0;

static bool is_heap_traced(const struct process *process) {
    return process->mode != MODE_FAULTS && process->allocator_count;
}

static void add_points(const struct analysis_context *context) {
    const struct process *process = context->process;
    struct process_trend *trend = context->trend;
    uint64_t allocated = 0;
    for (size_t i = 0; i < process->site_count; i++)
        allocated += process->sites[i].kind == KIND_HEAP ? process->sites[i].usage.allocated.bytes : 0;
    if (!trend->anonymous.points.count)
        trend->first_peak = process->peak_rss_bytes;
    double now = context->now;
    series_add_point(&trend->anonymous, (struct point){.time = now, .bytes = process->anonymous_bytes});
    series_add_point(&trend->rss, (struct point){.time = now, .bytes = process->rss_bytes});
    series_add_point(
        &trend->heap,
        (struct point){.time = now, .bytes = process->live.bytes, .blocks = (float)process->live.blocks});
    series_add_point(&trend->unmatched_frees, (struct point){.time = now, .bytes = process->unmatched_frees});
    series_add_point(&trend->mapped, (struct point){.time = now, .bytes = process->mapped_bytes});
    series_add_point(&trend->allocated, (struct point){.time = now, .bytes = allocated});
}

/* Covers the second half of the trace, up to RECENT_S seconds. */
static struct recent_change compute_recent_change(const struct analysis_context *context) {
    const struct process *process = context->process;
    const struct process_trend *trend = context->trend;
    double end = series_get_last(&trend->anonymous).time;
    double span =
        fmin((end - trend->anonymous.points.items[0].time) / 2, RECENT_S / context->snapshot->generation_s);
    return (struct recent_change){
        .span = span,
        .heap_bytes = series_get_increase(&trend->heap, end - span),
        .heap_blocks =
            series_get_last(&trend->heap).blocks - series_interpolate(&trend->heap, end - span).blocks,
        .anonymous_bytes = series_get_increase(&trend->anonymous, end - span),
        .unmatched_frees = series_get_increase(&trend->unmatched_frees, end - span),
        .below_peak_bytes = trend->first_peak ? (double)trend->first_peak - (double)process->rss_bytes : NAN,
    };
}

static bool is_rising_steadily(const struct analysis_context *context, const struct series *series,
                               struct run *run) {
    size_t cursor = 0;
    series_compute_floor(series, context->steps);
    return series_find_next_run(series, context->steps, DEFAULT_PAUSE_FACTOR, &cursor, run) &&
           series_get_last(series).time + 1 - run->from >= duration_get_min_run(context, run, false);
}

void resident_update_trend(struct analysis_context *context) {
    const struct process *process = context->process;
    struct process_trend *trend = context->trend;
    if (process->state == STATE_RUNNING && process->anonymous_bytes)
        add_points(context);
    if (trend->anonymous.points.count) {
        trend->recent = compute_recent_change(context);
        context->anonymous_rises = is_rising_steadily(context, &trend->anonymous, &context->anonymous);
    }
    trend->recent.until = context->now;

    for (size_t i = 0; context->anonymous_rises && i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        const struct site_trend *site_trend = idmap_get(&trend->sites, site->id);
        if (site_trend && !kind_has_live(site->kind))
            context->acquired_bytes[site->kind] +=
                series_get_increase(&site_trend->series, context->anonymous.from);
    }
}

/*
 * Releases cannot be attributed to sites. But if all sites acquired T bytes and the process retained K, a
 * site that acquired more than T - K has retained the difference.
 */
static struct classification classify_rss_share(const struct analysis_context *context,
                                                const struct site *site, const struct site_trend *trend,
                                                const struct run *run) {
    const char *verb = site->kind == KIND_FAULTS ? "touched" : "mapped";
    double site_bytes = series_get_increase(&trend->series, context->anonymous.from);
    double total_bytes = context->acquired_bytes[site->kind];
    double released = fmax(total_bytes - context->anonymous.bytes, 0);
    double span_s = context_to_seconds(context, context->now - context->anonymous.from);
    if (site_bytes <= 0 || (released > total_bytes / 5 && released > site_bytes * 0.9))
        return classification_make(
            VERDICT_UNKNOWN,
            EVIDENCE(context->arena, EVIDENCE_RSS_RELEASED, verb, site_bytes, span_s, released), NAN);
    return (struct classification){
        VERDICT_GROWING,
        EVIDENCE(context->arena, EVIDENCE_RSS_SHARE, verb, site_bytes, span_s, context->anonymous.bytes),
        run->rate * (1 - released / total_bytes), *run};
}

/* Returns the bytes gained above the earlier peak in a recent window that starts at *since. */
static double get_gain_over_peak(const struct analysis_context *context, double *since) {
    const struct series *series = &context->trend->anonymous;
    double start = series->points.items[0].time;
    *since = context->now - fmax((context->now - start) / 4, 3);
    return (double)series_get_last(series).bytes - (double)series_get_max(series, start, *since);
}

struct classification resident_classify_site(const struct analysis_context *context, const struct site *site,
                                             const struct site_trend *trend) {
    const struct series *anonymous = &context->trend->anonymous;
    double since =
        fmax(trend->start_time, anonymous->points.count ? anonymous->points.items[0].time : context->now);
    double min_observation =
        context->anonymous_rises ? MIN_GENERATIONS : duration_get_min_observation(context);
    if (context->now - since < min_observation - 0.1)
        return verdict_make_too_early(context, since, min_observation, NAN);

    struct run run;
    size_t cursor = 0;
    series_compute_floor(&trend->series, context->steps);
    if (context->anonymous_rises &&
        series_find_next_run(&trend->series, context->steps, DEFAULT_PAUSE_FACTOR, &cursor, &run))
        return classify_rss_share(context, site, trend, &run);

    double gained = get_gain_over_peak(context, &since);

    if (series_get_increase(&trend->series, since) <= 0)
        return classification_make(VERDICT_BOUNDED, EVIDENCE(context->arena, EVIDENCE_NO_NEW_MEMORY), 0);
    if (gained <= 0)
        return classification_make(VERDICT_BOUNDED, EVIDENCE(context->arena, EVIDENCE_RSS_STABLE), 0);
    return verdict_make_pending(context, EVIDENCE(context->arena, EVIDENCE_RSS_UNCORRELATED), RUN_MIN_SPAN,
                                NAN);
}

static bool has_site_kind(const struct process *process, enum site_kind kind) {
    for (size_t i = 0; i < process->site_count; i++)
        if (process->sites[i].kind == kind)
            return true;
    return false;
}

static bool is_allocator_traced(const struct process *process, const char *name) {
    for (size_t i = 0; i < process->allocator_count; i++)
        if (strcmp(process->allocators[i], name) == 0)
            return true;
    return false;
}

/* Never suggests an option that is already enabled. */
static struct remedy choose_remedy(const struct analysis_context *context, double missing) {
    const struct process *process = context->process;
    double from = context->anonymous.from;
    if (series_get_increase(&context->trend->mapped, from) >= missing / 2)
        return REMEDY(REMEDY_MMAP_SITES);
    const char *collector = runtime_get_gc_name(process);
    if (collector)
        return REMEDY(runtime_find_by_name(collector)->gc.remedy, collector, process->pid);
    if (has_site_kind(process, KIND_FAULTS))
        return REMEDY(REMEDY_FAULT_SITES);
    const struct runtime_type *runtime = runtime_find_by_process(process);
    if (runtime && runtime->allocator && !is_allocator_traced(process, runtime->allocator))
        return REMEDY(runtime->allocator_remedy);
    if (series_get_increase(&context->trend->allocated, from) -
            series_get_increase(&context->trend->heap, from) >=
        missing)
        return REMEDY(REMEDY_FRAGMENTATION, process->pid);
    return REMEDY(REMEDY_OTHER_ALLOCATOR);
}

static void warn_unexplained_rss(const struct analysis_context *context) {
    const struct run *run = &context->anonymous;
    double tracked = series_get_increase(&context->trend->heap, run->from);
    /* Block headers and size rounding can double the cost of small blocks. */
    if (run->bytes < MIN_RESIDENT_RISE || tracked + 2 * context->process->live_error_bytes >= run->bytes / 3)
        return;
    warnings_add(&context->process->warnings, context->arena,
                 WARNING_WITH(choose_remedy(context, run->bytes - tracked), WARNING_RSS_UNEXPLAINED,
                              run->bytes, (context->now - run->from) * context->snapshot->generation_s,
                              fmax(tracked, 0)));
}

static void warn_flat_rss(const struct analysis_context *context) {
    const struct recent_change *recent = &context->process->recent;
    enum warning_id id = duration_is_turnover(context) ? WARNING_RSS_FLAT_TURNOVER : WARNING_RSS_FLAT;
    warnings_add(&context->process->warnings, context->arena,
                 WARNING(id, recent->heap_bytes, recent->span * context->snapshot->generation_s,
                         recent->unmatched_frees));
}

static bool has_higher_rank(const struct site *a, const struct site *b) {
    bool a_grows = a->analysis.verdict == VERDICT_GROWING;
    if (a_grows != (b->analysis.verdict == VERDICT_GROWING))
        return a_grows;
    return a_grows ? a->analysis.growth > b->analysis.growth : a->usage.live.bytes > b->usage.live.bytes;
}

static void warn_ruby_heap(const struct analysis_context *context) {
    struct process *process = context->process;
    const struct site *top = nullptr;
    for (size_t i = 0; i < process->site_count; i++)
        if (!top || has_higher_rank(&process->sites[i], top))
            top = &process->sites[i];

    if (!top || !top->stack.depth)
        return;
    const struct frame *culprit = top->stack.frames[stack_find_culprit(nullptr, top)];
    const struct runtime_type *runtime = runtime_find_by_frame(culprit);
    if (runtime && runtime->traits.language == LANGUAGE_RUBY)
        warnings_add(
            &process->warnings, context->arena,
            WARNING_WITH(REMEDY(runtime->gc.remedy, runtime->gc.name, process->pid), WARNING_RUBY_HEAP));
}

/*
 * Bounded sites count as 0, so that a large cache's fluctuations do not mask a leak. An unclassified site is
 * averaged over the process's trace time, since its own history may be very short.
 */
static double get_sustained_growth(const struct analysis_context *context, const struct site *site) {
    const struct site_trend *trend = idmap_get(&context->trend->sites, site->id);
    if (!trend || trend->last.verdict == VERDICT_GROWING)
        return site->analysis.growth;
    if (trend->last.verdict == VERDICT_BOUNDED)
        return 0;
    double end = series_get_last(&trend->series).time;
    double half = (end - context->process->first_generation) / 2;
    return context_convert_rate(context, series_get_increase(&trend->series, end - half) / half);
}

static double sum_heap_growth(const struct analysis_context *context) {
    const struct process *process = context->process;
    double sum = NAN;
    for (const struct site *site = process->sites; site < process->sites + process->site_count; site++)
        if (site->kind == KIND_HEAP && !isnan(site->analysis.growth))
            sum = (isnan(sum) ? 0 : sum) + get_sustained_growth(context, site);
    return sum;
}

/* A scan can prove a leak before its growth rate is measurable. */
static double sum_leak_growth(const struct analysis_context *context) {
    const struct process *process = context->process;
    bool is_observed_enough =
        context->now - process->first_generation >= duration_get_min_observation(context);
    double sum = 0;
    for (const struct site *site = process->sites; site < process->sites + process->site_count; site++)
        if ((is_observed_enough || site->analysis.verdict == VERDICT_GROWING) && kind_has_live(site->kind) &&
            site->analysis.verdict >= VERDICT_GROWING && site->analysis.growth > 0)
            sum += get_sustained_growth(context, site) * (double)site_get_retained_bytes(site) /
                   (double)MAX_OF(site->usage.live.bytes, 1);
    return sum;
}

void resident_finalize_process(const struct analysis_context *context) {
    struct process *process = context->process;
    const struct process_trend *trend = context->trend;
    process->growth = sum_heap_growth(context);
    if (context->snapshot->generation_s <= 0)
        return;
    warn_ruby_heap(context);
    if (!trend->anonymous.points.count)
        return;
    struct run run;
    /* A leak that moves from site to site shows only in the total. */
    if (is_heap_traced(process) && is_rising_steadily(context, &trend->heap, &run))
        process->growth = fmax(process->growth, context_convert_rate(context, run.rate));
    process->rss_growth = context_convert_rate(context, is_rising_steadily(context, &trend->rss, &run)
                                                            ? run.rate
                                                            : series_fit_slope(&trend->rss, 0.5));
    if (process->state != STATE_RUNNING)
        return;

    /* A slow leak is visible at its sites long before it changes RSS by whole pages. */
    double rising = is_heap_traced(process) ? sum_leak_growth(context) : 0;
    const struct recent_change *recent = &process->recent;
    if (recent->heap_bytes >= MIN_RESIDENT_RISE && recent->anonymous_bytes < recent->heap_bytes / 4) {
        if (rising > 0 ||
            (duration_is_turnover(context) && context->now >= duration_get_min_observation(context)))
            warn_flat_rss(context);
        rising = 0;
    }
    if (context->anonymous_rises) {
        if (is_heap_traced(process) && !context->limit_evidence)
            warn_unexplained_rss(context);
        rising = context_convert_rate(context, context->anonymous.rate);
    } else if (rising > 0) {
        rising = fmax(rising, context_convert_rate(context, series_fit_slope(&trend->anonymous, 0.5)));
    }
    if (rising > 0 && process->available_bytes != UINT64_MAX)
        process->time_to_limit_s = (double)process->available_bytes / rising;
}
