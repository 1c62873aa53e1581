/*
 * One trace: takes targets and produces symbolized, classified snapshots. It prints only the "tracing" line
 * and warnings, and installs no signal handler. Several sessions may run concurrently, each on its own
 * thread; only one may have a command.
 */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <sys/types.h>

#include "analysis/suppress.h"
#include "backend/backend.h"
#include "base/error.h"
#include "model/snapshot.h"

struct session;

constexpr uint64_t SESSION_DEFAULT_RING_BYTES = 64 * MIB;
constexpr uint64_t SESSION_DEFAULT_MAX_BLOCKS = 4 * MIB;
constexpr uint64_t SESSION_DEFAULT_MAX_MEMORY = GIB;

/* Which processes to trace. Give PIDs, a command, a matcher or all. */
struct session_targets {
    const pid_t *pids;
    size_t pid_count;

    char *const *command;
    const char *user;
    bool command_stdout_to_stderr;
    sigset_t command_signal_mask, command_ignored_signals; /* the tracer's initial signal state */

    /* Called for every current and future process, and again when it execs, is renamed or changes cgroup. */
    bool (*matches)(const void *matcher, pid_t pid);
    const void *matcher;
    const char *description; /* of the matcher, for the "tracing" line */

    bool all;
    bool follow;

    /* May be nullptr. Processes that it rejects are followed, but neither traced nor listed. */
    bool (*is_selected)(const void *names, const char *comm);
    const void *names;
};

struct session_options {
    struct session_targets targets;
    const struct allocator_hint *allocators;
    size_t allocator_count;

    unsigned events; /* a mask of 1 << enum site_kind */
    uint64_t min_size, max_size;
    uint64_t sample_bytes;
    enum patch_policy patch;
    bool forbids_redirects; /* see runtime_set_redirect() */
    /*
     * In percent; 0 disables tuning. Above it, PATCH_AUTO switches a process from probes to inline hooks.
     * Unless fixed_sample is set, the hooks use the smallest sample interval that stays within it.
     */
    double target_overhead;
    bool fixed_sample;
    double max_overhead_percent;   /* heap tracing stops above this; 0 for no limit */
    bool faults_without_allocator; /* if no allocator is found, trace page faults instead of failing */
    bool quiet;                    /* no "tracing" line */

    uint64_t interval_ns;
    uint64_t duration_ns, count; /* 0 for no limit */
    uint64_t older_ns;
    bool report_on_exit; /* an extra report, at most one a second, when a process ends while others go on */

    bool scan;
    uint64_t max_pause_ns;                   /* 0 for none */
    const struct suppressions *suppressions; /* may be nullptr */
    const char *const *debug_dirs;
    size_t debug_dir_count;

    uint64_t ring_bytes, max_blocks, max_memory; /* 0 for the defaults */

    /*
     * Receives every site, unfiltered and unsorted. Runs on its own thread, so it may block without losing
     * events. It must take a reference to keep snapshot. An error ends the trace, and session_run() returns
     * it.
     */
    int (*on_report)(void *context, struct snapshot *snapshot, struct error *error);
    void *context;
};

/* Returns the command line's defaults for attached targets. */
struct session_options session_get_defaults(void);

struct session_outcome {
    int command_status; /* shell-style exit status; 126 or 127 when the command could not be run */
    bool is_complete;   /* every process was traced and scanned, and nothing was lost */
};

/* The options, and what they point to, must outlive the session. */
[[nodiscard]] int session_new(const struct session_options *options, struct session **session,
                              struct error *error);
void session_free(struct session *session);
DEFINE_SCOPED(struct session *, session_free)

/*
 * Attaches, traces until the end, delivers the final report and detaches. With a command, SIGCHLD must be
 * blocked.
 */
[[nodiscard]] int session_run(struct session *session, struct session_outcome *outcome, struct error *error);

/* Safe from any thread and from a signal handler, before and during session_run(). */
void session_request_report(struct session *session);
void session_request_stop(struct session *session);
/*
 * Forwards signal (SIGINT, SIGTERM, etc.) once to a running command, and ends the trace when that exits.
 * Without a running command, stops the trace.
 */
void session_deliver_signal(struct session *session, int signal, bool from_terminal);
