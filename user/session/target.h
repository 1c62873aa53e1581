/* The record of a traced process, from its fork or exec until reports stop listing it. */
#pragma once

#include "backend/backend.h"

struct target_allocator {
    char *name;
    bool c_library;
};

/* A process's cumulative CPU time and tracing cost at time_ns. */
struct usage_sample {
    uint64_t time_ns, cpu_ns;
    struct cost cost;
};

/* The fraction of a core that a runnable process gets: below 1 on a busy host or under a CPU limit. */
struct contention {
    double share;
    uint64_t time_ns, ran_ns, waited_ns; /* the totals when share was computed */
};

struct target {
    pid_t pid, inner_pid;
    uint32_t image;    /* the event source's image number, which is the collector's key */
    uint32_t instance; /* the tracker's number, shown in reports; 0 for a vfork child before exec */
    char comm[COMM_SIZE];
    char *title, *cgroup, *unit, *container;
    struct pod *pod; /* nullptr outside Kubernetes */
    ARRAY(struct target_allocator) allocators;
    ARRAY(struct warning *) warnings;
    struct runtime_mapping runtime; /* holds a module reference */
    char *runtime_name;

    struct attachment *attachment; /* nullptr once it has ended */
    enum trace_mode mode;
    enum backend_kind backend;
    uint64_t sample_bytes, max_sample_bytes;
    uint64_t retry_ns, retry_delay_ns; /* when a failed installation may be retried, and its backoff */
    char *switch_error;                /* why the switch to a cheaper back end failed, or nullptr */
    bool excluded;                     /* by --only */
    bool heap;                         /* its allocators should be instrumented */
    bool stale;                        /* it has mapped code since the last inspection */
    bool has_untraced_children;        /* that have inherited its breakpoints */
    uint64_t untraced_since_ns;        /* since when it may have run an uninstrumented allocator, or 0 */
    uint64_t untraced_ns;

    const char *scan_warning;  /* a warning code; nullptr if the scan was complete */
    double scan_pause_s;       /* NAN unless scanned for the current report or at exit */
    struct baseline *baseline; /* nullptr unless it is sampled under --scan */
    unsigned baseline_attempts;
    bool exiting;          /* it has been held at its exit */
    pid_t exec_thread;     /* the thread that is about to be held before an exec, or 0 */
    bool execing;          /* it has been held before an exec, and that has not failed */
    bool is_voluntary_end; /* the exit or exec is not caused by a fatal or forwarded signal */

    uint64_t rss_bytes, peak_rss_bytes, anonymous_bytes, available_memory_bytes, unmatched_frees;
    struct page_counts tracer_pages; /* the hooks' pages, excluded from the sizes above */
    uint32_t untraced_children;
    uint64_t untraced_children_bytes;
    double probes_per_s, overhead_percent;
    struct usage_sample at_report, at_tick, at_tuning;
    struct contention contention;
    uint64_t over_budget_since_ns;
};

NEVER_NULL struct target *target_new(pid_t pid, uint32_t image, uint32_t instance, const char *comm);
void target_free(struct target *target);
/* Copies the fields that persist across a fork or exec. */
void target_inherit(struct target *target, const struct target *from, bool forked);

/* Removes the warnings with this code, which may be nullptr. */
void target_clear_warning(struct target *target, const char *code);
/* Replaces the warnings that have the same code. Ignores a warning without a code. */
void target_set_warning(struct target *target, struct warning warning);
/* Ignores a duplicate, and a warning without a code. */
void target_add_warning(struct target *target, struct warning warning);
/* Returns how to reduce the overhead of tracing target, or why inline hooks cannot. */
struct remedy target_get_overhead_remedy(const struct target *target);
void target_add_plan(struct target *target, const struct plan *plan);
/* Call after any change to target->attachment. */
void target_sync_backend(struct target *target);
/* A pause_s of NAN with a warning without a code clears the last scan result. */
void target_set_scan_result(struct target *target, double pause_s, struct warning warning);

/* Returns whether target was traced without gaps, and scanned. */
bool target_is_fully_traced(const struct target *target);
/* Fills in the fields of process that the tracker does not set. */
void target_describe(const struct target *target, struct arena *arena, struct process *process);
