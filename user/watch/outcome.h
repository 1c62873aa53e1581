/* The result of a trace for one process. */
#pragma once

#include "model/snapshot.h"
#include "watch/policy.h"

enum outcome_kind {
    OUTCOME_LEAK,        /* the process and one of its findings are both growing */
    OUTCOME_FAULTS,      /* the process is growing; only page-fault stacks are available */
    OUTCOME_UNEXPLAINED, /* the process is growing; no finding explains it */
    OUTCOME_STABILIZED,
    OUTCOME_ENDED,
    OUTCOME_OOM_KILLED,
    OUTCOME_INTERRUPTED
};

struct outcome {
    enum outcome_kind kind;
    struct snapshot *snapshot;
    const struct process *process; /* in the snapshot */
    double bytes_per_s;            /* growth rate of the polled memory; NAN when unknown */
    const char *recording;         /* nullptr for none */
    const char *breakdown;         /* multi-line memory breakdown; nullptr for none */
};

typedef ARRAY(struct outcome) outcome_list;

/*
 * Whether the process's leaks grow by at least 10% of bytes_per_s. Excludes, for example, the few blocks that
 * pin a fragmented heap.
 */
bool is_growth_explained(const struct process *process, double bytes_per_s);
/* Classifies a bounded trace, assuming that growth continues. bytes is the memory usage at its end. */
enum outcome_kind outcome_classify(const struct outcome *outcome, const struct trace_candidate *before,
                                   uint64_t bytes);
/* For a process that is no longer running. */
enum outcome_kind outcome_classify_exit(const struct process *process);

static inline bool site_has_leaking_finding(const struct site *site) {
    return site->finding.verdict >= VERDICT_GROWING && !site->analysis.suppressed_by;
}

/* Returns the id of the first finding that explains the outcome, or 0. */
uint64_t outcome_get_cause(const struct outcome *outcome);
/* Whether a and b have the same kind, cause, comm and cgroup or pod, as workers of one pool do. */
bool outcome_is_equivalent(const struct outcome *a, const struct outcome *b);
/* Moves the outcomes equivalent to outcomes[0] to the front. Returns their count, including outcomes[0]. */
size_t outcome_group_equivalent(struct outcome *outcomes, size_t count);
