#include "session/budget.h"

#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "report/warning_text.h"
#include "session/context_private.h"
#include "session/instrumentation.h"
#include "session/target_stats.h"
#include "session/unsampled.h"

constexpr uint64_t GRACE_NS = NS_PER_S;
constexpr uint64_t TUNING_PERIOD_NS = 50 * NS_PER_MS;
constexpr uint64_t TUNING_PERIOD_PER_TARGET_NS = NS_PER_MS / 2;

/* Overhead measured before a switch to a cheaper mode must not count against the new mode. */
static void reset_budget(struct target *target) {
    target->over_budget_since_ns = 0;
    (void)target_stats_read_usage(target, &target->at_tick);
}

static void tune_target(struct context *context, struct target *target) {
    const struct session_options *options = context->options;
    struct usage_sample before = target->at_tuning;
    if (!target_stats_read_usage(target, &target->at_tuning) || !before.time_ns)
        return;
    struct load load = load_compute(&before, &target->at_tuning, target->contention.share);
    /* Below this cost, even the minimum CPU share keeps the overhead within the target. */
    if (load.fixed_ns + load.sampled_ns > load.wall_ns * options->target_overhead / 1000)
        target_stats_update_contention(target, target->at_tuning.time_ns);
    enum tuning_result result = attachment_tune(target->attachment, &load);
    target_sync_backend(target);
    enum backend_kind old_backend = target->backend;
    if (result == TUNING_NEEDS_SWITCH) {
        instrumentation_switch_backend(context, target);
        (void)target_stats_read_usage(target, &target->at_tuning);
    }
    if (result == TUNING_COST_REDUCED || target->backend != old_backend)
        reset_budget(target);
}

uint64_t budget_tune_targets(struct context *context, uint64_t now_ns) {
    struct target *target;
    idmap_foreach (&context->running, target) {
        if (!target->heap || !target->instance || !attachment_is_instrumented(target->attachment))
            continue;
        if (!target->switch_error || now_ns >= target->retry_ns)
            tune_target(context, target);
        unsampled_read_baseline(context, target);
    }
    return now_ns + MAX_OF(TUNING_PERIOD_NS, context->running.count * TUNING_PERIOD_PER_TARGET_NS);
}

/* Percent since the last call. Excludes the hooks' fixed per-call cost, which no mode can lower. */
static double measure_recent_overhead(struct target *target) {
    struct usage_sample before = target->at_tick;
    if (!target_stats_read_usage(target, &target->at_tick))
        return 0;
    struct load load = load_compute(&before, &target->at_tick, 1);
    return fmin(100 * load.sampled_ns / load.busy_ns, 100);
}

static void stop_over_budget_target(struct context *context, struct target *target, double overhead,
                                    double budget) {
    /* The cause of a failed switch may have passed since the last retry. */
    if (target->switch_error) {
        instrumentation_switch_backend(context, target);
        reset_budget(target);
        if (!target->switch_error)
            return;
    }
    struct warning warning =
        WARNING_WITH(target_get_overhead_remedy(target), WARNING_OVER_BUDGET, overhead, budget);
    auto_free char *message = warning_format(&warning);
    instrumentation_stop_heap(context, target, warning);
    instrumentation_isolate_all(context);
    if (!context->options->quiet)
        log_warning("PID %d: %s", target->pid, message);
}

void budget_enforce(struct context *context) {
    double budget = context->options->max_overhead_percent;
    struct target *target;
    if (budget <= 0)
        return;
    idmap_foreach (&context->running, target) {
        if (!target->heap || !target->instance)
            continue;
        uint64_t since_ns = target->at_tick.time_ns;
        double overhead = measure_recent_overhead(target);
        if (overhead <= budget)
            target->over_budget_since_ns = 0;
        else if (!target->over_budget_since_ns)
            target->over_budget_since_ns = since_ns;
        else if (target->at_tick.time_ns - target->over_budget_since_ns >= GRACE_NS)
            stop_over_budget_target(context, target, overhead, budget);
    }
}
