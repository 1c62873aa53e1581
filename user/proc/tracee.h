/* ptrace stops of a thread that the calling thread has seized. Shared by seize.c and tree.c. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "arch/thread.h"

enum stop_kind {
    STOP_SIGNAL,    /* about to receive a signal */
    STOP_TRAP,      /* PTRACE_INTERRUPT, a new thread, or a SIGCONT notification */
    STOP_JOB,       /* stopped by job control, and traced */
    STOP_EVENT,     /* inside clone, exec or exit */
    STOP_CALL,      /* entering or leaving a system call */
    STOP_UNTRACED,  /* a child that is not traced, stopped by job control */
    STOP_TERMINATED /* a zombie */
};

struct stop {
    pid_t tid;
    enum stop_kind kind;
    int signal;
    int event;  /* PTRACE_EVENT_*, for STOP_EVENT */
    int status; /* shell-style exit status, for STOP_TERMINATED */
};

/*
 * Peeks at the wait status of tid, or with 0 of any child or tracee of this thread. Returns 1 if there is
 * one, otherwise 0 or -ECHILD. The status stays queued: once a signal stop is consumed, the kernel discards
 * the signal if the tracer dies.
 */
[[nodiscard]] int tracee_peek_stop(pid_t tid, struct stop *stop);
/* Dequeues the wait status, which reaps a zombie. */
void tracee_consume_stop(const struct stop *stop);
/* Resumes tid to deliver signal or finish its call; it stops again before any user instruction. */
void tracee_resume_and_interrupt(pid_t tid, int signal);
/* Returns false once SIGKILL has ended tid's ptrace stop. */
bool tracee_is_stopped(pid_t tid);
/* Returns whether stopped thread tid has an unblocked, thread-directed SI_KERNEL signal pending. */
bool tracee_has_kernel_signal(pid_t tid);
/* Returns whether tid has an unblocked process-directed signal pending. */
bool tracee_has_shared_signal(pid_t tid);

struct tracee_identity {
    pid_t pid, parent, tracer;
    int thread_count; /* of its process, zombies included */
    bool asleep, stopped, ended;
};

/* Works for any thread, including a zombie. */
[[nodiscard]] int tracee_identify(pid_t tid, struct tracee_identity *identity);
bool tracee_has_ended(pid_t tid);
/* For a thread at its exit stop: returns whether a signal is terminating it. True if it is not stopped. */
bool tracee_is_killed_by_signal(pid_t tid);

struct tracee_schedule_state {
    bool is_runnable, is_uninterruptible;
    bool is_kernel_worker; /* such as io_uring's; it never runs user code */
};

/* All false if tid has exited. */
struct tracee_schedule_state tracee_get_schedule_state(pid_t tid);

/*
 * Sleeps with exponential backoff, as stops cannot be polled. *poll_count starts at 0. False past
 * deadline_ns.
 */
bool tracee_backoff_sleep(unsigned *poll_count, uint64_t deadline_ns);

/* A system call that was restarted with its full timeout. Zero-initialized means none. */
struct timed_call {
    uint64_t due_ns;
    long number;
};

/*
 * At a STOP_SIGNAL or STOP_TRAP: if tid is returning an EINTR that the kernel does not restart, restarts the
 * call unless a handler runs. With a non-nullptr call, a repeatedly interrupted wait still times out; while
 * call->due_ns is set, resume with PTRACE_SYSCALL and pass each STOP_CALL to tracee_check_timed_call().
 */
void tracee_restart_call(pid_t tid, struct timed_call *call);
/* True if the call has just been interrupted again; then tracee_resume_and_interrupt() leads to a STOP_TRAP.
 */
bool tracee_check_timed_call(pid_t tid, struct timed_call *call);

enum syscall_kind {
    SYSCALL_OTHER,
    SYSCALL_EXIT_THREAD,
    SYSCALL_EXIT_PROCESS,
    SYSCALL_EXEC
};

/* Classifies the system call that a stopped or sleeping thread is in. */
enum syscall_kind tracee_get_syscall_kind(pid_t tid);
