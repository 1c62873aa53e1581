/* `unfreed top`: shows snapshots from a trace, which runs on a separate thread, or from a recording. */
#include <pthread.h>
#include <string.h>

#include "base/thread.h"
#include "cli/commands.h"
#include "cli/report_file.h"
#include "cli/trace.h"
#include "top/terminal.h"

struct live_trace {
    struct trace *trace;
    pthread_t thread;
    _Atomic(struct snapshot *) pending; /* the latest report, until the UI thread consumes it */
    atomic_bool done;
    int status; /* status and error are owned by the trace thread until done is set */
    struct error error;
};

static void publish_snapshot(void *context, struct snapshot *snapshot) {
    struct live_trace *live = context;
    snapshot_unref(atomic_exchange(&live->pending, snapshot_ref(snapshot)));
    terminal_wake();
}

static void *run_trace(void *context) {
    struct live_trace *live = context;
    sigset_t terminal_signals;
    sigemptyset(&terminal_signals);
    sigaddset(&terminal_signals, SIGWINCH);
    sigaddset(&terminal_signals, SIGTSTP);
    pthread_sigmask(SIG_BLOCK, &terminal_signals, nullptr);

    live->status = trace_execute(live->trace, &live->error);
    atomic_store(&live->done, true);
    terminal_wake();
    return nullptr;
}

static void set_status(struct top *top, const char *status) {
    (void)snprintf(top->status, sizeof(top->status), "%s", status);
}

/*
 * Stops the trace. With a COMMAND, sends SIGINT to the whole process group if this process leads it, because
 * a wrapper shell would keep waiting for its child.
 */
static void interrupt_trace(struct session *session, const struct session_options *settings) {
    if (!settings->targets.command)
        session_request_stop(session);
    else if (getpgrp() == getpid())
        (void)kill(0, SIGINT);
    else
        session_deliver_signal(session, SIGINT, false);
}

/* Returns true if the trace ended without a stop request, so its final report should stay on screen. */
static bool follow_trace(struct live_trace *live, struct top *top, const struct session_options *settings) {
    struct session *session = trace_get_session(live->trace);
    bool limited = settings->count || settings->duration_ns;
    set_status(top, "live");
    if (!settings->count) /* avoids an empty screen during the first interval */
        session_request_report(session);
    for (;;) {
        enum top_request request = terminal_run_event_loop();
        if (request == TOP_QUIT) {
            interrupt_trace(session, settings);
            return false;
        }
        if (request == TOP_UPDATE)
            session_request_report(session);

        bool done = atomic_load(&live->done);
        scoped(snapshot_unref) struct snapshot *snapshot = atomic_exchange(&live->pending, nullptr);
        if (snapshot)
            top_show_snapshot(top, snapshot);
        if (limited && snapshot && snapshot->final)
            return false;
        if (done)
            return !limited && !live->error.message[0] && !trace_is_interrupted(live->trace);
    }
}

static int show_trace(const struct options *options, struct top *top, struct live_trace *live) {
    int code = thread_start(&live->thread, "unfreed-trace", run_trace, live);
    if (code < 0) {
        terminal_close();
        return error_set(&live->error, STATUS_FAILED,
                         "cannot start a thread: %s; raise RLIMIT_NPROC or pids.max", strerror(-code));
    }
    if (follow_trace(live, top, &options->session)) {
        pthread_join(live->thread, nullptr);
        trace_free(take_ptr(live->trace));
        terminal_handle_stop_signals();
        set_status(top, "ended");
        while (terminal_run_event_loop() != TOP_QUIT)
            ;
        terminal_close();
        return live->status;
    }
    terminal_close();
    terminal_relay_output(&live->done);
    pthread_join(live->thread, nullptr);
    return live->status;
}

static int run_live(const struct options *options, struct top *top, struct error *error) {
    struct live_trace live = {0};
    if (trace_new(options, &(struct trace_viewer){publish_snapshot, &live}, &live.trace, error) < 0)
        return STATUS_FAILED;
    int status = STATUS_FAILED;
    if (terminal_open(top, options->session.targets.command != nullptr, &live.error) == 0)
        status = show_trace(options, top, &live);
    trace_free(live.trace);
    snapshot_unref(live.pending);
    *error = live.error;
    return status;
}

/* Shows a report. Unless is_next is set, first reads the preceding reports to rebuild the trends. */
static int show_report(struct report_file *source, struct top *top, size_t report, bool is_next,
                       struct error *error) {
    size_t first = is_next ? report : report - MIN_OF(report, TREND_LENGTH - 1U);
    top->paused = false;
    if (!is_next)
        top_reset_trends(top);
    for (size_t i = first; i <= report; i++) {
        scoped(snapshot_unref) struct snapshot *snapshot = nullptr;
        int code = report_file_read(source, i, &snapshot, error);
        if (code < 0)
            return code;
        (i == report ? top_show_snapshot : top_observe_snapshot)(top, snapshot);
    }
    (void)snprintf(top->status, sizeof(top->status), "report %zu of %zu", report + 1,
                   report_file_get_count(source));
    return 0;
}

static size_t get_next_report_index(enum top_request request, size_t report, size_t last) {
    switch (request) {
    case TOP_EARLIER:
        return report - (report > 0);
    case TOP_LATER:
        return report + (report < last);
    case TOP_FIRST:
        return 0;
    case TOP_LAST:
        return last;
    default:
        return report;
    }
}

static int run_from_file(const struct options *options, struct top *top, struct error *error) {
    scoped(report_file_free) struct report_file *source = nullptr;
    if (report_file_open(options, options->input, &source, error) < 0)
        return STATUS_FAILED;
    size_t last = report_file_get_count(source) - 1;
    size_t report = last;
    if (show_report(source, top, report, false, error) < 0 || terminal_open(top, false, error) < 0)
        return STATUS_FAILED;
    terminal_handle_stop_signals();
    int code = 0;
    for (enum top_request request; code == 0 && (request = terminal_run_event_loop()) != TOP_QUIT;) {
        size_t requested = get_next_report_index(request, report, last);
        if (requested != report)
            code = show_report(source, top, requested, requested == report + 1, error);
        report = requested;
    }
    terminal_close();
    return code < 0 ? STATUS_FAILED : STATUS_OK;
}

int top_run(const struct options *options, struct error *error) {
    struct selection selection = options->selection;
    if (!options_is_set(options, "top")) /* a scrollable list needs no limit */
        selection.top = 0;
    scoped(top_free) struct top *top = top_new(&selection);
    if (terminal_check_tty(error) < 0)
        return STATUS_FAILED;
    return options->input ? run_from_file(options, top, error) : run_live(options, top, error);
}
