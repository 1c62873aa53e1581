/* Registers, system call numbers and the thread pointer on arm64. */
#pragma once

/* A signal frame is larger than this; the frames between two allocator functions are not. */
enum {
    MIN_SIGNAL_FRAME_BYTES = 2048
};

enum {
    SYS_MMAP = 222,
    SYS_MPROTECT = 226,
    SYS_MUNMAP = 215,
    SYS_BRK = 214,
    SYS_MREMAP = 216,
    SYS_SHMAT = 196,
    SYS_SHMDT = 197
};
enum {
    SYS_EXECVE = 221,
    SYS_EXECVEAT = 281,
    SYS_PRCTL = 167,
    SYS_EXIT = 93,
    SYS_EXIT_GROUP = 94
};

#define REGS_SP(state) ((state)->sp)
#define REGS_IP(state) ((state)->pc)
#define REGS_RESULT(state) ((state)->regs[0])
#define REGS_SYSCALL(state) ((__u64)(state)->syscallno)

/* arm64 has no page fault tracepoint. A fault that the kernel simulates has no pt_regs and is skipped. */
#define FAULT_PROGRAMS                                                                                       \
    SEC("kprobe/handle_mm_fault")                                                                            \
    int any_fault(const struct pt_regs *call) {                                                              \
        if (call->regs[3])                                                                                   \
            on_fault(call->regs[1], call->regs[2]);                                                          \
        return 0;                                                                                            \
    }
#define FAULT_IS_WRITE(cause) ((cause) & 1)

static __always_inline const struct pt_regs *get_user_registers(void) {
    return (const struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

static __always_inline __u64 strip_signature(__u64 address) {
    return address & ((1ULL << USER_ADDRESS_BITS) - 1);
}

/* Valid at a function's entry or return instruction, where the stack pointer is `sp`. */
static __always_inline __u64 read_raw_return_address(__u64 sp) {
    (void)sp;
    return strip_signature(get_user_registers()->regs[REGISTER_RETURN]);
}

/* Looks for `address` in the link register before the call has a frame, and in the frame afterwards. */
__noinline int has_return_address(__u64 entry_sp, __u64 address) {
    __u64 sp = get_user_registers()->sp;
    if (entry_sp == sp)
        return read_raw_return_address(sp) == address;
    for (__u64 depth = 8; depth <= MIN_SIGNAL_FRAME_BYTES && entry_sp - depth >= sp; depth += 8)
        if (strip_signature(read_user_word(entry_sp - depth)) == address)
            return true;
    return false;
}

/* Updates `registers` as if the return instruction had executed. */
static __always_inline void step_over_return(__u64 *registers, __u64 (*read_return_address)(__u64 sp)) {
    registers[REGISTER_IP] = read_return_address(registers[REGISTER_SP]);
}

static __always_inline void save_registers(__u64 *to, const struct pt_regs *state) {
#pragma unroll
    for (int i = 0; i < REGISTER_SP; i++)
        to[i] = *(const volatile __u64 *)&state->regs[i];
    to[REGISTER_SP] = state->sp;
    to[REGISTER_IP] = state->pc;
}

/* `number` starts at 1, as in a probe cookie. The verifier requires constant context offsets. */
static __always_inline __u64 get_call_argument(const struct pt_regs *state, unsigned number) {
    const __u64 *x = state->regs;
    return (number == 1) * x[0] + (number == 2) * x[1] + (number == 3) * x[2] + (number == 4) * x[3] +
           (number == 5) * x[4] + (number == 6) * x[5] + (number == 7) * x[6];
}

static __always_inline __u64 get_syscall_argument(const struct pt_regs *state, unsigned number) {
    return number == 1 ? state->orig_x0 : get_call_argument(state, number);
}

static __always_inline bool is_shadow_stack_enable(const struct pt_regs *state) {
    enum {
        PR_SET_SHADOW_STACK_STATUS = 75
    };
    return REGS_SYSCALL(state) == SYS_PRCTL && (__u32)state->orig_x0 == PR_SET_SHADOW_STACK_STATUS &&
           state->regs[1] & 1;
}

/* 32-bit system calls use different numbers. */
static __always_inline bool is_compat_syscall(void) {
    enum {
        TIF_32BIT = 22
    };
    return bpf_get_current_task_btf()->thread_info.flags >> TIF_32BIT & 1;
}

/*
 * glibc and musl both put the thread control block just above the stack. The kernel's copy dates from clone
 * or the last context switch.
 */
static __always_inline __u64 get_thread_pointer(const struct task_struct *task) {
    return task->thread.uw.tp_value;
}
