#include "watch/policy.h"

#include <math.h>

#include "base/idmap.h"
#include "watch/growth_spike.h"
#include "watch/urgency.h"

struct polled_process {
    struct trace_candidate current;
    struct reading last;
    uint64_t machine_shared_bytes, added_shared_bytes;
    struct trend trend;
    struct growth_spike spike;
    uint64_t first_seen_ns, seen_ns, fast_poll_end_ns;
    bool restarted;                   /* after an OOM kill, and not yet traced */
    pid_t trace_id;                   /* the first PID of the trace that includes this process, or 0 */
    unsigned trace_count, miss_count; /* miss_count: consecutive traces without a finding */
    uint64_t cooldown_start_ns;       /* 0 if no cooldown applies */
};

struct policy {
    struct policy_callbacks callbacks;
    struct idmap by_pid;
    urgency_list urgencies;
    uint64_t growing_count, restarted_count, trace_count;
    uint64_t polled_ns, fast_poll_end_ns;
    uint64_t oom_kills, unmatched_kills, killed_ns, alert_until_ns;
};

struct policy *policy_new(const struct policy_callbacks *callbacks) {
    struct policy *policy = mem_new(struct policy);
    policy->callbacks = *callbacks;
    return policy;
}

void policy_free(struct policy *policy) {
    if (!policy)
        return;
    struct polled_process *entry;
    idmap_foreach (&policy->by_pid, entry)
        free(entry);
    idmap_clear(&policy->by_pid);
    free(policy->urgencies.items);
    free(policy);
}

static struct polled_process *find_process(const struct policy *policy, struct identity identity) {
    struct polled_process *entry = idmap_get(&policy->by_pid, (uint64_t)identity.pid);
    return entry && identity_is_equal(entry->current.identity, identity) ? entry : nullptr;
}

/* All memory of a new process counts as growth since the last full poll. */
static struct polled_process *find_or_add_process(struct policy *policy, const struct policy_rules *rules,
                                                  uint64_t now_ns, const struct reading *reading) {
    struct polled_process *entry = find_process(policy, reading->identity);
    if (entry)
        return entry;
    free(idmap_remove(&policy->by_pid, (uint64_t)reading->identity.pid));
    entry = mem_new(struct polled_process);
    *entry = (struct polled_process){.current.identity = reading->identity,
                                     .last = *reading,
                                     .spike.base_ns = policy->polled_ns,
                                     .first_seen_ns = now_ns,
                                     .fast_poll_end_ns =
                                         now_ns < policy->alert_until_ns ? now_ns + rules->poll_ns : 0};
    idmap_put(&policy->by_pid, (uint64_t)reading->identity.pid, entry);
    return entry;
}

/* Counts shared memory only if the host's total grew too: a new database session maps existing pages. */
static void update_shared_bytes(struct polled_process *entry, const struct reading *reading,
                                uint64_t machine_bytes) {
    uint64_t process_delta = reading->shared_bytes - MIN_OF(reading->shared_bytes, entry->last.shared_bytes);
    uint64_t host_delta = machine_bytes - MIN_OF(machine_bytes, entry->machine_shared_bytes);
    uint64_t released = entry->last.shared_bytes + process_delta - reading->shared_bytes;
    entry->added_shared_bytes +=
        MIN_OF(process_delta, host_delta) - MIN_OF(released, entry->added_shared_bytes);
    entry->machine_shared_bytes = machine_bytes;
}

static void identify_workload(struct policy *policy, struct polled_process *entry, uint64_t now_ns) {
    pid_t pid = entry->current.identity.pid;
    entry->current.workload = policy->callbacks.get_workload(pid);
    struct urgency urgency = urgency_get_entry(&policy->urgencies, entry->current.workload);
    entry->restarted = urgency.killed_ns && entry->first_seen_ns >= urgency.killed_ns &&
                       now_ns >= urgency.cooldown_end_ns &&
                       policy->callbacks.can_trace(policy->callbacks.context, pid);
}

static void apply_reading(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                          const struct poll *poll, const struct reading *reading) {
    struct polled_process *entry = find_or_add_process(policy, rules, now_ns, reading);
    pid_t pid = reading->identity.pid;
    update_shared_bytes(entry, reading, poll->machine.shared_bytes);
    uint64_t bytes = reading->bytes + entry->added_shared_bytes;
    if (poll->full)
        trend_add_reading(&entry->trend, now_ns, bytes, rules->window_ns);
    if (spike_add_reading(&entry->spike, rules, now_ns, bytes, poll->full))
        spike_update_urgency(&entry->spike, rules, now_ns, policy->callbacks.get_available_bytes(pid));

    bool urgent = now_ns < entry->spike.urgent_until_ns;
    double rate = urgent ? entry->spike.bytes_per_s : trend_get_growth_rate(&entry->trend, rules->min_growth);
    bool growing = rate > 0 && reading->bytes + reading->shared_bytes >= rules->min_memory &&
                   policy->callbacks.can_trace(policy->callbacks.context, pid);
    entry->current =
        (struct trace_candidate){reading->identity, bytes, growing ? rate : 0,
                                 growing && urgent ? entry->spike.seconds_left : INFINITY,
                                 reading->name == entry->last.name ? entry->current.workload : 0};
    entry->last = *reading;
    entry->seen_ns = now_ns;
    entry->fast_poll_end_ns = MAX_OF(entry->fast_poll_end_ns, entry->spike.fast_poll_end_ns);
    policy->fast_poll_end_ns = MAX_OF(policy->fast_poll_end_ns, entry->fast_poll_end_ns);
}

/* Heuristic: the kernel counts OOM kills, but identifies the victims only in its log. */
static bool is_likelier_victim(const struct polled_process *a, const struct polled_process *b,
                               uint64_t now_ns) {
    bool a_spiked = now_ns < a->spike.fast_poll_end_ns;
    return a_spiked != (now_ns < b->spike.fast_poll_end_ns) ? a_spiked : a->current.bytes > b->current.bytes;
}

static bool is_possible_victim(const struct polled_process *entry, const struct policy_rules *rules,
                               uint64_t now_ns) {
    return entry->current.bytes >= rules->min_memory || now_ns < entry->spike.fast_poll_end_ns;
}

static void remove_exited(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                          bool full) {
    ARRAY(struct polled_process *) ended = {0};
    const struct polled_process *victim = nullptr;
    struct polled_process *entry;
    idmap_foreach (&policy->by_pid, entry) {
        if (entry->seen_ns == now_ns || (!full && now_ns >= entry->fast_poll_end_ns))
            continue;
        array_push(&ended, entry);
        if (policy->unmatched_kills && policy->killed_ns >= entry->seen_ns &&
            is_possible_victim(entry, rules, now_ns) &&
            (!victim || is_likelier_victim(entry, victim, now_ns)))
            victim = entry;
    }
    if (victim) {
        policy->unmatched_kills--;
        urgency_record_kill(&policy->urgencies, rules, now_ns, victim->current.workload,
                            victim->spike.bytes_per_s);
    }
    for (size_t i = 0; i < ended.count; i++)
        free(idmap_remove(&policy->by_pid, (uint64_t)ended.items[i]->current.identity.pid));
    free(ended.items);
}

void policy_process_poll(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                         const struct poll *poll) {
    if (policy->polled_ns && poll->machine.oom_kills > policy->oom_kills) {
        policy->unmatched_kills = poll->machine.oom_kills - policy->oom_kills;
        policy->killed_ns = now_ns;
        /* Kubernetes waits up to five minutes before a restart. */
        policy->alert_until_ns = now_ns + 2 * rules->window_ns;
    }
    policy->oom_kills = poll->machine.oom_kills;
    urgency_remove_expired(&policy->urgencies, now_ns);
    for (size_t i = 0; i < poll->readings.count; i++)
        apply_reading(policy, rules, now_ns, poll, &poll->readings.items[i]);
    remove_exited(policy, rules, now_ns, poll->full);
    if (poll->full)
        policy->polled_ns = now_ns;

    policy->growing_count = policy->restarted_count = 0;
    struct polled_process *entry;
    idmap_foreach (&policy->by_pid, entry) {
        bool growing = entry->current.bytes_per_s > 0;
        if (!entry->current.workload &&
            (growing || now_ns < entry->fast_poll_end_ns || is_possible_victim(entry, rules, now_ns)))
            identify_workload(policy, entry, now_ns);
        policy->growing_count += growing;
        policy->restarted_count += entry->restarted;
    }
}

bool policy_should_fast_poll(const struct policy *policy, pid_t pid, uint64_t now_ns) {
    const struct polled_process *entry = idmap_get(&policy->by_pid, (uint64_t)pid);
    return now_ns < (entry ? entry->fast_poll_end_ns : policy->alert_until_ns);
}

bool policy_has_fast_poll(const struct policy *policy, uint64_t now_ns) {
    return now_ns < MAX_OF(policy->fast_poll_end_ns, policy->alert_until_ns);
}

struct policy_counts policy_get_counts(const struct policy *policy) {
    return (struct policy_counts){policy->by_pid.count, policy->growing_count};
}

bool policy_get_candidate(const struct policy *policy, struct identity identity,
                          struct trace_candidate *candidate) {
    const struct polled_process *entry = find_process(policy, identity);
    if (entry)
        *candidate = entry->current;
    return entry != nullptr;
}

/* Urgent traces ignore the process's cooldown; only the workload's urgent-trace cooldown applies. */
static bool is_urgent(const struct policy *policy, const struct polled_process *entry, uint64_t now_ns) {
    return (entry->restarted || isfinite(entry->current.seconds_left)) &&
           now_ns >= urgency_get_entry(&policy->urgencies, entry->current.workload).cooldown_end_ns;
}

static bool is_due(const struct policy *policy, const struct polled_process *entry,
                   const struct policy_rules *rules, uint64_t now_ns) {
    if (entry->trace_id)
        return false;
    unsigned doublings = entry->miss_count ? MIN_OF(entry->miss_count - 1, POLICY_MAX_DOUBLINGS) : 0;
    bool cooldown_elapsed =
        !entry->cooldown_start_ns || now_ns - entry->cooldown_start_ns >= rules->cooldown_ns << doublings;
    return is_urgent(policy, entry, now_ns) || (entry->current.bytes_per_s > 0 && cooldown_elapsed &&
                                                trend_get_growth_rate(&entry->trend, rules->min_growth) > 0);
}

/* Trace count precedes growth rate, so that a few known fast leaks cannot starve slower ones. */
static bool has_higher_priority(const struct policy *policy, const struct polled_process *a,
                                const struct polled_process *b, uint64_t now_ns) {
    bool urgent = is_urgent(policy, a, now_ns);
    if (urgent != is_urgent(policy, b, now_ns))
        return urgent;
    return a->trace_count != b->trace_count && !urgent ? a->trace_count < b->trace_count
                                                       : a->current.bytes_per_s > b->current.bytes_per_s;
}

/* If worker is not nullptr, considers only processes with the same workload and parent. */
static struct polled_process *find_next_due(const struct policy *policy, const struct policy_rules *rules,
                                            uint64_t now_ns, const struct polled_process *worker) {
    if (policy->growing_count == 0 && policy->restarted_count == 0)
        return nullptr;
    struct polled_process *best = nullptr;
    struct polled_process *entry;
    idmap_foreach (&policy->by_pid, entry)
        if ((!worker || (entry->current.workload == worker->current.workload &&
                         entry->last.parent == worker->last.parent)) &&
            is_due(policy, entry, rules, now_ns) &&
            (!best || has_higher_priority(policy, entry, best, now_ns)))
            best = entry;
    return best;
}

bool policy_begin_trace(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                        struct candidate_group *candidates) {
    struct polled_process *first =
        policy->trace_count < rules->max_traces ? find_next_due(policy, rules, now_ns, nullptr) : nullptr;
    if (!first)
        return false;
    policy->trace_count++;
    *candidates = (struct candidate_group){.trace_id = first->current.identity.pid,
                                           .reason = !is_urgent(policy, first, now_ns) ? REASON_GROWTH
                                                     : first->restarted                ? REASON_RESTART
                                                                                       : REASON_LIMIT};
    /* Traces at most POLICY_MAX_WORKERS workers of a pool; the others become due after the cooldown. */
    for (struct polled_process *worker = first; worker;
         worker = find_next_due(policy, rules, now_ns, first)) {
        worker->trace_id = candidates->trace_id;
        worker->restarted = false;
        if (candidates->count == POLICY_MAX_WORKERS)
            continue;
        worker->trace_count++;
        struct trace_candidate *candidate = &candidates->items[candidates->count++];
        *candidate = worker->current;
        if (candidates->reason == REASON_RESTART)
            candidate->bytes_per_s = urgency_get_entry(&policy->urgencies, candidate->workload).bytes_per_s;
    }
    return true;
}

bool policy_should_preempt(const struct policy *policy, const struct policy_rules *rules, uint64_t now_ns) {
    const struct polled_process *next =
        policy->trace_count >= rules->max_traces ? find_next_due(policy, rules, now_ns, nullptr) : nullptr;
    return next && is_urgent(policy, next, now_ns);
}

void policy_end_trace(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                      const struct candidate_group *candidates, enum trace_result result) {
    policy->trace_count--;
    bool urgent = candidates->reason != REASON_GROWTH;
    if (urgent)
        urgency_record_trace(&policy->urgencies, rules, now_ns, candidates->items[0].workload,
                             result == TRACE_FOUND);
    struct polled_process *entry;
    idmap_foreach (&policy->by_pid, entry) {
        if (entry->trace_id != candidates->trace_id)
            continue;
        entry->trace_id = 0;
        /* No cooldown here: fast growth at start-up must not delay tracing of a later slow leak. */
        if (result == TRACE_PREEMPTED || (urgent && result == TRACE_NO_FINDING))
            continue;
        entry->cooldown_start_ns = now_ns;
        entry->miss_count = result == TRACE_FOUND ? 0 : entry->miss_count + 1;
    }
}

uint64_t policy_get_sample_bytes(double bytes_per_s, uint64_t trace_ns, uint64_t max_bytes) {
    const double target_samples = 500;
    const uint64_t min_bytes = KIB;
    double period = bytes_per_s * ns_to_s(trace_ns) / target_samples;
    uint64_t bytes = max_bytes;
    while ((double)bytes > period && bytes / 2 >= min_bytes)
        bytes /= 2;
    return bytes;
}
