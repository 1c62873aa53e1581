/*
 * Runs a COMMAND and holds its processes in ptrace stops wherever probes must be attached first. Otherwise
 * the program behaves as if run directly: stdin, signals, job control and exit status. SIGSTOP is never used,
 * so killing the tracer leaves no process stopped. All calls must come from one thread, and the signals of
 * command_add_signals() must be blocked in every thread.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "proc/hold.h"
#include "proc/pause.h"

struct command;

struct command_options {
    char *const *argv;
    const char *user; /* nullptr for the current user */
    bool stdout_to_stderr;
    bool follow;                     /* hold its children too */
    const sigset_t *signal_mask;     /* the tracer's initial mask */
    const sigset_t *ignored_signals; /* the tracer's initially ignored signals */
    /* Thread tid of process pid stays stopped until this returns. It may call command_run_paused(). */
    void (*on_hold)(void *context, enum hold_reason reason, pid_t pid, pid_t tid);
    /*
     * BPF stops a thread that maps code by sending it a signal. Returning true suppresses the signal and
     * reports HOLD_LIBRARY.
     */
    bool (*is_hold_signal)(void *context, pid_t tid, const siginfo_t *signal);
    void *context;
};

/* Adds the signals that command_dispatch() handles: SIGCHLD and the job control signals. */
void command_add_signals(sigset_t *signals);

/*
 * Returns once the program is stopped at its first exec; the next command_dispatch() delivers that HOLD_EXEC.
 * Returns -ENOENT (shell status 127) or -ENOEXEC (126) if the program cannot be run; other errors are the
 * tracer's.
 */
[[nodiscard]] int command_start(const struct command_options *options, struct command **command,
                                struct error *error);
/* Detaches, and leaves the program running. */
void command_free(struct command *command);
DEFINE_SCOPED(struct command *, command_free)

/* Readable when command_dispatch() has work. */
[[nodiscard]] int command_get_fd(const struct command *command);
/* Handles every pending ptrace stop. Never blocks on the program. */
void command_dispatch(struct command *command);

/*
 * Forwards a signal that the tracer received, unless the program also received it (from the terminal or a
 * process group kill).
 */
void command_forward_signal(struct command *command, int signal, bool from_terminal);
/* pause_run_job() for any process; command may be nullptr. -EINPROGRESS while a tracee is in exec. */
[[nodiscard]] int command_run_paused(struct command *command, pid_t pid, struct pause_options options,
                                     pause_job *job, void *context, struct error *error);
/*
 * command_run_paused() for a short job. If a thread is slow to stop or job returns -EAGAIN or -ETIMEDOUT,
 * resumes the process and retries. Returns -EAGAIN after retry_timeout_ns, or at once in place of -ETIME.
 */
[[nodiscard]] int command_modify_paused(struct command *command, pid_t pid, enum pause_purpose purpose,
                                        uint64_t retry_timeout_ns, pause_job *job, void *context,
                                        struct error *error);
/* Returns whether pid is a ptraced process of the command's tree. */
bool command_is_tracing(const struct command *command, pid_t pid);
/* Detaches from all processes. command_dispatch() still forwards signals and collects the exit status. */
void command_detach(struct command *command);
/* Kills the program. Used when the trace fails to start. */
void command_kill(struct command *command);
/* Returns true once the root process has exited, and sets *status to its shell-style exit status. */
bool command_has_ended(const struct command *command, int *status);
