/* The kernel types that differ between architectures. */
#pragma once

/* The registers are part of the kernel's ABI, and the two fields after them have never moved. */
struct pt_regs {
    __u64 regs[31], sp, pc, pstate;
    __u64 orig_x0;
    __s32 syscallno;
};

struct thread_info {
    unsigned long flags;
} __attribute__((preserve_access_index));

struct thread_struct {
    struct {
        unsigned long tp_value;
    } __attribute__((preserve_access_index)) uw;
} __attribute__((preserve_access_index));
