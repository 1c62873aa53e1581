#include "proc/command.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "proc/group_signal.h"
#include "proc/launch.h"
#include "proc/tree.h"

/*
 * Time for the other processes of a stopping job to run their signal handlers, which requires the tracer to
 * be running.
 */
constexpr int JOB_STOP_GRACE_NS = 100 * NS_PER_MS;
/* Leaves the job over half of the 100 ms for which a thread may be stalled. */
constexpr uint64_t STOP_TIMEOUT_NS = 40 * NS_PER_MS;
/* On a slow host one attempt can outlast the retry timeout, so retries go on until this delay. */
constexpr uint64_t MIN_LAST_DELAY_NS = 8 * NS_PER_MS;
constexpr uint64_t MAX_RETRY_DELAY_NS = 128 * NS_PER_MS;

struct command {
    pid_t pid;
    int signals;
    struct tree *tree;
    struct group_signals observer;
    bool stop_requested; /* by job control, since the last SIGCONT */
};

void command_add_signals(sigset_t *signals) {
    static const int handled[] = {SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        (void)sigaddset(signals, handled[i]);
}

int command_start(const struct command_options *options, struct command **result, struct error *error) {
    /* With an inherited SIG_IGN, the kernel would discard stops and the exit status. */
    (void)signal(SIGCHLD, SIG_DFL);
    sigset_t signals;
    (void)sigemptyset(&signals);
    command_add_signals(&signals);
    scoped(command_free) struct command *command = mem_new(struct command);
    command->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (command->signals < 0)
        return error_set(error, -errno, "cannot start '%s': %s", options->argv[0], strerror(errno));

    struct launch launch;
    int status = launch_fork(options, &launch, error);
    if (status < 0)
        return status;
    auto_close int channel = launch.channel;
    command->pid = launch.pid;
    status = tree_new(launch.pid, options, &command->tree);
    if (status < 0) {
        (void)kill(launch.pid, SIGKILL);
        (void)waitpid(launch.pid, nullptr, 0);
        return error_set(
            error, status,
            "cannot attach to '%s' with ptrace: %s; run unfreed outside a debugger, or start the program "
            "separately and use -p",
            options->argv[0], strerror(-status));
    }
    group_signals_start(&command->observer);
    launch_release(&launch);
    if (!tree_wait_for_exec(command->tree))
        return launch_get_error(&launch, options, error);
    *result = take_ptr(command);
    return 0;
}

void command_free(struct command *command) {
    if (!command)
        return;
    tree_free(command->tree);
    group_signals_stop(&command->observer);
    close_scoped(&command->signals);
    free(command);
}

int command_get_fd(const struct command *command) {
    return command->signals;
}

void command_forward_signal(struct command *command, int signal, bool from_terminal) {
    /* A terminal signals the foreground group, but its hangup goes to the session leader alone. */
    bool to_group = group_signals_consume(&command->observer, signal) || (from_terminal && signal != SIGHUP);
    if (!command_has_ended(command, nullptr) && !(to_group && getpgid(command->pid) == getpgrp()))
        (void)kill(command->pid, signal);
}

static bool is_in_foreground(void) {
    auto_close int terminal = open("/dev/tty", O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    return terminal >= 0 && tcgetpgrp(terminal) == getpgrp();
}

static void read_signals(struct command *command) {
    struct signalfd_siginfo info;
    while (read(command->signals, &info, sizeof(info)) == sizeof(info)) {
        if (info.ssi_signo == SIGCHLD)
            continue;
        command->stop_requested = info.ssi_signo != SIGCONT;
        command_forward_signal(command, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
    }
}

/* The shell waits only on the tracer, so stop after the program. Stopping first would block its handler. */
static void stop_with_job(struct command *command, int signal) {
    struct pollfd source = {.fd = command->signals, .events = POLLIN};
    command->stop_requested = true;
    for (uint64_t end_ns = clock_now_ns() + JOB_STOP_GRACE_NS, now_ns; (now_ns = clock_now_ns()) < end_ns;) {
        if (!tree_dispatch(command->tree))
            (void)poll(&source, 1, (int)((end_ns - now_ns) / NS_PER_MS) + 1);
        read_signals(command);
    }
    if (!command->stop_requested || !tree_root_is_stopped(command->tree))
        return;
    command->stop_requested = false;
    sigset_t stop_signal;
    sigset_t previous;
    (void)sigemptyset(&stop_signal);
    (void)sigaddset(&stop_signal, signal);
    (void)raise(signal);
    (void)pthread_sigmask(SIG_UNBLOCK, &stop_signal, &previous);
    (void)pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

void command_dispatch(struct command *command) {
    read_signals(command);
    bool has_more = tree_dispatch(command->tree);
    int stop = tree_take_root_stop(command->tree);
    /*
     * If only the program was stopped, only it gets SIGCONT, and the tracer must be running to deliver that.
     */
    if (stop && (command->stop_requested || (stop != SIGSTOP && is_in_foreground()))) {
        stop_with_job(command, stop);
        has_more = true;
    }
    if (has_more)
        (void)kill(getpid(), SIGCHLD);
}

int command_run_paused(struct command *command, pid_t pid, struct pause_options options, pause_job *job,
                       void *context, struct error *error) {
    if (!command || !command_is_tracing(command, pid))
        return pause_run_job(pid, options, job, context, error);
    return tree_run_paused(command->tree, pid, options, job, context, error);
}

int command_modify_paused(struct command *command, pid_t pid, enum pause_purpose purpose,
                          uint64_t retry_timeout_ns, pause_job *job, void *context, struct error *error) {
    uint64_t deadline_ns = clock_now_ns() + retry_timeout_ns;
    for (uint64_t delay_ns = NS_PER_MS;; delay_ns = MIN_OF(2 * delay_ns, MAX_RETRY_DELAY_NS)) {
        uint64_t duration_ns = 0;
        int status =
            command_run_paused(command, pid, (struct pause_options){purpose, STOP_TIMEOUT_NS, &duration_ns},
                               job, context, error);
        log_debug("paused process %d for %.3f ms%s%s", pid, (double)duration_ns / NS_PER_MS,
                  status < 0 ? ": " : "", status < 0 && error ? error->message : "");
        if (status != -EAGAIN && status != -ETIMEDOUT && status != -ETIME)
            return status;
        if (status == -ETIME || (clock_now_ns() >= deadline_ns && delay_ns >= MIN_LAST_DELAY_NS))
            return -EAGAIN;
        /* The process runs for longer than it was paused. */
        struct timespec delay = ns_to_timespec(delay_ns + duration_ns);
        (void)nanosleep(&delay, nullptr);
    }
}

bool command_is_tracing(const struct command *command, pid_t pid) {
    return tree_is_tracing(command->tree, pid);
}

void command_detach(struct command *command) {
    tree_detach(command->tree);
}

void command_kill(struct command *command) {
    tree_kill(command->tree);
}

bool command_has_ended(const struct command *command, int *status) {
    return tree_has_root_ended(command->tree, status);
}
