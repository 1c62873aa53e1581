/*
 * A trap puts a seized thread into a ptrace stop when it next leaves a system call, or when a timer finds it
 * in user mode. Unlike PTRACE_INTERRUPT, it cannot end a call early. BPF sends the thread a signal that has
 * no effect if it is delivered, so the tracer may die at any point. Thread-safe.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "trap_state.h"

/* Loads the BPF object ahead of its first use. */
void traps_prepare(void);
/*
 * Attaches the system call tracepoint, which may take tens of milliseconds. Returns false without the
 * privileges for BPF. The functions below are valid only from a successful call until its traps_release().
 */
bool traps_acquire(void);
void traps_release(void);

/* Returns the mask of the signals that have no effect on the process of thread tid. */
uint64_t trap_find_signals(pid_t tid);
/* Does not wake the thread. */
[[nodiscard]] int trap_sample_thread(pid_t tid, struct thread_sample *sample);

[[nodiscard]] int trap_arm(uint32_t kernel_tid, uint64_t signals);
/* Returns a descriptor; until it is closed, the trap also fires in user mode. */
[[nodiscard]] int trap_start_timer(pid_t tid);
/* An unarmed trap has has_run set. */
struct trap_state trap_get_state(uint32_t kernel_tid);
void trap_disarm(uint32_t kernel_tid);
