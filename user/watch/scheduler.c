#include "watch/scheduler.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "store/archive.h"
#include "watch/continuous_trace.h"
#include "watch/findings.h"
#include "watch/job.h"

constexpr int ALWAYS_RETRY_S = 60;
constexpr int WARNING_POLLS = 3; /* a leak is reported early within this many polls of the memory limit */

struct running_trace {
    struct job *job;
    bool always;
    struct candidate_group candidates; /* empty if always is set */
    char comm[COMM_SIZE];
    char *recording;
    struct snapshot *latest;
    bool stopped, preempted, warned;
    uint64_t growing_ns;   /* when one of its processes last grew */
    struct idmap reported; /* if always is set: keys of the reported leaks and exits */
};

struct scheduler {
    struct config *config;
    struct journal journal;
    int wake_fd;
    struct policy *policy;
    struct poll full_poll, fast_poll;
    uint64_t oom_kills;
    ARRAY(struct running_trace) running;
    struct findings *findings;
    struct service_metrics totals;
    uint64_t always_due_ns;
    bool stopping;
};

static bool can_trace(void *context, pid_t pid) {
    const struct config *config = ((const struct scheduler *)context)->config;
    return (matcher_is_empty(config->include) || matcher_match_pid(config->include, pid)) &&
           !matcher_may_match_pid(config->exclude, pid) && !matcher_match_pid(config->always, pid);
}

static uint64_t get_available_bytes(pid_t pid) {
    uint64_t available_bytes = UINT64_MAX;
    (void)cgroup_get_available_memory(pid, &available_bytes);
    return available_bytes;
}

struct scheduler *scheduler_new(struct config *config, FILE *reports, int wake_fd) {
    struct scheduler *scheduler = mem_new(struct scheduler);
    scheduler->journal =
        (struct journal){.file = reports, .prefix_priority = journal_is_connected(fileno(reports))};
    scheduler->wake_fd = wake_fd;
    scheduler->policy = policy_new(
        &(struct policy_callbacks){can_trace, get_available_bytes, poller_get_workload, scheduler});
    scheduler->findings = findings_new(&scheduler->journal, scheduler->policy);
    scheduler_configure(scheduler, config);
    return scheduler;
}

static void release_running(struct running_trace *running) {
    job_free(running->job);
    snapshot_unref(running->latest);
    idmap_clear(&running->reported);
    free(running->recording);
}

void scheduler_free(struct scheduler *scheduler) {
    if (!scheduler)
        return;
    for (size_t i = 0; i < scheduler->running.count; i++)
        release_running(&scheduler->running.items[i]);
    free(scheduler->running.items);
    findings_free(scheduler->findings);
    free(scheduler->full_poll.readings.items);
    free(scheduler->fast_poll.readings.items);
    policy_free(scheduler->policy);
    config_unref(scheduler->config);
    free(scheduler);
}

/* Deletes old recordings, reserving space for the active ones to reach their size limit. */
static void prune_recordings(const struct scheduler *scheduler) {
    const struct config *config = scheduler->config;
    if (!config->state_limit)
        return;
    auto_free const char **in_use = mem_alloc(scheduler->running.count + 1, sizeof(*in_use));
    size_t count = 0;
    for (size_t i = 0; i < scheduler->running.count; i++)
        if (scheduler->running.items[i].recording)
            in_use[count++] = scheduler->running.items[i].recording;
    uint64_t reserved = MIN_OF(count * job_get_recording_limit(config), config->state_limit);
    archive_prune(config->state_directory, config->state_limit - reserved, in_use, count);
}

static void stop_trace(struct running_trace *running) {
    running->stopped = true;
    job_request_stop(running->job);
}

static bool is_running(const struct trace_candidate *candidate) {
    struct process_status status;
    return process_read_status(candidate->identity.pid, &status) == 0 &&
           status.start_ticks == candidate->identity.start_ticks;
}

/* Stops the traces of processes that a config, comm or cgroup change has excluded. */
static void stop_excluded(struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->running.count; i++) {
        struct running_trace *running = &scheduler->running.items[i];
        for (size_t j = 0; j < running->candidates.count; j++)
            if (is_running(&running->candidates.items[j]) &&
                !can_trace(scheduler, running->candidates.items[j].identity.pid))
                stop_trace(running);
    }
}

void scheduler_configure(struct scheduler *scheduler, struct config *config) {
    scoped(config_unref) struct config *before = scheduler->config;
    scheduler->config = config_ref(config);
    scheduler->journal.format = config->format;
    scheduler->journal.top = config->top;
    scheduler->always_due_ns = 0;
    for (size_t i = 0; i < scheduler->running.count; i++)
        if (scheduler->running.items[i].always && !config_has_same_trace_settings(before, config))
            stop_trace(&scheduler->running.items[i]);
    if ((matcher_needs_pods(config->include) || matcher_needs_pods(config->exclude)) &&
        access(POD_LOG_LINKS, R_OK) != 0)
        log_warning("no pod will be traced, because the config filters by pod and " POD_LOG_LINKS
                    " cannot be read: %m");
    stop_excluded(scheduler);
    prune_recordings(scheduler);
}

void scheduler_stop(struct scheduler *scheduler) {
    scheduler->stopping = true;
    findings_close(scheduler->findings);
    for (size_t i = 0; i < scheduler->running.count; i++)
        stop_trace(&scheduler->running.items[i]);
}

static void count_failure(struct scheduler *scheduler, const struct running_trace *running,
                          const char *reason) {
    scheduler->totals.failed_traces++;
    if (running->always)
        log_warning("cannot trace %s: %s", matcher_describe(scheduler->config->always), reason);
    else
        log_warning("cannot trace %s (%d): %s", running->comm, running->candidates.items[0].identity.pid,
                    reason);
}

static bool start_trace(struct scheduler *scheduler, struct running_trace running) {
    struct error error;
    auto_free char *name = running.always
                               ? mem_strdup("always")
                               : mem_printf("%s-%d", running.comm, running.candidates.items[0].identity.pid);
    if (scheduler->config->state_limit &&
        archive_new_path(scheduler->config->state_directory, name, &running.recording, &error) < 0)
        log_warning("this trace is not recorded: %s", error.message);
    struct job_options options = {scheduler->config, running.always ? nullptr : &running.candidates,
                                  running.recording, scheduler->wake_fd};
    scheduler->totals.traces++;
    if (job_start(&options, &running.job, &error) < 0) {
        count_failure(scheduler, &running, error.message);
        free(running.recording);
        return false;
    }
    array_push(&scheduler->running, running);
    prune_recordings(scheduler);
    return true;
}

static void start_continuous(struct scheduler *scheduler, uint64_t now_ns) {
    for (size_t i = 0; i < scheduler->running.count; i++)
        if (scheduler->running.items[i].always)
            return;
    if (matcher_is_empty(scheduler->config->always) || now_ns < scheduler->always_due_ns)
        return;
    scheduler->always_due_ns = now_ns + ALWAYS_RETRY_S * NS_PER_S;
    (void)start_trace(scheduler, (struct running_trace){.always = true});
}

static void log_start(const struct scheduler *scheduler, const struct running_trace *running) {
    const struct trace_candidate *first = running->candidates.items;
    auto_free char *state =
        running->candidates.reason == REASON_RESTART ? mem_strdup("replaces a process that was OOM-killed")
        : running->candidates.reason == REASON_LIMIT
            ? mem_printf("uses %s and is %s from its limit", units_format_size((double)first->bytes).text,
                         units_format_time(first->seconds_left).text)
            : mem_printf("uses %s and keeps growing", units_format_size((double)first->bytes).text);
    auto_free char *others = running->candidates.count > 1 ? mem_printf(" and %zu more in its worker pool",
                                                                        running->candidates.count - 1)
                                                           : mem_strdup("");
    log_info("%s (%d) %s; tracing it%s for %s", running->comm, first->identity.pid, state, others,
             units_format_time(ns_to_s(scheduler->config->trace_ns)).text);
}

static bool start_bounded(struct scheduler *scheduler, const struct candidate_group *candidates,
                          uint64_t now_ns) {
    struct running_trace running = {.candidates = *candidates, .growing_ns = now_ns};
    running.candidates.count = 0;
    for (size_t i = 0; i < candidates->count; i++)
        if (is_running(&candidates->items[i]) && can_trace(scheduler, candidates->items[i].identity.pid))
            running.candidates.items[running.candidates.count++] = candidates->items[i];
    pid_t first = running.candidates.items->identity.pid;
    if (!running.candidates.count || process_read_thread_name(first, first, running.comm) < 0)
        return false;
    log_start(scheduler, &running);
    return start_trace(scheduler, running);
}

static bool has_stopped_growing(const struct scheduler *scheduler, const struct running_trace *running,
                                uint64_t now_ns) {
    return now_ns - running->growing_ns > WARNING_POLLS * scheduler->config->rules.poll_ns;
}

/* Stops the non-urgent trace with the lowest growth rate, unless a trace is already stopping. */
static void preempt_slowest_trace(struct scheduler *scheduler, uint64_t now_ns) {
    struct running_trace *slowest = nullptr;
    for (struct running_trace *running = scheduler->running.items;
         running < scheduler->running.items + scheduler->running.count; running++) {
        if (running->always)
            continue;
        if (running->stopped)
            return;
        struct trace_candidate current = {.seconds_left = INFINITY};
        (void)policy_get_candidate(scheduler->policy, running->candidates.items->identity, &current);
        if (isinf(current.seconds_left) &&
            (running->candidates.reason == REASON_GROWTH ||
             has_stopped_growing(scheduler, running, now_ns)) &&
            (!slowest || running->candidates.items->bytes_per_s < slowest->candidates.items->bytes_per_s))
            slowest = running;
    }
    if (!slowest)
        return;
    slowest->preempted = true;
    stop_trace(slowest);
}

static void start_due_traces(struct scheduler *scheduler) {
    if (scheduler->stopping)
        return;
    const struct policy_rules *rules = &scheduler->config->rules;
    uint64_t now_ns = clock_now_ns();
    start_continuous(scheduler, now_ns);
    for (struct candidate_group candidates;
         policy_begin_trace(scheduler->policy, rules, now_ns, &candidates);)
        if (!start_bounded(scheduler, &candidates, now_ns))
            policy_end_trace(scheduler->policy, rules, now_ns, &candidates, TRACE_NO_FINDING);
    if (policy_should_preempt(scheduler->policy, rules, now_ns))
        preempt_slowest_trace(scheduler, now_ns);
}

/* Stops REASON_LIMIT traces whose processes stopped growing, as after fast growth at start-up. */
static void stop_false_positives(struct scheduler *scheduler, uint64_t now_ns) {
    for (size_t i = 0; i < scheduler->running.count; i++) {
        struct running_trace *running = &scheduler->running.items[i];
        for (size_t j = 0; j < running->candidates.count; j++) {
            struct trace_candidate current;
            if (policy_get_candidate(scheduler->policy, running->candidates.items[j].identity, &current) &&
                current.bytes_per_s > 0)
                running->growing_ns = now_ns;
        }
        if (running->candidates.reason == REASON_LIMIT && has_stopped_growing(scheduler, running, now_ns))
            job_request_stop(running->job);
    }
}

/* Returns nullptr if /proc cannot be listed. */
static struct poll *read_processes(struct scheduler *scheduler, bool full) {
    struct poll *poll = full ? &scheduler->full_poll : &scheduler->fast_poll;
    pid_list pids = {0};
    int status = process_list_all(&pids);
    size_t count = 0;
    uint64_t now_ns = clock_now_ns();
    for (size_t i = 0; i < pids.count; i++)
        if (full || policy_should_fast_poll(scheduler->policy, pids.items[i], now_ns))
            pids.items[count++] = pids.items[i];
    poller_read(pids.items, count, &poll->readings);
    free(pids.items);
    poll->full = full;
    if (status < 0)
        log_warning("cannot list /proc: %s", strerror(-status));
    return status == 0 ? poll : nullptr;
}

void scheduler_poll(struct scheduler *scheduler, bool full) {
    struct poll *poll = full || policy_has_fast_poll(scheduler->policy, clock_now_ns())
                            ? read_processes(scheduler, full)
                            : nullptr;
    struct machine_reading machine = poller_read_machine();
    /* After an OOM kill, poll all processes: any could be the victim, and it may restart soon. */
    if (!full && machine.oom_kills != scheduler->oom_kills)
        poll = read_processes(scheduler, true);
    if (!poll)
        return;
    uint64_t now_ns = clock_now_ns();
    poll->machine = machine;
    scheduler->oom_kills = machine.oom_kills;
    policy_process_poll(scheduler->policy, &scheduler->config->rules, now_ns, poll);
    findings_update_states(scheduler->findings, &scheduler->config->rules, now_ns);
    stop_false_positives(scheduler, now_ns);
    if (full)
        stop_excluded(scheduler);
    start_due_traces(scheduler);
}

static struct bounded_trace make_bounded_trace(const struct running_trace *running, const char *breakdown) {
    return (struct bounded_trace){&running->candidates, running->latest, running->recording, breakdown,
                                  running->stopped};
}

static void handle_report(struct scheduler *scheduler, struct running_trace *running,
                          struct snapshot *snapshot) {
    scoped(snapshot_unref) struct snapshot *before = running->latest;
    running->latest = snapshot;
    scheduler->totals.dropped_events += snapshot->dropped.events - (before ? before->dropped.events : 0);
    scheduler->totals.dropped_stacks += snapshot->dropped.stacks - (before ? before->dropped.stacks : 0);
    if (running->always) {
        outcome_list new_outcomes = {0};
        continuous_trace_collect_new(snapshot, running->recording, &running->reported, &new_outcomes);
        findings_log_outcomes(scheduler->findings, new_outcomes.items, new_outcomes.count);
        free(new_outcomes.items);
        return;
    }
    /* Stop the trace when one worker is OOM-killed, so that its report does not wait for the others. */
    for (size_t i = 0; i < snapshot->process_count; i++)
        if (outcome_classify_exit(&snapshot->processes[i]) == OUTCOME_OOM_KILLED)
            job_request_stop(running->job);
    struct bounded_trace trace = make_bounded_trace(running, nullptr);
    if (!running->warned && !snapshot->final)
        running->warned =
            findings_report_early(scheduler->findings, &trace,
                                  ns_to_s(WARNING_POLLS * scheduler->config->rules.poll_ns), clock_now_ns());
}

static void finish_trace(struct scheduler *scheduler, struct running_trace *running,
                         const struct job_update *end) {
    if (end->failure)
        count_failure(scheduler, running, end->failure);
    if (running->always)
        return;
    struct bounded_trace trace = make_bounded_trace(running, end->breakdown);
    bool found = !end->failure && trace.snapshot &&
                 findings_conclude_trace(scheduler->findings, &trace, clock_now_ns());
    policy_end_trace(scheduler->policy, &scheduler->config->rules, clock_now_ns(), &running->candidates,
                     found                ? TRACE_FOUND
                     : running->preempted ? TRACE_PREEMPTED
                                          : TRACE_NO_FINDING);
}

void scheduler_collect_updates(struct scheduler *scheduler) {
    size_t count = scheduler->running.count;
    for (size_t i = count; i-- > 0;) {
        struct running_trace *running = &scheduler->running.items[i];
        struct job_update update = job_take_update(running->job);
        if (update.snapshot)
            handle_report(scheduler, running, update.snapshot);
        if (!update.ended)
            continue;
        finish_trace(scheduler, running, &update);
        release_running(running);
        *running = scheduler->running.items[--scheduler->running.count];
    }
    if (scheduler->running.count == count)
        return;
    /* Return free memory to the system, to keep RSS low between traces. */
    mem_trim();
    prune_recordings(scheduler);
    start_due_traces(scheduler);
}

struct service_metrics scheduler_get_stats(const struct scheduler *scheduler) {
    struct service_metrics stats = scheduler->totals;
    stats.findings = findings_get_reported_count(scheduler->findings);
    stats.processes = policy_get_counts(scheduler->policy).processes;
    stats.growing = policy_get_counts(scheduler->policy).growing;
    for (size_t i = 0; i < scheduler->running.count; i++) {
        const struct running_trace *running = &scheduler->running.items[i];
        stats.tracing += running->candidates.count;
        for (size_t j = 0; running->always && running->latest && j < running->latest->process_count; j++)
            stats.tracing += running->latest->processes[j].state == STATE_RUNNING;
    }
    return stats;
}

void scheduler_write_status(struct scheduler *scheduler) {
    outcome_list outcomes = {0};
    findings_collect_active(scheduler->findings, &outcomes);
    for (size_t i = 0; i < scheduler->running.count; i++)
        if (scheduler->running.items[i].always && scheduler->running.items[i].latest)
            continuous_trace_collect_leaks(scheduler->running.items[i].latest, &outcomes);
    struct service_metrics stats = scheduler_get_stats(scheduler);
    journal_write_status(&scheduler->journal, &stats, outcomes.items, outcomes.count);
    free(outcomes.items);
}

static bool has_pid(const outcome_list *outcomes, pid_t pid) {
    for (size_t i = 0; i < outcomes->count; i++)
        if (outcomes->items[i].process->pid == pid)
            return true;
    return false;
}

void scheduler_publish_metrics(const struct scheduler *scheduler, struct server *server,
                               const struct service_metrics *stats) {
    merge_list parts = {0};
    outcome_list active = {0};
    findings_collect_active(scheduler->findings, &active);
    for (size_t i = 0; i < active.count; i++)
        array_push(&parts, (struct merge_input){active.items[i].snapshot, active.items[i].process});
    for (const struct running_trace *running = scheduler->running.items;
         running < scheduler->running.items + scheduler->running.count; running++) {
        if (running->latest && running->always)
            array_push(&parts, (struct merge_input){running->latest, nullptr});
        /* Prefer the active outcome: a new trace has no verdicts yet, and would clear a firing alert. */
        for (size_t i = 0; running->latest && !running->always && i < running->latest->process_count; i++)
            if (!has_pid(&active, running->latest->processes[i].pid))
                array_push(&parts, (struct merge_input){running->latest, &running->latest->processes[i]});
    }
    server_publish_service(server, stats, parts.items, parts.count);
    free(active.items);
    free(parts.items);
}

bool scheduler_is_idle(const struct scheduler *scheduler) {
    return scheduler->running.count == 0;
}

bool scheduler_is_stuck(const struct scheduler *scheduler) {
    for (size_t i = 0; i < scheduler->running.count; i++)
        if (job_is_stuck(scheduler->running.items[i].job, clock_now_ns()))
            return true;
    return false;
}
