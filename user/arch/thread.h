/* Register access for a thread in a ptrace stop, and the stub that injects system calls into it. */
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include "arch/arch.h"

constexpr int ALL_ARGUMENTS = 0x3f;

struct system_call {
    const char *name;
    long number;
    uint64_t arguments[6];
    unsigned unknown; /* bit N: argument N is not known yet */
};

/* Kernel-internal error codes for a system call that is to be restarted. */
constexpr int ERESTARTSYS = 512;
constexpr int ERESTARTNOINTR = 513;
constexpr int ERESTARTNOHAND = 514; /* unless a handler runs; then it fails with EINTR */
constexpr int ERESTART_RESTARTBLOCK = 516;

/* Only `saved` is architecture-specific. */
struct thread_context {
    uint64_t ip, sp;
    struct system_call call; /* call.number is negative outside a system call */
    long result;             /* of that call; -ENOSYS at system call entry */
    bool single_steps;       /* the thread set the trap flag itself */
    struct user_regs_struct saved;
};

/* The native AUDIT_ARCH value that seccomp filters see. */
extern const uint32_t native_audit_arch;
/* Whether an interrupted sleep keeps its deadline across an injected system call. */
extern const bool injection_keeps_restart_block;
/* The /proc/PID/status field that exists if the kernel supports shadow stacks. */
extern const char shadow_stack_status_field[];

/* -ENOEXEC for a thread that runs 32-bit code. */
[[nodiscard]] int thread_read_context(pid_t tid, struct thread_context *context);
/* Writes the saved registers back, so that the thread resumes at context->ip. */
[[nodiscard]] int thread_write_context(pid_t tid, const struct thread_context *context);
void thread_set_result(pid_t tid, long result);
/* Call before resuming: makes a call set to restart fail with EINTR if a handler is now pending. */
void thread_end_stop(pid_t tid);
[[nodiscard]] int thread_read_registers(pid_t tid, struct registers *registers);
bool thread_has_shadow_stack(pid_t tid);
/* Returns whether words look like part of a signal frame, and sets the interrupted *sp and *ip. */
bool signal_context_read(const uint64_t words[SIGNAL_CONTEXT_WORDS], uint64_t *sp, uint64_t *ip);

/*
 * Code that makes injected system calls in a stopped thread. The tracer normally regains control after each
 * call. If the tracer dies, the thread continues through the stub, which closes the opened descriptor,
 * restores the signal mask and registers, and resumes where the thread was stopped.
 */
#define STUB_MAGIC 0x3162757473666e75ULL /* its first word: "unfstub1" */

constexpr int STUB_NAME_BYTES = 16;

struct stub {
    uint8_t bytes[STUB_BYTES];
    /* Addresses in the target. */
    uint64_t start;
    uint64_t name;        /* STUB_NAME_BYTES for a string argument */
    uint64_t open_entry;  /* entry for a call that returns a descriptor */
    uint64_t fd_entry;    /* for a call while that descriptor is open */
    uint64_t plain_entry; /* for any other */
};

/* Returns whether a stub at address can fully restore the thread's state. */
bool stub_can_use_thread(uint64_t address, pid_t tid, const struct thread_context *context);
struct stub stub_build(uint64_t address, const struct thread_context *context, uint64_t signal_mask);
/* Sets the registers of a thread that was stopped with context, to make call at entry. */
[[nodiscard]] int stub_enter(pid_t tid, const struct thread_context *context, uint64_t entry,
                             const struct system_call *call, int held_fd);
