/* Keeps per-site and per-process state between snapshots, and decides which verdicts to recompute. */
#include "analysis/growth.h"

#include <math.h>

#include "analysis/trend_private.h"

constexpr uint64_t DEFAULT_MEMORY = 64 * MIB;
constexpr double MAX_SAMPLE_DELAY_S = 5.0;
constexpr double SAMPLES_PER_AGE = 24.0;
#define LARGE_SITE_DIVISOR 1000 /* sites above 1/1000 of their process's heap are always tracked */

struct growth {
    struct idmap processes; /* keyed by instance */
    double previous;        /* time of the previous snapshot */
    step_list steps;
    size_t bytes, max_bytes; /* memory used by the site trends, and its limit */
};

static size_t get_site_trend_bytes(const struct site_trend *trend) {
    size_t checkpoint_bytes = 0;
    for (size_t i = 0; i < COUNT_OF(trend->checkpoints); i++)
        checkpoint_bytes += trend->checkpoints[i]
                                ? trend->checkpoints[i]->count * sizeof(trend->checkpoints[i]->shares[0])
                                : 0;
    return sizeof(*trend) + 4 * sizeof(struct idmap_slot) +
           trend->series.points.capacity * sizeof(struct point) +
           trend->cohorts.capacity * sizeof(struct cohort) + checkpoint_bytes;
}

static void site_trend_free(struct growth *growth, struct site_trend *trend) {
    growth->bytes -= get_site_trend_bytes(trend);
    series_clear(&trend->series);
    free(trend->cohorts.items);
    free(trend->checkpoints[0]);
    free(trend->checkpoints[1]);
    free(trend->last.evidence);
    free(trend);
}

static void process_trend_free(struct growth *growth, struct process_trend *trend) {
    struct site_trend *site;
    idmap_foreach (&trend->sites, site)
        site_trend_free(growth, site);
    idmap_clear(&trend->sites);
    series_clear(&trend->anonymous);
    series_clear(&trend->rss);
    series_clear(&trend->heap);
    series_clear(&trend->mapped);
    series_clear(&trend->allocated);
    series_clear(&trend->unmatched_frees);
    free(trend);
}

struct growth *growth_new(void) {
    struct growth *growth = mem_new(struct growth);
    growth->max_bytes = DEFAULT_MEMORY;
    return growth;
}

void growth_free(struct growth *growth) {
    if (!growth)
        return;
    struct process_trend *trend;
    idmap_foreach (&growth->processes, trend)
        process_trend_free(growth, trend);
    idmap_clear(&growth->processes);
    free(growth->steps.items);
    free(growth);
}

void growth_limit_memory(struct growth *growth, size_t bytes) {
    growth->max_bytes = bytes;
}

static bool is_tracing_stopped(const struct analysis_context *context, const struct site *site) {
    return site->kind == KIND_HEAP && context->process->mode == MODE_FAULTS;
}

/* Returns the trend to update, or nullptr. Above max_bytes, tracks only large or leaking sites. */
static struct site_trend *track_site(struct growth *growth, const struct analysis_context *context,
                                     const struct site *site) {
    struct idmap *sites = &context->trend->sites;
    struct site_trend *trend = idmap_get(sites, site->id);
    bool small =
        site_get_retained_bytes(site) <=
        MAX_OF(context->process->live.bytes, context->process->anonymous_bytes / 8) / LARGE_SITE_DIVISOR;
    if (trend && small && growth->bytes > growth->max_bytes && trend->last.verdict != VERDICT_GROWING &&
        !trend->unreachable.blocks) {
        site_trend_free(growth, idmap_remove(sites, site->id));
        return nullptr;
    }
    if (trend)
        return context->trend->ended || is_tracing_stopped(context, site) ? nullptr : trend;
    if (small && growth->bytes > growth->max_bytes / 4 * 3 && !site->usage.unreachable.blocks)
        return nullptr;
    trend = mem_new(struct site_trend);
    trend->last.rate = NAN;
    idmap_put(sites, site->id, trend);
    growth->bytes += get_site_trend_bytes(trend);
    return trend;
}

static void observe_site(struct growth *growth, const struct analysis_context *context,
                         const struct site *site) {
    struct site_trend *trend = track_site(growth, context, site);
    if (!trend)
        return;
    growth->bytes -= get_site_trend_bytes(trend);
    verdict_update_trend(context, site, trend);
    shares_save_checkpoint(context, site, trend);
    growth->bytes += get_site_trend_bytes(trend);
    if (site->usage.scanned) {
        trend->unreachable = site->usage.unreachable;
        trend->scan_time = context->now;
    }
}

static struct classification get_last_classification(const struct analysis_context *context,
                                                     const struct site_trend *trend) {
    return classification_make(trend->last.verdict, evidence_copy(context->arena, trend->last.evidence),
                               trend->last.rate);
}

static struct classification classify_site(const struct analysis_context *context, const struct site *site,
                                           const struct site_trend *trend) {
    if (trend->last.evidence && (context->trend->ended || is_tracing_stopped(context, site)))
        return get_last_classification(context, trend);
    if (is_tracing_stopped(context, site))
        return trend->last.verdict == VERDICT_BOUNDED
                   ? classification_make(VERDICT_BOUNDED, EVIDENCE(context->arena, EVIDENCE_STABLE_AT_STOP),
                                         trend->last.rate)
                   : classification_make(VERDICT_UNKNOWN, EVIDENCE(context->arena, EVIDENCE_TRACING_STOPPED),
                                         NAN);
    struct classification result =
        kind_has_live(site->kind)
            ? verdict_classify_site(context, site, trend, duration_get_min_observation(context))
            : resident_classify_site(context, site, trend);
    if (result.verdict == VERDICT_GROWING)
        result = duration_confirm_growth(context, site, result);
    if (!context->limit_evidence || result.verdict == VERDICT_GROWING)
        return result;

    /* At the tracer's limit every site appears flat, so only a decrease changes a growing verdict. */
    if (trend->last.verdict == VERDICT_GROWING &&
        series_get_last(&trend->series).bytes >= trend->series.peak / 2)
        return get_last_classification(context, trend);
    return classification_make(VERDICT_UNKNOWN, context->limit_evidence, NAN);
}

static void save_classification(const struct analysis_context *context, struct site_trend *trend,
                                struct classification result) {
    bool needed = result.verdict == VERDICT_GROWING || context->process->state != STATE_RUNNING;
    free(trend->last.evidence);
    trend->last.evidence = needed ? mem_new(struct evidence) : nullptr;
    if (needed) /* a site's evidence has only static strings */
        *trend->last.evidence = *result.evidence;
    trend->last.verdict = result.verdict;
    trend->last.rate = result.rate;
}

static void set_verdict(const struct analysis_context *context, struct site *site,
                        struct classification result) {
    site->analysis.verdict = result.verdict;
    site->analysis.evidence = result.evidence;
    site->analysis.growth = context_convert_rate(context, result.rate);
}

/* Unreachable blocks cannot be freed, so a scan result remains valid until the next scan. */
static void apply_scan_result(const struct analysis_context *context, struct site *site,
                              struct site_trend *trend) {
    if (site->usage.scanned)
        trend->unreachable = site->usage.unreachable;
    if (!trend->unreachable.blocks || site->usage.live.bytes < trend->unreachable.bytes)
        return;
    site->analysis.verdict = VERDICT_LEAK;
    site->analysis.evidence =
        EVIDENCE(context->arena, site->usage.scanned ? EVIDENCE_UNREACHABLE : EVIDENCE_UNREACHABLE_EARLIER,
                 site->usage.live_error_bytes > 0 ? "about " : "", trend->unreachable.blocks,
                 trend->unreachable.bytes, context_to_seconds(context, trend->scan_time));
}

static void copy_history(const struct analysis_context *context, struct site *site,
                         const struct series *series) {
    if (!kind_has_live(site->kind))
        return;
    site->analysis.history = arena_array(context->arena, struct history_point, series->points.count);
    site->analysis.history_count = series->points.count;
    for (size_t i = 0; i < series->points.count; i++)
        site->analysis.history[i] = (struct history_point){
            series->points.items[i].time * context->snapshot->generation_s, series->points.items[i].bytes};
}

static void classify_trace(struct growth *growth, struct analysis_context *context) {
    struct process *process = context->process;
    for (size_t i = 0; i < process->site_count; i++)
        observe_site(growth, context, &process->sites[i]);
    if (!context->trend->ended)
        resident_update_trend(context);
    process->recent = context->trend->recent;

    for (size_t i = 0; i < process->site_count; i++) {
        struct site *site = &process->sites[i];
        struct site_trend *trend = idmap_get(&context->trend->sites, site->id);
        if (!trend) {
            site->analysis.max_lifetime =
                site->usage.allocated.blocks > site->usage.live.blocks ? context->generation : 0;
            site->analysis.evidence = EVIDENCE(context->arena, EVIDENCE_HISTORY_LIMIT);
            continue;
        }
        site->analysis.max_lifetime = trend->max_lifetime;
        /* Only a scan updates the totals of unsampled blocks, so they have no trend. */
        struct classification result =
            site_is_unsampled(site)
                ? classification_make(VERDICT_UNKNOWN, EVIDENCE(context->arena, EVIDENCE_UNSAMPLED), NAN)
                : classify_site(context, site, trend);
        save_classification(context, trend, result);
        set_verdict(context, site, result);
        apply_scan_result(context, site, trend);
        shares_divide_growth(site, trend->checkpoints[0]);
        copy_history(context, site, &trend->series);
    }
    context->trend->ended = process->state != STATE_RUNNING;
    context->trend->previous = context->now;
}

static void classify_dump(const struct analysis_context *context) {
    for (size_t i = 0; i < context->process->site_count; i++) {
        struct site *site = &context->process->sites[i];
        set_verdict(context, site, verdict_classify_dump_site(context, site));
    }
}

static struct process_trend *get_process_trend(struct growth *growth, const struct process *process) {
    struct process_trend *trend = idmap_get(&growth->processes, process->instance);
    if (!trend) {
        trend = mem_new(struct process_trend);
        trend->previous = fmax(process->first_generation, growth->previous);
        idmap_put(&growth->processes, process->instance, trend);
    }
    return trend;
}

static void evict_unlisted_processes(struct growth *growth, const struct snapshot *snapshot) {
    if (growth->processes.count == snapshot->process_count)
        return;
    struct idmap listed = {0};
    for (size_t i = 0; i < snapshot->process_count; i++) {
        uint32_t instance = snapshot->processes[i].instance;
        struct process_trend *trend = idmap_remove(&growth->processes, instance);
        if (trend)
            idmap_put(&listed, instance, trend);
    }
    struct process_trend *trend;
    idmap_foreach (&growth->processes, trend)
        process_trend_free(growth, trend);
    idmap_clear(&growth->processes);
    growth->processes = listed;
}

static const struct evidence *get_limit_evidence(const struct snapshot *snapshot,
                                                 const struct process *process) {
    if (warnings_contain(&process->warnings, WARNING_MEMORY_LIMIT))
        return EVIDENCE(snapshot->arena, EVIDENCE_TRACKING_LIMIT, "--max-memory");
    return warnings_contain(&snapshot->warnings, WARNING_BLOCK_LIMIT)
               ? EVIDENCE(snapshot->arena, EVIDENCE_TRACKING_LIMIT, "--max-blocks")
               : nullptr;
}

void growth_classify(struct growth *growth, struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->process_count; i++) {
        struct analysis_context context =
            analysis_context_make(snapshot, &snapshot->processes[i], &growth->steps);
        context.trend = get_process_trend(growth, context.process);
        context.limit_evidence = get_limit_evidence(snapshot, context.process);
        if (snapshot->generation_s > 0)
            classify_trace(growth, &context);
        else
            classify_dump(&context);
        resident_finalize_process(&context);
    }
    growth->previous = analysis_context_make(snapshot, nullptr, nullptr).now;
    evict_unlisted_processes(growth, snapshot);
}

double growth_get_sample_delay_s(const struct snapshot *snapshot) {
    double age = snapshot->elapsed_s;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        const struct process *process = &snapshot->processes[i];
        if (process->state == STATE_RUNNING)
            age = fmin(age, snapshot->elapsed_s - process->first_generation * snapshot->generation_s);
    }
    return fmin(fmax(floor(age / SAMPLES_PER_AGE / GROWTH_GENERATION_S), 1) * GROWTH_GENERATION_S,
                MAX_SAMPLE_DELAY_S);
}
