/* Locates the vector registers that the kernel saved when it switched a task out. */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#ifdef __TARGET_ARCH_x86
struct fpstate___own {
    union fpregs_state {
        struct fxregs_state {
            __u32 xmm_space[64];
        } fxsave;
    } regs;
};

struct fpu___own {
    struct fpstate___own *fpstate;
};

struct thread_struct___vectors {
    struct fpu___own fpu;
};
#else
struct thread_struct___vectors {
    struct {
        struct user_fpsimd_state {
            unsigned __int128 vregs[32];
        } fpsimd_state;
    } uw;
};
#endif

#pragma clang attribute pop

static __always_inline void save_vector_registers(__u64 *to, const struct task_struct *task) {
    const struct thread_struct___vectors *thread = (const void *)&task->thread;
#ifdef __TARGET_ARCH_x86
    /* From Linux 6.16 the structure follows the task. */
    struct fpu___own *fpu = bpf_core_field_exists(thread->fpu)
                                ? (void *)&thread->fpu
                                : (void *)task + bpf_core_type_size(struct task_struct);
    const struct fpstate___own *state = BPF_CORE_READ(fpu, fpstate);
    bpf_probe_read_kernel(to, sizeof(state->regs.fxsave.xmm_space), &state->regs.fxsave.xmm_space);
#else
    bpf_probe_read_kernel(to, sizeof(thread->uw.fpsimd_state.vregs), &thread->uw.fpsimd_state.vregs);
#endif
}
