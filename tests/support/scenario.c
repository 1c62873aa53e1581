#include "support/scenario.h"

#include <string.h>

#include "analysis/findings.h"
#include "analysis/growth.h"
#include "base/clock.h"
#include "support/rng.h"
#include "support/snapshot_builder.h"
#include "tracker/tracker.h"

constexpr double TICK_S = 0.05;

constexpr int PROCESSES = 4;

struct scenario_runner {
    struct scenario *scenario;
    struct tracker *tracker;
    struct process_allocations *allocations[PROCESSES];
    uint64_t resident[PROCESSES], unmatched_frees[PROCESSES];
    struct rng rng;
};

/* Returns the number of calls that activity has made by time_s. */
static uint64_t count_calls_until(const struct activity *activity, double time_s) {
    double end_s = activity->end_s > 0 ? fmin(time_s, activity->end_s) : time_s;
    return end_s > activity->start_s
               ? (uint64_t)ceil((end_s - activity->start_s) * activity->calls_per_s - 1e-6)
               : 0;
}

static void run_activity(struct scenario_runner *runner, uint64_t index, double from_s, double to_s) {
    const struct activity *activity = &runner->scenario->activities[index];
    struct process_allocations *allocations = runner->allocations[activity->process];
    uint64_t *resident = &runner->resident[activity->process];
    uint64_t first_with_stack = index;
    while (first_with_stack &&
           strcmp(runner->scenario->activities[first_with_stack - 1].stack, activity->stack) == 0)
        first_with_stack--;
    for (uint64_t call = count_calls_until(activity, from_s); call < count_calls_until(activity, to_s);
         call++) {
        bool replaces = activity->replaces && to_s <= activity->lifetime_s;
        *resident += replaces ? 0 : activity->size;
        runner->unmatched_frees[activity->process] += replaces;
        if (rng_next_exponential(&runner->rng, (double)runner->scenario->sample_bytes) <=
            (double)activity->size)
            (void)allocations_add(
                allocations, &(struct allocation){.address = index << 32 | (call + 1) << 4,
                                                  .size = activity->size,
                                                  .time_ns = (uint64_t)((from_s + TICK_S / 2) * NS_PER_S),
                                                  .tid = activity->tid ? activity->tid : 1,
                                                  .locations = &first_with_stack,
                                                  .location_count = 1});
    }
    for (uint64_t call = count_calls_until(activity, from_s - activity->lifetime_s);
         activity->lifetime_s > 0 && call < count_calls_until(activity, to_s - activity->lifetime_s);
         call++) {
        allocations_release_block(allocations, index << 32 | (call + 1) << 4);
        *resident -= activity->size;
    }
}

static struct snapshot *take_snapshot(struct scenario_runner *runner, double time_s) {
    static const char *allocators[] = {"glibc"};
    const struct scenario *scenario = runner->scenario;
    struct snapshot *snapshot = tracker_take_snapshot(runner->tracker, (uint64_t)(time_s * NS_PER_S));
    snapshot->interval_s = 5;
    for (size_t p = 0; p < snapshot->process_count; p++) {
        struct process *process = &snapshot->processes[p];
        process->comm = "server";
        process->mode = scenario->sample_bytes ? MODE_SAMPLED : MODE_EXACT;
        process->allocators = allocators;
        process->allocator_count = COUNT_OF(allocators);
        process->rss_bytes = process->anonymous_bytes =
            MAX_OF(scenario->anonymous_bytes, MIB) + runner->resident[p];
        process->peak_rss_bytes = MAX_OF(scenario->peak_bytes, process->rss_bytes);
        process->unmatched_frees = scenario->sample_bytes ? 0 : runner->unmatched_frees[p];
        for (struct site *site = process->sites; site < process->sites + process->site_count; site++)
            builder_set_stack(snapshot->arena, site, scenario->activities[site->stack.locations[0]].stack);
    }
    return snapshot;
}

struct snapshot *scenario_run(struct scenario *scenario) {
    scoped(tracker_free) struct tracker *tracker =
        tracker_new(&(struct tracker_options){.generation_ns = (uint64_t)(GROWTH_GENERATION_S * NS_PER_S)});
    scoped(growth_free) struct growth *growth = growth_new();
    if (scenario->classifier_bytes)
        growth_limit_memory(growth, scenario->classifier_bytes);
    struct scenario_runner runner = {.scenario = scenario, .tracker = tracker, .rng = {1}};
    for (size_t i = 0; i < scenario->count; i++)
        for (unsigned p = 0; p <= scenario->activities[i].process; p++)
            if (!runner.allocations[p])
                runner.allocations[p] =
                    tracker_open_process(tracker, 100 + (int32_t)p, scenario->sample_bytes, 0);

    struct snapshot *snapshot = nullptr;
    double due_s = GROWTH_GENERATION_S;
    long ticks = lround(scenario->seconds / TICK_S);
    for (long tick = 1; tick <= ticks; tick++) {
        double now_s = (double)tick * TICK_S;
        for (size_t i = 0; i < scenario->count; i++)
            run_activity(&runner, i, (double)(tick - 1) * TICK_S, now_s);
        if (now_s < due_s - TICK_S / 2 && tick < ticks)
            continue;
        snapshot_unref(snapshot);
        snapshot = take_snapshot(&runner, now_s + TICK_S / 10);
        snapshot->final = tick == ticks && scenario->final;
        growth_classify(growth, snapshot);
        findings_add(snapshot);
        if (scenario->first_detected_s <= 0 && findings_count_leaking(snapshot))
            scenario->first_detected_s = now_s;
        due_s = now_s + growth_get_sample_delay_s(snapshot);
    }
    return snapshot;
}
