#include "watch/findings.h"

#include <string.h>

/*
 * A growing finding does not prove a leak, because a cache that filled during the trace also has one. A pause
 * in growth at the end does not rule one out, because leaks can be bursty. Such an entry stays pending for
 * one more growth window.
 */
enum entry_state {
    ENTRY_PENDING,
    ENTRY_CONFIRMED, /* not yet logged */
    ENTRY_WARNED,    /* logged while its trace is still running */
    ENTRY_ACTIVE
};

struct entry {
    struct outcome outcome;
    struct identity identity;
    char *recording;
    bool shares_recording;
    enum entry_state state;
    uint64_t since_ns;       /* when the entry became pending, or when the process last grew */
    uint64_t end_bytes;      /* at the end of the trace */
    uint64_t late_min_bytes; /* minimum in the second half of the pending period */
};

struct findings {
    const struct journal *journal;
    const struct policy *policy;
    ARRAY(struct entry) entries; /* oldest first */
    uint64_t reported_count;
};

struct findings *findings_new(const struct journal *journal, const struct policy *policy) {
    struct findings *findings = mem_new(struct findings);
    findings->journal = journal;
    findings->policy = policy;
    return findings;
}

static void remove_entry(struct findings *findings, size_t index) {
    struct entry *entry = &findings->entries.items[index];
    snapshot_unref(entry->outcome.snapshot);
    free(entry->recording);
    memmove(entry, entry + 1, (--findings->entries.count - index) * sizeof(*entry));
}

void findings_free(struct findings *findings) {
    if (!findings)
        return;
    while (findings->entries.count)
        remove_entry(findings, 0);
    free(findings->entries.items);
    free(findings);
}

void findings_log_outcomes(struct findings *findings, struct outcome *outcomes, size_t count) {
    for (size_t first = 0, group_size = 0; first < count; first += group_size) {
        group_size = outcome_group_equivalent(&outcomes[first], count - first);
        if (outcomes[first].recording && access(outcomes[first].recording, F_OK) != 0)
            outcomes[first].recording = nullptr;
        findings->reported_count += outcome_get_cause(&outcomes[first]) != 0;
        journal_write_outcomes(findings->journal, &outcomes[first], group_size);
    }
}

uint64_t findings_get_reported_count(const struct findings *findings) {
    return findings->reported_count;
}

static bool is_active(const struct entry *entry) {
    return entry->state >= ENTRY_WARNED;
}

/* Whether outcome is of a running process and duplicates an active entry, as for another worker. */
static bool is_known(const struct findings *findings, const struct outcome *outcome) {
    for (size_t i = 0; i < findings->entries.count; i++)
        if (is_active(&findings->entries.items[i]) &&
            outcome_is_equivalent(&findings->entries.items[i].outcome, outcome))
            return outcome->process->state == STATE_RUNNING;
    return false;
}

static void log_confirmed(struct findings *findings, enum entry_state next_state) {
    outcome_list confirmed = {0};
    for (size_t i = 0; i < findings->entries.count; i++)
        if (findings->entries.items[i].state == ENTRY_CONFIRMED &&
            !is_known(findings, &findings->entries.items[i].outcome))
            array_push(&confirmed, findings->entries.items[i].outcome);
    findings_log_outcomes(findings, confirmed.items, confirmed.count);
    free(confirmed.items);
    for (size_t i = 0; i < findings->entries.count; i++)
        if (findings->entries.items[i].state == ENTRY_CONFIRMED)
            findings->entries.items[i].state = next_state;
}

/* Deletes the recording of a process that stopped growing, so that it does not evict useful ones. */
static void log_without_cause(struct findings *findings, struct outcome outcome, bool shares_recording) {
    if (outcome.kind == OUTCOME_STABILIZED && outcome.recording && !shares_recording)
        (void)unlink(outcome.recording);
    findings_log_outcomes(findings, &outcome, 1);
}

static void resolve_entry(struct findings *findings, size_t index, enum outcome_kind kind) {
    struct entry *entry = &findings->entries.items[index];
    entry->outcome.kind = kind;
    if (!is_active(entry))
        log_without_cause(findings, entry->outcome, entry->shares_recording);
    remove_entry(findings, index);
}

/* Removes the previous entry for identity. Returns true if it was in state ENTRY_WARNED. */
static bool resolve_previous_entry(struct findings *findings, struct identity identity) {
    for (size_t i = 0; i < findings->entries.count; i++) {
        if (!identity_is_equal(findings->entries.items[i].identity, identity))
            continue;
        bool warned = findings->entries.items[i].state == ENTRY_WARNED;
        resolve_entry(findings, i, OUTCOME_INTERRUPTED);
        return warned;
    }
    return false;
}

static void add_entry(struct findings *findings, struct entry entry) {
    if (findings->entries.count == METRICS_MAX_PROCESSES)
        resolve_entry(findings, 0, OUTCOME_INTERRUPTED);
    entry.outcome.recording = entry.recording =
        entry.outcome.recording ? mem_strdup(entry.outcome.recording) : nullptr;
    entry.outcome.breakdown = nullptr;
    (void)snapshot_ref(entry.outcome.snapshot);
    array_push(&findings->entries, entry);
}

/* Returns false if the snapshot lacks the process. Sets current to the policy's latest reading. */
static bool classify_candidate(const struct findings *findings, const struct bounded_trace *trace,
                               size_t index, uint64_t now_ns, struct entry *entry,
                               struct trace_candidate *current) {
    const struct trace_candidate *initial = &trace->candidates->items[index];
    const struct process *latest = nullptr;
    for (size_t i = 0; i < trace->snapshot->process_count; i++) {
        const struct process *process = &trace->snapshot->processes[i];
        if (process->pid == initial->identity.pid && (!latest || process->instance > latest->instance))
            latest = process;
    }
    if (!latest)
        return false;
    *current = *initial;
    (void)policy_get_candidate(findings->policy, initial->identity, current);
    bool paused = latest->state == STATE_RUNNING && current->bytes_per_s <= 0;
    *entry = (struct entry){
        .outcome = {.snapshot = trace->snapshot,
                    .process = latest,
                    .bytes_per_s = current->bytes_per_s > 0 ? current->bytes_per_s : initial->bytes_per_s,
                    .recording = trace->recording,
                    .breakdown = index ? nullptr : trace->breakdown},
        .identity = initial->identity,
        .shares_recording = trace->candidates->count > 1,
        .state = paused ? ENTRY_PENDING : ENTRY_CONFIRMED,
        .since_ns = now_ns,
        .end_bytes = current->bytes,
        .late_min_bytes = UINT64_MAX};
    entry->outcome.kind = outcome_classify(&entry->outcome, initial, current->bytes);
    if (latest->state == STATE_RUNNING && trace->interrupted)
        entry->outcome.kind = OUTCOME_INTERRUPTED;
    else if (paused && !outcome_get_cause(&entry->outcome))
        entry->outcome.kind = OUTCOME_STABILIZED;
    return true;
}

bool findings_report_early(struct findings *findings, const struct bounded_trace *trace, double threshold_s,
                           uint64_t now_ns) {
    bool warned = false;
    for (size_t i = 0; i < trace->candidates->count; i++) {
        struct entry entry;
        struct trace_candidate current;
        if (!classify_candidate(findings, trace, i, now_ns, &entry, &current) ||
            current.seconds_left > threshold_s || entry.outcome.process->state != STATE_RUNNING ||
            !outcome_get_cause(&entry.outcome))
            continue;
        (void)resolve_previous_entry(findings, entry.identity);
        add_entry(findings, entry);
        warned = true;
    }
    log_confirmed(findings, ENTRY_WARNED);
    return warned;
}

bool findings_conclude_trace(struct findings *findings, const struct bounded_trace *trace, uint64_t now_ns) {
    struct entry entries[POLICY_MAX_WORKERS];
    size_t count = 0;
    for (size_t i = 0; i < trace->candidates->count; i++) {
        struct entry *entry = &entries[count];
        if (!classify_candidate(findings, trace, i, now_ns, entry, &(struct trace_candidate){0}))
            continue;
        if (resolve_previous_entry(findings, entry->identity) && entry->state == ENTRY_CONFIRMED &&
            entry->outcome.process->state == STATE_RUNNING)
            entry->state = ENTRY_ACTIVE;
        count++;
    }
    bool found = false;
    for (struct entry *entry = entries; entry < entries + count; entry++) {
        bool has_cause = outcome_get_cause(&entry->outcome);
        found |= has_cause && entry->state != ENTRY_PENDING;
        if (has_cause)
            add_entry(findings, *entry);
        else
            log_without_cause(findings, entry->outcome, entry->shares_recording);
    }
    log_confirmed(findings, ENTRY_ACTIVE);
    return found;
}

/* Detects growth over the whole pending period that is too irregular for the trend test. */
static bool has_grown_while_pending(struct entry *entry, const struct policy_rules *rules, uint64_t bytes,
                                    uint64_t now_ns) {
    uint64_t waited_ns = now_ns - entry->since_ns;
    if (is_active(entry) || waited_ns < rules->window_ns / 2)
        return false;
    entry->late_min_bytes = MIN_OF(entry->late_min_bytes, bytes);
    uint64_t expected = (uint64_t)(entry->outcome.bytes_per_s * ns_to_s(rules->window_ns / 2));
    return waited_ns > rules->window_ns &&
           entry->late_min_bytes >= entry->end_bytes + MAX_OF(expected, rules->min_growth) / 2;
}

void findings_update_states(struct findings *findings, const struct policy_rules *rules, uint64_t now_ns) {
    for (size_t i = findings->entries.count; i-- > 0;) {
        struct entry *entry = &findings->entries.items[i];
        struct trace_candidate current = {0};
        /*
         * An OOM_KILLED entry stays active after its process exits, because the leak will recur on restart.
         */
        if (!policy_get_candidate(findings->policy, entry->identity, &current) &&
            entry->outcome.kind != OUTCOME_OOM_KILLED) {
            resolve_entry(findings, i, OUTCOME_INTERRUPTED);
        } else if (current.bytes_per_s > 0 || has_grown_while_pending(entry, rules, current.bytes, now_ns)) {
            entry->state = is_active(entry) ? entry->state : ENTRY_CONFIRMED;
            entry->since_ns = now_ns;
        } else if (now_ns - entry->since_ns > (is_active(entry) ? rules->cooldown_ns : rules->window_ns)) {
            resolve_entry(findings, i, OUTCOME_STABILIZED);
        }
    }
    log_confirmed(findings, ENTRY_ACTIVE);
}

void findings_close(struct findings *findings) {
    while (findings->entries.count)
        resolve_entry(findings, 0, OUTCOME_INTERRUPTED);
}

void findings_collect_active(const struct findings *findings, outcome_list *outcomes) {
    for (size_t i = 0; i < findings->entries.count; i++)
        if (is_active(&findings->entries.items[i]) &&
            findings->entries.items[i].outcome.kind != OUTCOME_ENDED)
            array_push(outcomes, findings->entries.items[i].outcome);
}
