/* Trace outcomes: the active ones, and those pending until the process resumes growing. */
#pragma once

#include "watch/journal.h"

struct findings;

/* journal and policy must outlive the result. */
NEVER_NULL struct findings *findings_new(const struct journal *journal, const struct policy *policy);
void findings_free(struct findings *findings);

/* Writes outcomes to the journal, merging equivalent ones, and counts the entries that have a cause. */
void findings_log_outcomes(struct findings *findings, struct outcome *outcomes, size_t count);
uint64_t findings_get_reported_count(const struct findings *findings);

struct bounded_trace {
    const struct candidate_group *candidates; /* as of the start of the trace */
    struct snapshot *snapshot;
    const char *recording; /* nullptr for none; deleted if its only process stops growing */
    const char *breakdown; /* of the first process; nullptr for none */
    bool interrupted;
};

/*
 * Reports a leak before the trace ends if a process is within threshold_s of its memory limit. Returns true
 * if there was such a leak.
 */
bool findings_report_early(struct findings *findings, const struct bounded_trace *trace, double threshold_s,
                           uint64_t now_ns);
/* Classifies a finished trace. Returns true if it found a cause. */
bool findings_conclude_trace(struct findings *findings, const struct bounded_trace *trace, uint64_t now_ns);
/* Call after each poll: resolves pending entries and removes expired ones. */
void findings_update_states(struct findings *findings, const struct policy_rules *rules, uint64_t now_ns);
/* Reports pending entries as interrupted, and removes all entries. */
void findings_close(struct findings *findings);

/* Appends the active outcomes, which are valid until the next call that modifies findings. */
void findings_collect_active(const struct findings *findings, outcome_list *outcomes);
