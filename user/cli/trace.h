/* A trace configured from the command line: targets, suppressions, signals, outputs and exit status. */
#pragma once

#include "cli/options.h"

struct trace;

/* Receives reports instead of stdout. --output, --record and --listen still receive them. */
struct trace_viewer {
    /* Like session_options.on_report: receives all sites, on one of the trace's threads. */
    void (*show_report)(void *context, struct snapshot *snapshot);
    void *context;
};

/*
 * Must be called before any thread is started: it handles SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGCHLD
 * and SIGPIPE until the program exits. viewer may be nullptr. options must outlive the trace.
 */
[[nodiscard]] int trace_new(const struct options *options, const struct trace_viewer *viewer,
                            struct trace **trace, struct error *error);
void trace_free(struct trace *trace);
DEFINE_SCOPED(struct trace *, trace_free)

/* For session_request_report() and session_request_stop(). */
struct session *trace_get_session(struct trace *trace);
/* Whether a stop signal was received. Thread-safe. */
bool trace_is_interrupted(const struct trace *trace);
/* Runs the trace on the calling thread. Returns the exit status; error holds a message to print, or "". */
[[nodiscard]] int trace_execute(struct trace *trace, struct error *error);
