#include "session/take_snapshot.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "session/context_private.h"
#include "session/process_events.h"
#include "session/target_stats.h"

/* A residency measurement that takes longer than this is not repeated for every report. */
constexpr uint64_t CHEAP_MEASUREMENT_NS = 20 * NS_PER_MS;

static void report_losses(const struct context *context, struct snapshot *snapshot) {
    struct loss_counts losses = event_source_get_losses(context->source);
    uint64_t overflow = losses.ring_full + losses.releases + losses.unmaps + losses.lifecycle;
    uint64_t hook_drops = snapshot->dropped.events;
    snapshot->dropped.events += overflow + losses.table_full + losses.no_state;
    snapshot->dropped.stacks = losses.truncated;
    struct warnings *warnings = &snapshot->warnings;
    if (overflow)
        warnings_add(warnings, snapshot->arena, WARNING(WARNING_EVENTS_DROPPED, overflow));
    if (hook_drops)
        warnings_add(warnings, snapshot->arena, WARNING(WARNING_HOOK_EVENTS_DROPPED, hook_drops));
    if (losses.truncated)
        warnings_add(warnings, snapshot->arena, WARNING(WARNING_STACKS_SHORTENED, losses.truncated));
    if (losses.table_full)
        warnings_add(warnings, snapshot->arena,
                     WARNING(WARNING_BLOCK_LIMIT, losses.table_full,
                             event_source_get_block_capacity(context->source)));
    uint64_t skipped = event_source_count_skipped_syscalls(context->source);
    if (skipped && (context_is_tracing(context, KIND_MMAP) || context_is_tracing(context, KIND_VM)))
        warnings_add(warnings, snapshot->arena, WARNING(WARNING_SYSCALLS_SKIPPED, skipped));
    if (losses.no_state)
        warnings_add(warnings, snapshot->arena, WARNING(WARNING_CALLS_MISSED, losses.no_state));
}

static void report_late_instrumentation(const struct context *context, struct snapshot *snapshot) {
    uint64_t count = context->late_target_count;
    uint64_t longest_ns = context->longest_untraced_ns;
    const struct target *target;
    idmap_foreach (&context->running, target) {
        if (!target->instance || target->excluded)
            continue;
        count += target->untraced_ns != 0;
        longest_ns = MAX_OF(longest_ns, target->untraced_ns);
    }
    if (count)
        warnings_add(&snapshot->warnings, snapshot->arena,
                     WARNING(WARNING_CALLS_UNSEEN, count, ns_to_s(longest_ns)));
}

static bool is_thp_always_enabled(void) {
    char setting[64] = "";
    auto_close int fd = open("/sys/kernel/mm/transparent_hugepage/enabled", O_RDONLY | O_CLOEXEC);
    return fd >= 0 && read(fd, setting, sizeof(setting) - 1) > 0 && strstr(setting, "[always]");
}

static void report_setup_warnings(const struct context *context, struct snapshot *snapshot) {
    const struct allocator_hint *hint = plan_cache_find_unused_hint(context->plans);
    if (hint)
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_ALLOCATOR_UNUSED, hint->path));
    if (context->options->targets.is_selected && !snapshot->process_count)
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_ONLY_UNMATCHED));
    bool faults = context_is_tracing(context, KIND_FAULTS);
    for (size_t i = 0; i < snapshot->process_count; i++) {
        struct process *process = &snapshot->processes[i];
        faults |= process->mode == MODE_FAULTS;
        if (context_is_tracing(context, KIND_HEAP) && process->state == STATE_RUNNING &&
            !process->allocator_count && process->mode != MODE_FAULTS &&
            !warnings_contain(&process->warnings, WARNING_NO_ALLOCATOR))
            warnings_add(&process->warnings, snapshot->arena,
                         WARNING(WARNING_NO_ALLOCATOR_YET, process->pid));
        if (context->options->scan && process->state != STATE_RUNNING && isnan(process->scan_pause_s) &&
            !warnings_contain(&process->warnings, WARNING_SCAN_FAILED))
            warnings_add(&process->warnings, snapshot->arena,
                         WARNING(process->state == STATE_EXITED ? WARNING_EXITED_BEFORE_SCAN
                                                                : WARNING_EXECED_BEFORE_SCAN,
                                 process->pid));
    }
    if (faults && is_thp_always_enabled())
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_HUGE_PAGES));
}

/* With a matcher or --all, omits processes that ended without any site. */
static void describe_processes(const struct context *context, struct snapshot *snapshot) {
    bool is_explicit = !context->options->targets.matches && !context->options->targets.all;
    size_t kept = 0;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        struct process *process = &snapshot->processes[i];
        const struct target *target = idmap_get(&context->listed, process->instance);
        if (target->excluded || (!is_explicit && process->state != STATE_RUNNING && process->site_count == 0))
            continue;
        target_describe(target, snapshot->arena, process);
        snapshot->processes[kept++] = *process;
    }
    snapshot->process_count = kept;
    snapshot->omitted.processes -= context->omitted_excluded;
}

static void measure_mappings(struct context *context, bool final) {
    uint64_t start_ns = clock_now_ns();
    if (!context_is_tracing(context, KIND_MMAP) || (!final && start_ns < context->next_measurement_ns))
        return;
    collector_measure_mappings(context->collector, 0);
    uint64_t cost_ns = clock_now_ns() - start_ns;
    context->next_measurement_ns = cost_ns > CHEAP_MEASUREMENT_NS ? start_ns + 20 * cost_ns : 0;
}

struct snapshot *take_snapshot(struct context *context, enum snapshot_purpose purpose) {
    bool final = purpose == FOR_FINAL_REPORT;
    struct target *target;
    struct process_status status;
    idmap_foreach (&context->running, target) {
        if (purpose == FOR_VERDICTS)
            (void)target_stats_read_memory(context, target, &status);
        else
            target_stats_update(context, target);
    }
    if (final) {
        event_source_stop(context->source);
        context->stopping = true;
    }
    if (purpose != FOR_VERDICTS)
        measure_mappings(context, final);
    process_event_list events;
    struct snapshot *snapshot = collector_take_snapshot(context->collector, purpose != FOR_VERDICTS, &events);
    process_events_handle(context, events);
    describe_processes(context, snapshot);
    snapshot->interval_s = ns_to_s(context->options->interval_ns);
    if (purpose == FOR_VERDICTS)
        return snapshot;
    idmap_foreach (&context->running, target) {
        context->is_incomplete |=
            final && target->instance && !target->excluded && !target_is_fully_traced(target);
        if (!target->exiting && !target->execing)
            target_set_scan_result(target, NAN, (struct warning){0});
    }

    snapshot->time_ms = (int64_t)(clock_realtime_ns() / NS_PER_MS);
    snapshot->final = final;
    report_losses(context, snapshot);
    report_late_instrumentation(context, snapshot);
    report_setup_warnings(context, snapshot);
    return snapshot;
}

bool snapshot_is_complete(const struct context *context, const struct snapshot *final) {
    bool complete = !context->is_incomplete && final->process_count && !final->dropped.events &&
                    !warnings_contain(&final->warnings, WARNING_MEMORY_LIMIT);
    for (size_t i = 0; i < final->process_count; i++)
        complete &= !warnings_contain(&final->processes[i].warnings, WARNING_MEMORY_LIMIT);
    return complete;
}
