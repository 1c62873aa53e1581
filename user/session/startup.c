#include "session/startup.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "proc/tracee.h"
#include "session/admission.h"
#include "session/context_private.h"
#include "session/instrumentation.h"
#include "session/process_events.h"
#include "session/scan_process.h"
#include "session/target_stats.h"
#include "session/unsampled.h"

constexpr int STATUS_NOT_EXECUTABLE = 126;
constexpr int STATUS_NOT_FOUND = 127;
constexpr int MAX_LISTED_TARGETS = 4;

/* Called after the fork, so that a COMMAND inherits neither the OOM score nor the file limit. */
static void prepare_tracer(void) {
    static const char max_oom_score[] = "1000";
    auto_close int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (score < 0 || write(score, max_oom_score, strlen(max_oom_score)) < 0)
        log_debug("cannot set oom_score_adj: %s", strerror(errno));
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
}

static void describe_target(const struct target *target, FILE *line) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct process process = process_make_empty();
    target_describe(target, arena, &process);
    fprintf(line, "%s (PID %d", process.comm, target->pid);
    for (size_t i = 0; target->heap && i < process.allocator_count; i++)
        fprintf(line, "%s%s", i ? " and " : ", ", process.allocators[i]);
    fputc(')', line);
}

void startup_log_targets(struct startup *startup) {
    const struct context *context = startup->context;
    const struct session_options *options = context->options;
    auto_free char *text = nullptr;
    size_t size = 0;
    FILE *line = startup->announced || options->quiet ? nullptr : open_memstream(&text, &size);
    startup->announced = true;
    if (!line)
        return;
    size_t count = context->running.count;
    if (options->targets.all || options->targets.matches || count > MAX_LISTED_TARGETS || count == 0) {
        fprintf(line, "%zu process%s", count, count == 1 ? "" : "es");
        if (options->targets.description)
            fprintf(line, " (%s)", options->targets.description);
    } else {
        const struct target *target;
        idmap_foreach (&context->running, target) {
            describe_target(target, line);
            fputs(--count ? ", " : "", line);
        }
    }
    if (options->sample_bytes > 1 && context_is_tracing(context, KIND_HEAP))
        fprintf(line, ", one sample per %s", units_format_size((double)options->sample_bytes).text);
    if (fclose(line) == 0)
        log_info("tracing %s; a report every %s", text,
                 units_format_time(ns_to_s(options->interval_ns)).text);
}

/* Measures and scans an image whose thread tid is held at its exit, or else before an exec. */
static void measure_before_end(struct context *context, struct target *target, pid_t tid, bool is_exit) {
    target->exec_thread = 0;
    if (!target->instance || target->excluded)
        return;
    target->exiting |= is_exit;
    target->execing = !is_exit;
    target->is_voluntary_end = !context->is_interrupted && !(is_exit && tracee_is_killed_by_signal(tid));
    target_stats_update(context, target);
    collector_measure_mappings(context->collector, target->image);
    scan_process(context, target);
}

static void on_hold(void *argument, enum hold_reason reason, pid_t pid, pid_t tid) {
    struct startup *startup = argument;
    struct context *context = startup->context;
    if (!startup->admitted) {
        startup->admitted = true;
        startup->admission_status = admission_add_pid(context, pid, &startup->error);
        if (startup->admission_status < 0)
            (void)kill(pid, SIGKILL); /* before its first instruction */
    }
    process_events_handle(context, collector_take_events(context->collector));

    struct target *target = startup->admission_status < 0 ? nullptr : targets_find(context, pid);
    if (!target)
        return;
    if (target->stale && reason <= HOLD_LIBRARY)
        instrumentation_refresh(context, target);
    if (reason <= HOLD_LIBRARY)
        unsampled_read_baseline(context, target);
    if (reason == HOLD_THREAD_EXIT)
        process_events_on_thread_exit(context, target, tid, clock_now_ns(), true);
    if (reason == HOLD_EXIT || (reason == HOLD_LIBRARY && tid == target->exec_thread))
        measure_before_end(context, target, tid, reason == HOLD_EXIT);
    if (attachment_is_instrumented(target->attachment) || !target->heap)
        startup_log_targets(startup);
}

static bool is_hold_signal(void *context, pid_t tid, const siginfo_t *signal) {
    const struct startup *startup = context;
    return event_source_consume_hold(startup->context->source, tid, signal->si_signo);
}

static int start_command(struct startup *startup, int *command_status, struct error *error) {
    struct context *context = startup->context;
    const struct session_targets *targets = &context->options->targets;
    const struct command_options options = {
        .argv = targets->command,
        .user = targets->user,
        .stdout_to_stderr = targets->command_stdout_to_stderr,
        .follow = targets->follow,
        .signal_mask = &targets->command_signal_mask,
        .ignored_signals = &targets->command_ignored_signals,
        .on_hold = on_hold,
        .is_hold_signal = is_hold_signal,
        .context = startup,
    };
    int status = command_start(&options, &context->command, error);
    if (status == -ENOENT || status == -ENOEXEC)
        *command_status = status == -ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
    if (status < 0)
        return status;
    prepare_tracer();
    int ignored;
    for (command_dispatch(context->command);
         !startup->admitted && !command_has_ended(context->command, &ignored);
         command_dispatch(context->command))
        (void)poll(&(struct pollfd){.fd = command_get_fd(context->command), .events = POLLIN}, 1, -1);
    if (startup->admission_status < 0) {
        command_kill(context->command);
        *error = startup->error;
    }
    return startup->admission_status;
}

static void log_system_wide_cost(const struct context *context) {
    double pair_ns = calibration_estimate_pair_ns(backend_get_calibration(context->backend));
    log_info("--all adds about %.1f microseconds to every malloc and free pair on this host, which can slow "
             "a busy process tenfold; `unfreed watch` finds a leaking process at almost no cost",
             pair_ns / 1000);
}

int startup_begin_trace(struct startup *startup, struct context *context, int *command_status,
                        struct error *error) {
    const struct session_targets *targets = &context->options->targets;
    *startup = (struct startup){.context = context};
    if (targets->command)
        return start_command(startup, command_status, error);

    prepare_tracer();
    if (targets->all && context_is_tracing(context, KIND_HEAP) && backend_is_system_wide(context->backend))
        log_system_wide_cost(context);
    for (size_t i = 0; i < targets->pid_count; i++) {
        int status = admission_add_pid(context, targets->pids[i], error);
        if (status < 0)
            return status;
    }
    if (targets->all || targets->matches || targets->follow)
        admission_add_all_matching(context);
    startup_log_targets(startup);
    return 0;
}
