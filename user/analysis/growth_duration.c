/*
 * Warm-ups, batches and full caches also accumulate memory temporarily. The minimum duration for a growing
 * verdict depends on the size of the growth and on whether resident memory confirms it.
 */
#include <math.h>

#include "analysis/frames.h"
#include "analysis/trend_private.h"
#include "runtime/registry.h"

constexpr double STEADY_S = 12.0;
constexpr double RSS_CONFIRMED_S = 9.0; /* when the growth raises RSS above its earlier peak */
constexpr double GC_PERIOD_S = 150.0;   /* assumed time between full garbage collections */
#define GARBAGE_BYTES (8.0 * MIB)
constexpr double SPARSE_S = 25.0;      /* for a run of fewer than STEADY_STEPS steps */
constexpr double UNCONFIRMED_S = 30.0; /* for a run that RSS does not confirm */
constexpr double MIN_FINAL_S = 5.0;    /* once the trace or the process has ended */
constexpr uint64_t SMALL_BLOCK_BYTES = 16 * KIB;
#define STEADY_STEPS 8
#define HIGH_RATE_MIN_BYTES (32.0 * MIB)
#define HIGH_RATE_BYTES_PER_S (8.0 * MIB)

static bool has_trace_ended(const struct analysis_context *context) {
    return context->snapshot->final || context->process->state != STATE_RUNNING;
}

static double convert_to_generations(const struct analysis_context *context, double seconds) {
    return context->is_short_interval ? 0 : seconds / context->snapshot->generation_s;
}

/* Converts seconds to generations, capped at RUN_MIN_SPAN report intervals once the trace has ended. */
static double get_span_generations(const struct analysis_context *context, double seconds) {
    return convert_to_generations(context, has_trace_ended(context)
                                               ? fmin(seconds, RUN_MIN_SPAN * context->snapshot->interval_s)
                                               : seconds);
}

double duration_get_min_observation(const struct analysis_context *context) {
    return fmax(get_span_generations(context, has_trace_ended(context) ? MIN_FINAL_S : STEADY_S),
                MIN_GENERATIONS);
}

/* An exited process needs 16 times the bytes, because compilers allocate at this rate and then exit. */
static bool is_high_rate_growth(const struct analysis_context *context, const struct run *run) {
    double min_bytes =
        context->process->state == STATE_RUNNING ? HIGH_RATE_MIN_BYTES : 16 * HIGH_RATE_MIN_BYTES;
    return run->bytes >= min_bytes && context_convert_rate(context, run->rate) >= HIGH_RATE_BYTES_PER_S;
}

double duration_get_min_run(const struct analysis_context *context, const struct run *run, bool scanned) {
    if (is_high_rate_growth(context, run))
        return 0;
    double span = get_span_generations(context, run->steps >= STEADY_STEPS ? STEADY_S : SPARSE_S);
    /* Applies at any interval: a command need not free reachable blocks at exit, or any before exec. */
    enum process_state state = context->process->state;
    if (state == STATE_EXECED || (state == STATE_EXITED && scanned))
        return fmax(span, MIN_FINAL_S / context->snapshot->generation_s);
    /* An unscanned short-lived process needs growth over only 75% of its lifetime. */
    if (has_trace_ended(context) && !scanned && run->steps >= STEADY_STEPS)
        span = fmin(span, fmax(get_span_generations(context, MIN_FINAL_S),
                               0.75 * (context->now - context->process->first_generation)));
    return span;
}

/* A runtime's JIT compilers, caches and collectors make small allocations for minutes. */
static double get_min_gain(const struct process *process, const struct site *site) {
    double anonymous = (double)process->anonymous_bytes;
    if (stack_get_gc_heap(site) || stack_is_runtime_internal(site))
        return anonymous / 25;
    return anonymous / (process->runtime_count ? 256 : 4096);
}

/* Whether blocks allocated before the trace were freed about as often as new ones were retained. */
bool duration_is_turnover(const struct analysis_context *context) {
    const struct recent_change *recent = &context->process->recent;
    return context->process->mode == MODE_EXACT && recent->unmatched_frees >= recent->heap_blocks / 2 &&
           recent->heap_bytes > (context->is_short_interval ? MIN_RESIDENT_RISE : 0) &&
           recent->anonymous_bytes < recent->heap_bytes / 2;
}

/* Whether the heap grew far more than resident memory, and gain does not match the resident growth. */
static bool is_missing_from_rss(const struct process *process, double gain) {
    const struct recent_change *recent = &process->recent;
    double error = sqrt(fmax(recent->heap_bytes, 0) * (double)process->sample_bytes);
    if (recent->heap_bytes < MIN_RESIDENT_RISE || recent->anonymous_bytes >= recent->heap_bytes / 2 - error)
        return false;
    return recent->anonymous_bytes < MIN_RESIDENT_RISE / 4 || gain > 1.5 * recent->anonymous_bytes ||
           gain < recent->anonymous_bytes / 4;
}

/* The run length required for a growing verdict, and the reason to report until it is reached. */
struct span_requirement {
    enum evidence_code reason;
    double span;
};

/* gain is the site's growth in bytes over process->recent.span. */
static struct span_requirement check_flat_rss(const struct analysis_context *context, const struct site *site,
                                              const struct run *run, double gain) {
    const struct process *process = context->process;
    const struct recent_change *recent = &process->recent;
    bool not_in_rss = is_missing_from_rss(process, gain);
    /* Unmatched frees have no site. A site with under 1% of that block count is not the cache. */
    double blocks = gain * (double)site->usage.live.blocks / (double)MAX_OF(site->usage.live.bytes, 1);
    if (duration_is_turnover(context) && blocks >= recent->unmatched_frees / 100 &&
        (not_in_rss || recent->heap_bytes < MIN_RESIDENT_RISE))
        return (struct span_requirement){EVIDENCE_TURNOVER, 2 * (context->now - run->from)};

    /* With a garbage collector, unreachable objects remain allocated for a long time. */
    bool collected = runtime_get_gc_name(process);
    /* Large blocks may be partly resident. Small ones are not, so flat RSS implies frees elsewhere. */
    bool small = site->usage.live.bytes <= site->usage.live.blocks * SMALL_BLOCK_BYTES;
    bool is_flat = recent->anonymous_bytes < recent->heap_bytes / 8 ||
                   ((collected || small) && recent->anonymous_bytes < gain / 3);
    /* A run larger than all resident anonymous memory is untouched memory, not a replacement. */
    if (!(not_in_rss || (collected && is_flat)) || run->bytes >= (double)process->anonymous_bytes)
        return (struct span_requirement){0};
    /* Sampling does not observe frees of blocks allocated before the trace. */
    bool may_replace =
        collected || process->mode != MODE_EXACT || recent->unmatched_frees >= recent->heap_blocks / 10;
    double replacement_span =
        context->now - run->from + ((double)process->anonymous_bytes - run->bytes) / run->rate;
    return (struct span_requirement){
        EVIDENCE_RSS_FLAT, is_flat && may_replace
                               ? fmax(replacement_span, convert_to_generations(context, UNCONFIRMED_S))
                               : get_span_generations(context, UNCONFIRMED_S)};
}

/* Batch workloads and uncollected garbage both grow back up to the earlier RSS peak. */
static struct span_requirement check_earlier_peak(const struct analysis_context *context,
                                                  const struct run *run, double gain) {

    const struct process *process = context->process;
    double below = process->recent.below_peak_bytes;
    if (!(below > -run->bytes / 4) || process->recent.anonymous_bytes < gain / 2)
        return (struct span_requirement){0};
    if (runtime_get_gc_name(process))
        return below + run->bytes >= fmax(GARBAGE_BYTES, (double)process->rss_bytes / 8)
                   ? (struct span_requirement){EVIDENCE_BELOW_PEAK,
                                               convert_to_generations(context, GC_PERIOD_S)}
                   : (struct span_requirement){0};
    return below < 1.5 * run->bytes && run->bytes >= MIN_RESIDENT_RISE
               ? (struct span_requirement){EVIDENCE_BELOW_PEAK, get_span_generations(context, UNCONFIRMED_S)}
               : (struct span_requirement){0};
}

static struct span_requirement check_min_duration(const struct analysis_context *context,
                                                  const struct site *site, const struct run *run,
                                                  double gain) {
    const struct recent_change *recent = &context->process->recent;
    double span = duration_get_min_run(context, run, site->usage.scanned);
    bool rss_confirms = run->steps >= STEADY_STEPS && recent->anonymous_bytes >= gain / 2 &&
                        recent->below_peak_bytes < -run->bytes / 4;
    bool is_ongoing = site->usage.cohort_count &&
                      site->usage.cohorts[site->usage.cohort_count - 1].last + 2 >= context->generation;
    if (rss_confirms && is_ongoing && !site->usage.scanned && !stack_is_runtime_internal(site) &&
        !stack_get_gc_heap(site))
        span = fmin(span, get_span_generations(context, RSS_CONFIRMED_S));
    return (struct span_requirement){EVIDENCE_SHORT_RUN, span};
}

static struct span_requirement check_min_gain(const struct analysis_context *context, const struct site *site,
                                              const struct run *run) {
    double span = context->now - run->from;
    double missing = context->is_short_interval ? 0 : get_min_gain(context->process, site) - run->bytes;
    return (struct span_requirement){EVIDENCE_SMALL_GAIN,
                                     span + missing / fmax(run->rate, run->bytes / span)};
}

struct classification duration_confirm_growth(const struct analysis_context *context, const struct site *site,
                                              struct classification result) {
    const struct run *run = &result.run;
    double span = context->now - run->from;
    double gain = run->rate * context->process->recent.span;
    bool heap = site->kind == KIND_HEAP;
    const struct span_requirement requirements[] = {
        heap ? check_flat_rss(context, site, run, gain) : (struct span_requirement){0},
        heap && !is_high_rate_growth(context, run) ? check_earlier_peak(context, run, gain)
                                                   : (struct span_requirement){0},
        check_min_duration(context, site, run, gain),
        check_min_gain(context, site, run),
    };
    for (size_t i = 0; i < COUNT_OF(requirements); i++)
        if (requirements[i].span > span)
            return verdict_make_pending(context,
                                        EVIDENCE(context->arena, requirements[i].reason, run->bytes,
                                                 context_to_seconds(context, span)),
                                        fmax(requirements[i].span - span, 1), result.rate);
    return result;
}
