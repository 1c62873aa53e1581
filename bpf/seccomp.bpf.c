/* Copies one seccomp filter of a thread, for a tracer that cannot read it through ptrace. */
#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct sock_fprog_kern___own {
    unsigned short len;
    void *filter;
};

struct bpf_prog___own {
    struct sock_fprog_kern___own *orig_prog;
};

struct seccomp_filter___own {
    struct seccomp_filter___own *prev;
    struct bpf_prog___own *prog;
};

struct task_struct___own {
    struct {
        struct seccomp_filter___own *filter;
    } seccomp;
};

struct bpf_iter__task___own {
    struct task_struct___own *task;
};

#pragma clang attribute pop

enum {
    MAX_INSTRUCTIONS = 4096 /* BPF_MAXINSNS */
};

__u64 cursor; /* in: the filter to copy, or 0 for the newest; out: the previous filter, or 0 */
__u64 length; /* stays 0 unless the copy is complete */
__u64 steps[MAX_INSTRUCTIONS];

SEC("iter/task")
int copy_filter(struct bpf_iter__task___own *context) {
    struct task_struct___own *task = context->task;
    if (!task)
        return 0;
    struct seccomp_filter___own *filter = cursor ? (void *)cursor : BPF_CORE_READ(task, seccomp.filter);
    struct sock_fprog_kern___own *program = BPF_CORE_READ(filter, prog, orig_prog);
    __u64 count = BPF_CORE_READ(program, len);
    if (count <= MAX_INSTRUCTIONS &&
        bpf_probe_read_kernel(steps, (__u32)(count * sizeof(*steps)), BPF_CORE_READ(program, filter)) == 0 &&
        bpf_core_read(&cursor, sizeof(cursor), &filter->prev) == 0)
        length = count;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
