/* Data shared by bpf/thread_trap.bpf.c and user/proc/thread_trap.c. */
#pragma once

#include "arch/registers.h"
#include "shared.h"

enum {
    MAX_TRAPS = 1 << 14,
    MAX_VECTOR_WORDS = 64
};

/* In a signal mask, bit N - 1 stands for signal N. */
struct trap_state {
    __u64 signals;     /* mask of the signals that have no effect on the process */
    __u32 sent_signal; /* 0 until the trap fires */
    __u32 has_run;     /* the thread has run user code since it was last armed */
};

/* A thread's state as the kernel saved it. The registers are current only while it is in the kernel. */
struct thread_sample {
    __u32 kernel_tid; /* in the initial PID namespace */
    __u32 state;      /* the kernel's task state; 0 if runnable */
    __s64 call;       /* the system call by which it last entered the kernel, or negative */
    __u64 masked_signals;
    __u64 thread_pointer;
    __u64 frame[REGISTER_COUNT];
    __u64 vectors[MAX_VECTOR_WORDS];
};
