/* Registers, system call numbers and the thread pointer on x86-64. */
#pragma once

/*
 * A signal frame, with the red zone, is larger than this; the frames between two allocator functions are not.
 */
enum {
    MIN_SIGNAL_FRAME_BYTES = 1024
};

enum {
    SYS_MMAP = 9,
    SYS_MPROTECT = 10,
    SYS_MUNMAP = 11,
    SYS_BRK = 12,
    SYS_MREMAP = 25,
    SYS_SHMAT = 30,
    SYS_SHMDT = 67
};
enum {
    SYS_EXECVE = 59,
    SYS_EXECVEAT = 322,
    SYS_EXIT = 60,
    SYS_EXIT_GROUP = 231
};

#define REGS_SP(regs) ((regs)->sp)
#define REGS_IP(regs) ((regs)->ip)
#define REGS_RESULT(regs) ((regs)->ax)
#define REGS_SYSCALL(regs) ((regs)->orig_ax)

/* The kernel variant handles faults in kernel mode, as when read() fills an untouched buffer. */
#define FAULT_PROGRAM(mode)                                                                                  \
    SEC("tp_btf/page_fault_" #mode)                                                                          \
    int mode##_fault(const __u64 *arguments) {                                                               \
        on_fault(arguments[0], arguments[2]);                                                                \
        return 0;                                                                                            \
    }
#define FAULT_PROGRAMS FAULT_PROGRAM(user) FAULT_PROGRAM(kernel)
#define FAULT_IS_WRITE(cause) ((cause) & 2)

/* Valid at a function's entry or return instruction, where the stack pointer is `sp`. */
static __always_inline __u64 read_raw_return_address(__u64 sp) {
    return read_user_word(sp);
}

/* Whether the call entered at `entry_sp` currently has `address` as its return address. */
static __always_inline bool has_return_address(__u64 entry_sp, __u64 address) {
    return read_user_word(entry_sp) == address;
}

/* Updates `registers` as if the return instruction had executed. */
static __always_inline void step_over_return(__u64 *registers, __u64 (*read_return_address)(__u64 sp)) {
    registers[REGISTER_IP] = read_return_address(registers[REGISTER_SP]);
    registers[REGISTER_SP] += CALL_PUSH_BYTES;
}

static __always_inline void save_registers(__u64 *to, const struct pt_regs *regs) {
    to[0] = regs->ax;
    to[1] = regs->dx;
    to[2] = regs->cx;
    to[3] = regs->bx;
    to[4] = regs->si;
    to[5] = regs->di;
    to[6] = regs->bp;
    to[REGISTER_SP] = regs->sp;
    to[8] = regs->r8;
    to[9] = regs->r9;
    to[10] = regs->r10;
    to[11] = regs->r11;
    to[12] = regs->r12;
    to[13] = regs->r13;
    to[14] = regs->r14;
    to[15] = regs->r15;
    to[REGISTER_IP] = regs->ip;
}

/* `number` starts at 1, as in a probe cookie. The verifier requires constant context offsets. */
static __always_inline __u64 get_call_argument(const struct pt_regs *regs, unsigned number) {
    return (number == 1) * regs->di + (number == 2) * regs->si + (number == 3) * regs->dx +
           (number == 4) * regs->cx + (number == 5) * regs->r8 + (number == 6) * regs->r9 +
           (number == 7) * regs->ax;
}

static __always_inline __u64 get_syscall_argument(const struct pt_regs *regs, unsigned number) {
    return number == 4 ? regs->r10 : get_call_argument(regs, number);
}

static __always_inline bool is_shadow_stack_enable(const struct pt_regs *regs) {
    enum {
        SYS_ARCH_PRCTL = 158,
        ARCH_SHSTK_ENABLE = 0x5001
    };
    return REGS_SYSCALL(regs) == SYS_ARCH_PRCTL && (__u32)regs->di == ARCH_SHSTK_ENABLE;
}

/* 32-bit system calls use different numbers. */
static __always_inline bool is_compat_syscall(void) {
    enum {
        TS_COMPAT = 2
    };
    return bpf_get_current_task_btf()->thread_info.status & TS_COMPAT;
}

/* glibc and musl both put a thread's control block just above its stack. */
static __always_inline __u64 get_thread_pointer(const struct task_struct *task) {
    return task->thread.fsbase;
}
