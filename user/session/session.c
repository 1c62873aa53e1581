#include "session/session.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/clock.h"
#include "session/budget.h"
#include "session/context_private.h"
#include "session/instrumentation.h"
#include "session/process_events.h"
#include "session/reporter.h"
#include "session/scan_process.h"
#include "session/schedule.h"
#include "session/startup.h"
#include "session/take_snapshot.h"

constexpr int REQUEST_REPORT = -1;
constexpr int REQUEST_STOP = -2;

struct request {
    int code; /* REQUEST_REPORT, REQUEST_STOP or a signal number */
    int from_terminal;
};

struct session {
    const struct session_options *options;
    int requests[2]; /* a pipe, which a signal handler may write to */
    struct context *context;
    struct startup startup;
    struct reporter *reporter;
    struct schedule schedule;
    uint64_t snapshot_ns, snapshot_cost_ns; /* when the last one was taken, and how long that took */
    bool report_requested, stop_requested;
    bool ends_with_command; /* end when the command exits, without waiting for its descendants */
};

struct session_options session_get_defaults(void) {
    return (struct session_options){
        .events = 1U << KIND_HEAP | 1U << KIND_MMAP,
        .max_size = UINT64_MAX,
        .patch = PATCH_AUTO,
        .target_overhead = 5,
        .max_overhead_percent = 25,
        .interval_ns = 5 * NS_PER_S,
        .max_pause_ns = NS_PER_S,
    };
}

int session_new(const struct session_options *options, struct session **result, struct error *error) {
    auto_free struct session *session = mem_new(struct session);
    session->options = options;
    if (pipe2(session->requests, O_CLOEXEC | O_NONBLOCK) != 0)
        return error_set(error, -errno, "cannot create a pipe: %s; raise the open file limit",
                         strerror(errno));
    *result = take_ptr(session);
    return 0;
}

void session_free(struct session *session) {
    if (!session)
        return;
    (void)close(session->requests[0]);
    (void)close(session->requests[1]);
    free(session);
}

static void send_request(struct session *session, struct request request) {
    int saved_errno = errno;
    /* A full pipe already holds enough requests. */
    ssize_t ignored = write(session->requests[1], &request, sizeof(request));
    (void)ignored;
    errno = saved_errno;
}

void session_request_report(struct session *session) {
    send_request(session, (struct request){REQUEST_REPORT, false});
}

void session_request_stop(struct session *session) {
    send_request(session, (struct request){REQUEST_STOP, false});
}

void session_deliver_signal(struct session *session, int signal, bool from_terminal) {
    send_request(session, (struct request){signal, from_terminal});
}

static bool is_command_running(const struct session *session) {
    int ignored;
    return session->context->command && !command_has_ended(session->context->command, &ignored);
}

static void read_requests(struct session *session) {
    struct request request;
    while (read(session->requests[0], &request, sizeof(request)) == sizeof(request)) {
        if (request.code == REQUEST_REPORT) {
            session->report_requested = true;
        } else if (request.code != REQUEST_STOP && is_command_running(session)) {
            command_forward_signal(session->context->command, request.code, request.from_terminal);
            session->ends_with_command = true;
            session->context->is_interrupted = true;
        } else {
            session->stop_requested = true;
        }
    }
}

/* Waits until deadline_ns or until a descriptor is readable, and handles each readable one. */
static void poll_events(struct session *session, uint64_t deadline_ns, bool tracing) {
    struct command *command = session->context->command;
    struct pollfd sources[] = {
        {.fd = session->requests[0], .events = POLLIN},
        {.fd = command ? command_get_fd(command) : -1, .events = POLLIN},
        {.fd = reporter_get_fd(session->reporter), .events = POLLIN},
        {.fd = tracing ? collector_get_fd(session->context->collector) : -1, .events = POLLIN},
    };
    uint64_t now_ns = clock_now_ns();
    uint64_t wait_ns = deadline_ns > now_ns ? deadline_ns - now_ns : 0;
    const struct timespec timeout = ns_to_timespec(wait_ns);
    (void)ppoll(sources, COUNT_OF(sources), deadline_ns == UINT64_MAX ? nullptr : &timeout, nullptr);
    if (sources[0].revents)
        read_requests(session);
    if (command && sources[1].revents)
        command_dispatch(command);
    if (sources[2].revents) {
        session->stop_requested |= reporter_wait(session->reporter, nullptr) < 0;
        session->schedule.next_sample_ns =
            session->snapshot_ns + MAX_OF(reporter_get_sample_delay_ns(session->reporter),
                                          SAMPLE_IDLE_FACTOR * session->snapshot_cost_ns);
    }
    if (sources[3].revents)
        process_events_handle(session->context, collector_take_events(session->context->collector));
}

static bool is_finished(const struct session *session, uint64_t now_ns) {
    const struct session_targets *targets = &session->options->targets;
    if (session->stop_requested || now_ns >= session->schedule.end_ns)
        return true;
    if (targets->all || targets->matches || is_command_running(session))
        return false;
    /* A daemon's last fork event may still be queued, so also check the process table. */
    return session->ends_with_command || (session->context->running.count == 0 &&
                                          event_source_get_next_process(session->context->source, 0) == 0);
}

static void run_periodic_tasks(struct session *session, uint64_t now_ns) {
    if (now_ns >= session->schedule.next_tuning_ns)
        session->schedule.next_tuning_ns = budget_tune_targets(session->context, now_ns);
    if (schedule_take_tick(&session->schedule, now_ns)) {
        process_events_run_deferred(session->context);
        instrumentation_retry_deferred(session->context, now_ns);
        budget_enforce(session->context);
        collector_sweep_images(session->context->collector);
    }
    if (schedule_take_retirement(&session->schedule, now_ns))
        backend_retire_files(session->context->backend);
}

static bool is_report_due(struct session *session, uint64_t now_ns) {
    bool after_exit = session->options->report_on_exit && session->context->target_ended &&
                      now_ns - session->schedule.last_report_ns >= NS_PER_S;
    return !reporter_is_busy(session->reporter) &&
           (schedule_take_report(&session->schedule, now_ns) || session->report_requested || after_exit);
}

static void submit_snapshot(struct session *session, enum snapshot_purpose purpose) {
    session->snapshot_ns = clock_now_ns();
    uint64_t start_ns = clock_thread_cpu_ns();
    struct snapshot *snapshot = take_snapshot(session->context, purpose);
    session->snapshot_cost_ns = clock_thread_cpu_ns() - start_ns;
    reporter_submit_snapshot(session->reporter, snapshot, purpose != FOR_VERDICTS);
}

static void run_trace_loop(struct session *session) {
    session->schedule = schedule_start(session->options, clock_now_ns());
    for (uint64_t now_ns = clock_now_ns(); !is_finished(session, now_ns); now_ns = clock_now_ns()) {
        run_periodic_tasks(session, now_ns);
        if (is_report_due(session, now_ns)) {
            if (schedule_count_report(&session->schedule, now_ns))
                return;
            if (session->report_requested)
                scan_all_processes(session->context);
            session->report_requested = session->context->target_ended = false;
            submit_snapshot(session, FOR_REPORT);
        } else if (!reporter_is_busy(session->reporter) && now_ns >= session->schedule.next_sample_ns) {
            submit_snapshot(session, FOR_VERDICTS);
        }
        poll_events(session, schedule_get_next_ns(&session->schedule, !reporter_is_busy(session->reporter)),
                    true);
    }
}

/* Detaches from the targets first, because a slow report consumer can block this function. */
static int finish_trace(struct session *session, struct session_outcome *outcome, struct error *error) {
    struct context *context = session->context;
    startup_log_targets(&session->startup);
    scan_all_processes(session->context);
    struct snapshot *final = take_snapshot(session->context, FOR_FINAL_REPORT);
    outcome->is_complete = snapshot_is_complete(context, final);
    targets_clear(session->context);
    if (context->command)
        command_detach(context->command);

    while (reporter_is_busy(session->reporter))
        poll_events(session, UINT64_MAX, false);
    reporter_submit_snapshot(session->reporter, final, true);
    while (reporter_is_busy(session->reporter) || is_command_running(session))
        poll_events(session, UINT64_MAX, false);
    if (context->command)
        (void)command_has_ended(context->command, &outcome->command_status);
    return reporter_wait(session->reporter, error);
}

int session_run(struct session *session, struct session_outcome *outcome, struct error *error) {
    scoped(context_free) struct context *context = nullptr;
    int status = context_new(session->options, &context, error);
    if (status < 0)
        return status;
    session->context = context;
    status = reporter_new(session->options, context->names, &session->reporter, error);
    if (status == 0)
        status = startup_begin_trace(&session->startup, session->context, &outcome->command_status, error);
    if (status == 0) {
        run_trace_loop(session);
        status = finish_trace(session, outcome, error);
    }
    command_free(take_ptr(context->command));
    targets_clear(session->context);
    reporter_free(take_ptr(session->reporter));
    return status;
}
