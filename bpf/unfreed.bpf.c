/* BPF entry points. The loader selects those that the kernel and the trace need. */
#include "heap.h"
#include "lifetime.h"
#include "mappings.h"

/* The helpers that read memory require a GPL-compatible license. */
char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* One program for each link type. A nonzero result would remove the probe or record a perf sample. */
SEC("uprobe")
int handle_multi(struct pt_regs *regs) {
    on_breakpoint(regs);
    return 0;
}

SEC("uprobe")
int handle_perf(struct pt_regs *regs) {
    on_breakpoint(regs);
    return 0;
}

SEC("tp_btf/sys_enter")
int handle_sys_enter(const __u64 *arguments) {
    on_syscall_entry((const struct pt_regs *)arguments[0], arguments[1]);
    return 0;
}

SEC("tp_btf/sys_exit")
int handle_sys_exit(const __u64 *arguments) {
    on_syscall_exit((const struct pt_regs *)arguments[0], arguments[1]);
    return 0;
}

FAULT_PROGRAMS

SEC("tp_btf/sched_process_fork")
int handle_fork(const __u64 *arguments) {
    on_fork((struct task_struct *)arguments[0], (struct task_struct *)arguments[1]);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int handle_exec(const __u64 *arguments) {
    on_exec((struct task_struct *)arguments[0], (__s32)arguments[1]);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int handle_exit(const __u64 *arguments) {
    on_exit((struct task_struct *)arguments[0]);
    return 0;
}

SEC("tp_btf/task_rename")
int handle_rename(const __u64 *arguments) {
    struct task_struct *task = (struct task_struct *)arguments[0];
    if (task->pid == task->tgid)
        report_candidate(task);
    return 0;
}

SEC("tp_btf/cgroup_attach_task")
int handle_cgroup_attach(const __u64 *arguments) {
    report_candidate((struct task_struct *)arguments[2]);
    return 0;
}

/* User space runs this to update fields of a `processes` entry in place. */
SEC("raw_tp")
int update_process(const struct process_update *update) {
    __s32 pid = (__s32)update->pid;
    struct traced_entry *process = bpf_map_lookup_elem(&processes, &pid);
    if (!process)
        return 1;
    process->flags = (__u16)((process->flags & ~update->clear_flags) | update->set_flags);
    if (update->sets_epoch)
        process->epoch = (__u8)update->epoch;
    return 0;
}
