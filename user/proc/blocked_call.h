/* Predicts what a ptrace stop would do to the system call in which a thread is blocked. Wakes no thread. */
#pragma once

#include <sys/types.h>

/* In ascending order of harm. */
enum stop_effect {
    STOP_EFFECT_NONE,    /* the kernel restarts the call, with the same deadline */
    STOP_EFFECT_RESTART, /* the tracer must restart it, or its deadline moves by about the pause's duration */
    STOP_EFFECT_UNKNOWN  /* its timeout could start again, or it could return a partial result */
};

/* Returns STOP_EFFECT_UNKNOWN also if thread tid of process pid is not blocked. */
enum stop_effect blocked_call_get_stop_effect(pid_t pid, pid_t tid);
/* Returns the system call in which tid is blocked, -1 if it is blocked outside one, or -EAGAIN if it runs. */
long blocked_call_get_number(pid_t tid);
/* Whether the call changes the address space or the thread list, so that a pause must wait for its end. */
bool syscall_must_finish(long number);
/* Whether a thread that is blocked in this call may be waiting for a vfork child. */
bool syscall_is_clone(long number);
