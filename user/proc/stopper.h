/*
 * Keeps seized threads from running user code, without interrupting their system calls. A running thread is
 * stopped by a trap (thread_trap.h). A blocked thread stays blocked, and its trap stops it if it wakes. A
 * thread that cannot be trapped is interrupted only if that leaves its call intact. The caller handles the
 * stops. Shared by seize.c and tree.c.
 */
#pragma once

#include "arch/arch.h"
#include "base/cleanup.h"
#include "base/memory.h"
#include "proc/tracee.h"

struct stopper;

/* Both may take tens of milliseconds, so call them while no thread is stopped. */
NEVER_NULL struct stopper *stopper_new(void);
void stopper_free(struct stopper *stopper);
DEFINE_SCOPED(struct stopper *, stopper_free)

/*
 * Call repeatedly for each thread tid of process pid that has not reported a stop. Returns true if the thread
 * is left blocked in a system call, and false if a stop is to be expected.
 */
bool stopper_request_stop(struct stopper *stopper, pid_t pid, pid_t tid);
/*
 * Call at each stop or exit; stopper may be nullptr. Returns true if the stop is for the trap's signal, which
 * the caller then suppresses.
 */
bool stopper_handle_stop(struct stopper *stopper, const struct stop *stop);
/*
 * Makes one blocked thread stop, preferably one whose call the kernel restarts. Returns false if a stop would
 * disturb each of them. With is_optional, accepts only such a call.
 */
bool stopper_interrupt_one(struct stopper *stopper, bool is_optional);
/* Lets the threads that are still blocked return from their calls. */
void stopper_disarm(struct stopper *stopper);

/* Returns whether the thread is on its way to a stop that does not depend on its trap. */
bool stopper_is_interrupted(const struct stopper *stopper, pid_t tid);
/* For a thread that was left blocked. Returns whether it will stop if it wakes. */
bool stopper_is_trapped(const struct stopper *stopper, pid_t tid);
/* Returns false unless the thread has provably run no user code since it was left blocked. */
bool stopper_is_unchanged(const struct stopper *stopper, pid_t tid);
/* -EPERM without BPF. */
[[nodiscard]] int stopper_read_registers(const struct stopper *stopper, pid_t tid,
                                         struct registers *registers);
