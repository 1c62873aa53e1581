/* Classifies one site from its surviving blocks and its history. */
#include <math.h>

#include "analysis/trend_private.h"
#include "model/sampling_error.h"

constexpr double DOUBLING_PAUSE_FACTOR = 2.5; /* a doubling buffer's reallocation interval also doubles */
constexpr double LIFETIME_MARGIN = 1.25;      /* the observed maximum lifetime underestimates the true one */
constexpr double SIGNIFICANT = 3.0;           /* standard errors */
#define MIN_SAMPLES 4
#define FEW_BUFFERS 16
#define MANY_BUFFERS_SPAN 60 /* generations */

static double compute_mean_age(const struct analysis_context *context, const struct site *site) {
    double sum = 0;
    for (size_t i = 0; i < site->usage.cohort_count; i++) {
        const struct cohort *cohort = &site->usage.cohorts[i];
        double birth = (cohort->first + fmin(cohort->last + 1.0, context->now)) / 2;
        sum += (context->now - birth) * (double)cohort->live.bytes;
    }
    return site->usage.live.bytes ? sum / (double)site->usage.live.bytes : 0;
}

/* Returns the age of the oldest cohort that shrank since the previous snapshot, or 0. */
static uint32_t get_oldest_freed_age(const struct analysis_context *context, const struct site *site,
                                     const struct site_trend *trend) {
    uint64_t before = 0;
    uint64_t after = 0;
    size_t counted = 0;
    for (size_t i = 0; i < trend->cohorts.count; i++) {
        const struct cohort *old = &trend->cohorts.items[i];
        before += old->live.bytes;
        for (; counted < site->usage.cohort_count && site->usage.cohorts[counted].first <= old->last;
             counted++)
            after += site->usage.cohorts[counted].live.bytes;
        /* Each estimate is rounded, and cohorts merge as they age. */
        uint64_t rounding = site->usage.live_error_bytes > 0 ? i + 1 : 0;
        if (after + rounding < before)
            return context->generation - MIN_OF(old->first, context->generation);
    }
    return 0;
}

void verdict_update_trend(const struct analysis_context *context, const struct site *site,
                          struct site_trend *trend) {
    if (!trend->series.points.count) {
        trend->start_time = context->trend->previous;
        series_add_point(&trend->series, (struct point){.time = trend->start_time});
        /* A site that was not tracked from its first allocation may have freed blocks of any age. */
        if (site->usage.cohort_count && site->usage.cohorts[0].last + 1.0 < trend->start_time &&
            site->usage.allocated.blocks > site->usage.live.blocks)
            trend->max_lifetime = context->generation - site->usage.cohorts[0].first;
    }
    struct allocation_totals totals = !kind_has_live(site->kind) ? site->usage.allocated : site->usage.live;
    series_add_point(&trend->series, (struct point){context->now, totals.bytes, (float)totals.blocks,
                                                    (float)compute_mean_age(context, site)});

    uint32_t freed_age = get_oldest_freed_age(context, site, trend);
    /* A block allocated and freed between two snapshots may have lived for the whole interval. */
    uint64_t freed =
        site->usage.allocated.bytes - MIN_OF(site->usage.live.bytes, site->usage.allocated.bytes);
    if (freed > trend->freed + 1)
        freed_age = MAX_OF(freed_age, (uint32_t)fmax(context->now - context->trend->previous, 0));
    trend->freed = freed;
    trend->lifetime_increases = freed_age > trend->max_lifetime ? trend->lifetime_increases + 1 : 0;
    trend->max_lifetime = MAX_OF(trend->max_lifetime, freed_age);
    trend->cohorts.count = 0;
    for (size_t i = 0; i < site->usage.cohort_count; i++)
        array_push(&trend->cohorts, site->usage.cohorts[i]);
}

/* Fills context->steps from the cohorts before generation end. Returns the time at which they end. */
static double list_survivors(const struct analysis_context *context, const struct site *site, double end) {
    context->steps->count = 0;
    for (size_t i = 0; i < site->usage.cohort_count && site->usage.cohorts[i].first < end; i++) {
        const struct cohort *cohort = &site->usage.cohorts[i];
        if (cohort->last >= end)
            return cohort->first;
        array_push(context->steps, (struct step){cohort->first, cohort->last + 1.0,
                                                 (double)cohort->live.bytes, (double)cohort->live.blocks});
    }
    return end;
}

static bool find_survivors(const struct analysis_context *context, const struct site *site, double min_age,
                           struct run *run) {
    struct run_rules rules = {.now = list_survivors(context, site, context->generation - min_age),
                              .min_rate_ratio = 0.5,
                              .max_pause_fraction = 0.25,
                              .max_pause_factor = DEFAULT_PAUSE_FACTOR};
    size_t cursor = 0;
    return run_find_next(context->steps, &rules, &cursor, run);
}

/* Returns the age above which a block has outlived every block that the site was seen to free. */
static double get_min_survivor_age(const struct site *site) {
    return fmax(floor(site->analysis.max_lifetime * LIFETIME_MARGIN), 1);
}

/* Detects a leak regardless of how many short-lived blocks the same site allocates. */
bool verdict_test_survivors(const struct analysis_context *context, const struct site *site,
                            struct classification *result) {
    struct run run;
    if (!find_survivors(context, site, get_min_survivor_age(site), &run))
        return false;
    const struct evidence *evidence =
        EVIDENCE(context->arena,
                 site->usage.allocated.blocks > site->usage.live.blocks ? EVIDENCE_SURVIVORS_WITH_FREES
                                                                        : EVIDENCE_SURVIVORS,
                 kind_is_mapping(site->kind) ? "mappings" : "blocks",
                 context_to_seconds(context, context->now - run.from),
                 context_to_seconds(context, fmax(site->analysis.max_lifetime, 1)));
    *result = (struct classification){VERDICT_GROWING, evidence, run.rate, run};
    return true;
}

double verdict_sum_cohort_bytes(const struct site *site, double from, double to) {
    double bytes = 0;
    for (size_t i = 0; i < site->usage.cohort_count; i++) {
        const struct cohort *cohort = &site->usage.cohorts[i];
        double overlap = fmin(cohort->last + 1.0, to) - fmax(cohort->first, from);
        bytes += fmax(overlap, 0) / (cohort->last + 1.0 - cohort->first) * (double)cohort->live.bytes;
    }
    return bytes;
}

/* Whether the site has grown by block size rather than by block count. */
static bool is_resized(const struct series *series, const struct run *run, double now) {
    struct point last = series_get_last(series);
    struct point middle = series_interpolate(series, (run->from + now) / 2);
    struct point early = series_interpolate(series, run->from + 1);
    if (!early.bytes || last.blocks > 1.1F * fminf(early.blocks, middle.blocks))
        return false;
    /*
     * A buffer that was large before the trace grows little in proportion, but never shrinks. A full cache
     * behaves the same way temporarily, when its new entries are larger than its old ones.
     */
    if (last.blocks == early.blocks && !series->max_drawdown &&
        (last.blocks <= FEW_BUFFERS || now - run->from >= MANY_BUFFERS_SPAN))
        return true;
    return (double)last.bytes / last.blocks >= 1.25 * (double)early.bytes / early.blocks;
}

/* A full cache's size drifts by about the square root of the number of blocks replaced. */
static bool exceeds_drift(const struct analysis_context *context, const struct site *site,
                          const struct run *run) {
    double new_bytes = verdict_sum_cohort_bytes(site, run->from, context->now + 1);
    double sample = (double)site->usage.live.bytes / (double)MAX_OF(site->usage.live_samples, 1);
    return run->bytes >= new_bytes / 3 && run->bytes >= SIGNIFICANT * sqrt(new_bytes * sample);
}

/* Higher load adds blocks of the same age. In a backlogged queue, their mean age increases too. */
static bool is_backlog(const struct analysis_context *context, const struct site *site,
                       const struct series *series, const struct run *run) {
    double age = series_get_last(series).mean_age;
    double earlier = series_interpolate(series, (run->from + context->now) / 2).mean_age;
    return site->usage.cohort_count && site->usage.cohorts[0].first > run->from && age >= 1.5 &&
           age >= 1.6 * earlier;
}

/* Whether the first half of run accounts for at least a third of its live bytes. */
static bool retains_early_blocks(const struct analysis_context *context, const struct site *site,
                                 const struct run *run) {
    double early = verdict_sum_cohort_bytes(site, run->from, (run->from + context->now) / 2);
    return early >= verdict_sum_cohort_bytes(site, run->from, context->now + 1) / 3;
}

static struct classification make_growing_result(const struct analysis_context *context,
                                                 const struct site *site, const struct run *run,
                                                 enum evidence_code code) {
    const struct evidence *evidence =
        EVIDENCE(context->arena, code, run->bytes, context_to_seconds(context, context->now - run->from),
                 site->usage.live.blocks);
    return (struct classification){VERDICT_GROWING, evidence, run->rate, *run};
}

/* Detects growth without surviving old blocks: some of them are freed, or all are replaced. */
bool verdict_test_floor(const struct analysis_context *context, const struct site *site,
                        const struct series *series, struct classification *result) {
    struct run run;
    series_compute_floor(series, context->steps);
    for (size_t cursor = 0;
         series_find_next_run(series, context->steps, DEFAULT_PAUSE_FACTOR, &cursor, &run);) {
        bool retains = retains_early_blocks(context, site, &run);
        if (exceeds_drift(context, site, &run) && (retains || is_backlog(context, site, series, &run))) {
            *result =
                make_growing_result(context, site, &run, retains ? EVIDENCE_RISING_FLOOR : EVIDENCE_BACKLOG);
            return true;
        }
    }
    for (size_t cursor = 0;
         series_find_next_run(series, context->steps, DOUBLING_PAUSE_FACTOR, &cursor, &run);) {
        if (is_resized(series, &run, context->now) &&
            run.bytes >= SIGNIFICANT * site->usage.live_error_bytes) {
            *result = make_growing_result(context, site, &run, EVIDENCE_RESIZED);
            return true;
        }
    }
    return false;
}

struct classification verdict_make_pending(const struct analysis_context *context, struct evidence *reason,
                                           double wait, double rate) {
    reason->wait_s =
        context->process->state == STATE_RUNNING ? context_to_seconds(context, ceil(wait - 0.1)) : INFINITY;
    return classification_make(VERDICT_UNKNOWN, reason, rate);
}

struct classification verdict_make_too_early(const struct analysis_context *context, double since,
                                             double min_observation, double rate) {
    return verdict_make_pending(context, EVIDENCE(context->arena, EVIDENCE_TOO_EARLY),
                                fmax(ceil(since - 0.1) + min_observation - context->now, 1), rate);
}

/* Returns the generations until infrequent survivors could form a run, or 0 if they have stopped. */
static double estimate_survivor_wait(const struct analysis_context *context, const struct site *site) {
    double end = list_survivors(context, site, context->generation - get_min_survivor_age(site));
    const step_list *steps = context->steps;
    if (steps->count < 2)
        return 0;
    const struct step *last = &steps->items[steps->count - 1];
    double period =
        fmax(last->to - last[-1].to, (last->to - steps->items[0].to) / (double)(steps->count - 1));
    if (end - last->to > 2 * DEFAULT_PAUSE_FACTOR * period ||
        steps_sum_between(steps, end - (end - steps->items[0].from) / 2, end).bytes <
            steps_sum_between(steps, 0, end).bytes / 4)
        return 0;
    return period * fmax(RUN_MIN_STEPS - (double)steps->count, 1);
}

/* The evidence is constant for an idle site, because a recording stores every change. */
static const struct evidence *explain_bounded_site(const struct analysis_context *context,
                                                   const struct site *site, const struct site_trend *trend) {
    struct arena *arena = context->arena;
    const struct series *series = &trend->series;
    if (!site->usage.cohort_count)
        return EVIDENCE(arena, process_was_sampled(context->process) && site->kind == KIND_HEAP
                                   ? EVIDENCE_SAMPLES_FREED
                                   : EVIDENCE_ALL_FREED);
    double newest = site->usage.cohorts[site->usage.cohort_count - 1].last + 1.0;
    if (context->generation - newest >= 2)
        return EVIDENCE(arena, EVIDENCE_IDLE, context_to_seconds(context, newest));
    if (series->max_drawdown >= series->peak / 2)
        return EVIDENCE(arena, EVIDENCE_FLUCTUATING, series->peak);
    return EVIDENCE(arena, trend->max_lifetime ? EVIDENCE_STABLE_WITH_FREES : EVIDENCE_STABLE,
                    site->usage.live.bytes);
}

/* Decides between bounded and unknown for a site that is not growing. */
static struct classification classify_non_growing(const struct analysis_context *context,
                                                  const struct site *site, const struct site_trend *trend,
                                                  double min_observation) {
    const struct series *series = &trend->series;
    double observed = context->now - trend->start_time;
    bool ended = context->process->state != STATE_RUNNING;
    bool finished = ended && !site->usage.live.blocks;
    /* A process that lived for one generation has an unknown duration, and therefore no rate. */
    double rate = ended && observed < 1.5 ? NAN : series_fit_slope(series, 0.5);
    if (observed < min_observation - 0.1 && !finished)
        return verdict_make_too_early(context, trend->start_time, min_observation, rate);

    double recent = fmax(observed / 4, 3);
    double earlier_peak = (double)series_get_max(series, trend->start_time, context->now - recent);
    double noise = 2 * site->usage.live_error_bytes + (double)series->max_drawdown / 2;
    bool is_rising_slowly =
        !series->max_drawdown && series_get_increase(series, context->now - 1) > 0 &&
        series_get_increase(series, context->now - 2) > 1.5 * series_get_increase(series, context->now - 1);
    if (is_rising_slowly || (double)site->usage.live.bytes > 1.1 * earlier_peak + noise)
        return verdict_make_pending(
            context, EVIDENCE(context->arena, EVIDENCE_NEW_PEAK, site->usage.live.bytes), RUN_MIN_SPAN, rate);

    double wait = estimate_survivor_wait(context, site);
    if (wait > 0)
        return verdict_make_pending(context, EVIDENCE(context->arena, EVIDENCE_INFREQUENT), wait, rate);
    if (site->usage.live_samples < MIN_SAMPLES &&
        site->usage.live_error_bytes > (double)site->usage.live.bytes / 4)
        return classification_make(VERDICT_UNKNOWN, EVIDENCE(context->arena, EVIDENCE_FEW_SAMPLES), NAN);
    /* Uses the smaller slope: the long window may include the initial fill, the short one a fluctuation. */
    double latest = series_fit_slope(series, 0.2);
    return classification_make(VERDICT_BOUNDED, explain_bounded_site(context, site, trend),
                               fabs(latest) < fabs(rate) ? latest : rate);
}

struct classification verdict_classify_site(const struct analysis_context *context, const struct site *site,
                                            const struct site_trend *trend, double min_observation) {
    /* A stack that is being emptied frees older blocks at each report, so its survivors prove nothing. */
    bool emptying =
        trend->lifetime_increases >= 2 && series_get_increase(&trend->series, context->now - 2) < 0;
    struct classification result;
    if ((!emptying && verdict_test_survivors(context, site, &result)) ||
        verdict_test_floor(context, site, &trend->series, &result))
        return result;
    return classify_non_growing(context, site, trend, min_observation);
}

static struct classification make_unknown_result(const struct evidence *evidence) {
    return classification_make(VERDICT_UNKNOWN, evidence, NAN);
}

struct classification verdict_classify_dump_site(const struct analysis_context *context,
                                                 const struct site *site) {
    struct arena *arena = context->arena;
    uint32_t traced = context->generation - context->process->first_generation;
    if (!site->usage.cohort_count)
        return make_unknown_result(EVIDENCE(arena, EVIDENCE_DUMP_UNTRACED));
    if (traced < RUN_MIN_SPAN)
        return make_unknown_result(EVIDENCE(arena, EVIDENCE_DUMP_TOO_EARLY, RUN_MIN_SPAN - traced));

    /* Every object from before the current generation has survived a collection. */
    uint32_t first = site->usage.cohorts[0].first;
    uint32_t last = site->usage.cohorts[site->usage.cohort_count - 1].last;
    struct run run;
    bool found = find_survivors(context, site, 0, &run);
    /* Without history, only a long run distinguishes a leak from a cache of the latest generations. */
    if (found && context->generation - run.from >= traced / 2.0)
        return classification_make(
            VERDICT_GROWING, EVIDENCE(arena, EVIDENCE_DUMP_SURVIVORS, run.from, last, round(run.blocks)),
            run.rate);
    if (found)
        return make_unknown_result(EVIDENCE(arena, EVIDENCE_DUMP_RECENT, context->generation - run.from,
                                            traced, traced - 2 * (context->generation - run.from)));
    if (context->generation - last >= fmax(2, (last - first) / 4.0))
        return classification_make(VERDICT_BOUNDED,
                                   EVIDENCE(arena, EVIDENCE_DUMP_IDLE, last, context->generation), 0);
    return make_unknown_result(EVIDENCE(arena, EVIDENCE_DUMP_YOUNG));
}
