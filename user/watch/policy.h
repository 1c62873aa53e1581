/* Decides which processes to trace, and when. It does no I/O and reads no clock. */
#pragma once

#include "base/cleanup.h"
#include "watch/poller.h"
#include "watch/rules.h"
#include "watch/trend.h"

constexpr int POLICY_MAX_DOUBLINGS = 4; /* of the cooldown, one per consecutive trace without a finding */
constexpr int POLICY_MAX_WORKERS = 8;   /* in one trace */

struct trace_candidate {
    struct identity identity;
    uint64_t bytes; /* includes the shared memory that the process added to the host's total */
    double bytes_per_s;
    double seconds_left; /* until the memory limit; INFINITY unless less than one growth window */
    uint64_t workload;
};

enum trace_reason {
    REASON_GROWTH,
    REASON_LIMIT,  /* about to reach its memory limit */
    REASON_RESTART /* its predecessor was OOM-killed */
};

/* The targets of one trace: a process, or several growing workers of one pool. */
struct candidate_group {
    pid_t trace_id; /* identifies the trace in the policy */
    enum trace_reason reason;
    struct trace_candidate items[POLICY_MAX_WORKERS];
    size_t count;
};

enum trace_result {
    TRACE_NO_FINDING,
    TRACE_FOUND,
    TRACE_PREEMPTED /* by a more urgent trace; starts no cooldown */
};

struct policy_counts {
    uint64_t processes, growing;
};

/* The callbacks may be slow: each is called rarely or for few processes. */
struct policy_callbacks {
    bool (*can_trace)(void *context, pid_t pid);
    uint64_t (*get_available_bytes)(pid_t pid); /* bytes left below the memory limit */
    uint64_t (*get_workload)(pid_t pid);
    void *context;
};

struct poll {
    bool full; /* all processes; otherwise only those selected by policy_should_fast_poll() */
    reading_list readings;
    struct machine_reading machine; /* taken after the readings */
};

struct policy;

NEVER_NULL struct policy *policy_new(const struct policy_callbacks *callbacks);
void policy_free(struct policy *policy);
DEFINE_SCOPED(struct policy *, policy_free)

/* Applies the readings, and removes processes that were due in this poll but are missing from it. */
void policy_process_poll(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                         const struct poll *poll);
/* Whether to poll pid at every tick. True for all new processes for a period after an OOM kill. */
bool policy_should_fast_poll(const struct policy *policy, pid_t pid, uint64_t now_ns);
bool policy_has_fast_poll(const struct policy *policy, uint64_t now_ns);
struct policy_counts policy_get_counts(const struct policy *policy);
/* Gets the latest reading; bytes_per_s is 0 unless it is growing. Returns false if the process exited. */
bool policy_get_candidate(const struct policy *policy, struct identity identity,
                          struct trace_candidate *candidate);

/*
 * Selects the next trace if fewer than max_traces are running: urgent first, then lowest trace count, then
 * highest growth rate.
 */
bool policy_begin_trace(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                        struct candidate_group *candidates);
/* Whether an urgent trace is due while max_traces are already running. */
bool policy_should_preempt(const struct policy *policy, const struct policy_rules *rules, uint64_t now_ns);
/* Call exactly once per successful policy_begin_trace(), even if the trace failed. */
void policy_end_trace(struct policy *policy, const struct policy_rules *rules, uint64_t now_ns,
                      const struct candidate_group *candidates, enum trace_result result);

/* Returns a sample interval, at most max_bytes, that yields enough samples for a verdict at bytes_per_s. */
uint64_t policy_get_sample_bytes(double bytes_per_s, uint64_t trace_ns, uint64_t max_bytes);
