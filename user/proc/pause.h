/*
 * Keeps every thread of a process from running user code, and resumes them transparently. A running thread
 * enters a ptrace stop. A thread that is blocked in a system call is not woken, so the call keeps its result
 * and its deadline. The kernel resumes the threads if the tracer dies. All calls must come from one thread.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "arch/arch.h"
#include "base/cleanup.h"
#include "base/error.h"
#include "proc/process.h"

struct pause;

enum pause_purpose {
    PAUSE_TO_READ,  /* the job calls pause_check_consistency() after its last read */
    PAUSE_TO_WRITE, /* -EAGAIN unless every blocked thread would stop when it wakes */
    PAUSE_TO_INJECT /* the same, and -ETIME if no thread can be put into a ptrace stop */
};

struct pause_options {
    enum pause_purpose purpose;
    uint64_t timeout_ns;   /* from the first thread's stop; 0 for none */
    uint64_t *duration_ns; /* if not nullptr, receives the time from then to the job's end */
};

/*
 * Pauses process pid, runs job and resumes, all on a short-lived thread that the caller joins. That thread's
 * exit releases the tracees. Returns job's result, -ETIMEDOUT if a thread does not stop, or -EPERM under a
 * debugger.
 */
typedef int pause_job(void *context, struct pause *pause, struct error *error);
[[nodiscard]] int pause_run_job(pid_t pid, struct pause_options options, pause_job *job, void *context,
                                struct error *error);
/* Loads what a pause needs ahead of its first use. */
void pause_prepare(void);

/* Returns when timeout_ns expires (clock_now_ns), or 0. */
uint64_t pause_get_deadline_ns(const struct pause *pause);
/* The list omits the kernel's worker threads, which run no user code. */
size_t pause_get_thread_count(const struct pause *pause);
pid_t pause_get_tid(const struct pause *pause, size_t index);
/*
 * If true, the thread accepts ptrace requests from the calling thread, has no signal to deliver, and is
 * returning to user mode, unless it is an exiting thread of a COMMAND. Otherwise it is blocked in a system
 * call.
 */
bool pause_is_thread_stopped(const struct pause *pause, size_t index);
/* -EPERM for a blocked thread, if the tracer lacks the privileges for BPF. */
[[nodiscard]] int pause_read_registers(const struct pause *pause, size_t index, struct registers *registers);
/* Returns -EAGAIN if a thread may have run user code since the job began. */
[[nodiscard]] int pause_check_consistency(const struct pause *pause, struct error *error);
