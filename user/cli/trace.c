#include "cli/trace.h"

#include <errno.h>

#include "base/log.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/leak_check.h"
#include "cli/report_queue.h"
#include "cli/signals.h"
#include "export/server.h"
#include "store/recording.h"

struct trace {
    const struct options *options;
    struct trace_viewer viewer;
    struct session_options settings;
    struct suppressions *suppressions;
    struct output *output;
    struct report_queue *queue;
    struct recorder *recorder;
    struct server *server;
    struct session *session;
    struct signals *signals;
    struct snapshot *final; /* for --fail-on-leak */
};

static int record_snapshot(struct trace *trace, const struct snapshot *snapshot, struct error *error) {
    int code = trace->recorder ? recorder_append(trace->recorder, snapshot, error) : 0;
    if (code != -EBUSY || snapshot->final)
        return code;
    log_warning("%s", error->message); /* the next report supersedes this one */
    return 0;
}

static int on_report(void *context, struct snapshot *snapshot, struct error *error) {
    struct trace *trace = context;
    if (snapshot->final && trace->options->fail_on_leak)
        trace->final = snapshot_ref(snapshot);
    /* Record first, so that every published report is already in the recording. */
    int record_status = record_snapshot(trace, snapshot, error);
    if (trace->server)
        server_publish(trace->server, snapshot);
    if (trace->viewer.show_report)
        trace->viewer.show_report(trace->viewer.context, snapshot);
    if (trace->queue)
        report_queue_add(trace->queue, snapshot);
    return record_status;
}

static void stop_trace(void *session) {
    session_request_stop(session);
}

/* Without this, `unfreed report` would need root to read the file from `sudo unfreed --record`. */
static void chown_to_sudo_user(struct recorder *recorder) {
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    uint64_t uid = 0;
    uint64_t gid = 0;
    if (user && group && units_parse_count(user, &uid) == 0 && units_parse_count(group, &gid) == 0)
        recorder_set_owner(recorder, (uid_t)uid, (gid_t)gid);
}

static int open_outputs(struct trace *trace, struct error *error) {
    const struct options *options = trace->options;
    if (options->record) {
        int code = recorder_open(options->record, options->record_limit, &trace->recorder, error);
        if (code < 0)
            return code;
        chown_to_sudo_user(trace->recorder);
    }
    if (trace->viewer.show_report && !options->output)
        return 0;
    trace->settings.targets.command_stdout_to_stderr =
        options->format != &format_text && output_is_stdout(options->output);
    return output_open(options->output, options->format, &options->selection, &trace->output, error);
}

int trace_new(const struct options *options, const struct trace_viewer *viewer, struct trace **result,
              struct error *error) {
    scoped(trace_free) struct trace *trace = mem_new(struct trace);
    trace->options = options;
    trace->viewer = viewer ? *viewer : (struct trace_viewer){0};
    trace->settings = options->session;
    trace->settings.on_report = on_report;
    trace->settings.context = trace;

    /* Open files before blocking signals: opening a FIFO can block, and SIGINT must interrupt it. */
    int code = inputs_load(options, &trace->suppressions, error);
    if (code == 0)
        code = open_outputs(trace, error);
    if (code < 0)
        return code;
    trace->settings.suppressions = trace->suppressions;

    struct session_targets *targets = &trace->settings.targets;
    signals_block(targets);
    if (options->listen)
        code = server_start(options->listen, &trace->server, error);
    if (code == 0)
        code = session_new(&trace->settings, &trace->session, error);
    if (code == 0 && trace->output)
        code = report_queue_new(trace->output, stop_trace, trace->session, &trace->queue, error);
    if (code == 0)
        code = signals_start(trace->session, targets, !targets->command && !viewer, &trace->signals, error);
    if (code < 0)
        return code;
    *result = take_ptr(trace);
    return 0;
}

void trace_free(struct trace *trace) {
    if (!trace)
        return;
    (void)report_queue_finish(trace->queue, nullptr);
    snapshot_unref(trace->final);
    signals_stop(trace->signals);
    session_free(trace->session);
    server_free(trace->server);
    output_free(trace->output);
    recorder_free(trace->recorder);
    suppressions_free(trace->suppressions);
    free(trace);
}

struct session *trace_get_session(struct trace *trace) {
    return trace->session;
}

bool trace_is_interrupted(const struct trace *trace) {
    return signals_is_stop_requested(trace->signals);
}

int trace_execute(struct trace *trace, struct error *error) {
    struct session_outcome outcome = {0};
    int code = session_run(trace->session, &outcome, error);
    int write_status = report_queue_finish(take_ptr(trace->queue), code < 0 ? nullptr : error);
    code = code < 0 ? code : write_status;
    /* Write the buffered report even after a failure. */
    int finish_status = trace->output ? output_flush(trace->output, code < 0 ? nullptr : error) : 0;

    int status = STATUS_FAILED;
    if (code == 0 && finish_status == 0) {
        error->message[0] = '\0';
        status = trace->options->fail_on_leak
                     ? leak_check_get_status(trace->final, outcome.is_complete, trace->options, error)
                     : STATUS_OK;
    }
    return outcome.command_status ? outcome.command_status : status;
}

int trace_run(const struct options *options, struct error *) {
    struct error error = {0};
    scoped(trace_free) struct trace *trace = nullptr;
    int status =
        trace_new(options, nullptr, &trace, &error) < 0 ? STATUS_FAILED : trace_execute(trace, &error);
    if (error.message[0])
        log_error("%s", error.message);
    /* Flush before trace_free(), while a repeated signal can still interrupt a blocked write. */
    log_flush();
    return status;
}
