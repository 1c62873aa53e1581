/* Updates the `processes` map at fork, exec and exit, so that PID reuse is handled correctly. */
#pragma once

#include "code.h"
#include "copies.h"
#include "heap.h"

enum {
    PF_KTHREAD = 0x200000,
    SIGNAL_GROUP_EXIT = 4
};

static __always_inline __u32 allocate_instance(void) {
    return __sync_fetch_and_add(&last_instance, 1) % (CALIBRATION_INSTANCE - 1) + 1;
}

static __always_inline __u16 get_held_flag(const struct traced_entry *process) {
    return process->flags & TRACE_HOLD ? EVENT_HELD : 0;
}

static __always_inline void report_candidate(struct task_struct *task) {
    if (settings.reports_candidates && !stopped && !(task->flags & PF_KTHREAD) && get_pid(task) != NULL_PID)
        send_task_event(EVENT_CANDIDATE, task, 0, 0, 0);
}

static __noinline void add_child(const struct traced_entry *parent, struct task_struct *child,
                                 bool shares_address_space) {
    struct thread_state *thread = get_current_thread(parent);
    if (!thread)
        return;
    struct traced_entry *entry = &thread->child_entry;
    entry->instance = shares_address_space ? parent->instance : allocate_instance();
    entry->flags = parent->flags;
    entry->shares_address_space = shares_address_space;
    entry->sample_bytes = parent->sample_bytes;
    /* Perf-event probes apply per address space, so the parent's also cover a child that shares it. */
    entry->epoch = parent->epoch;
    __s32 pid = get_pid(child);
    if (bpf_map_update_elem(&processes, &pid, entry, BPF_ANY))
        count_loss(no_state);
    else
        send_task_event(EVENT_FORK, child, entry->instance, parent->instance,
                        get_held_flag(parent) | (shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0));
}

static __always_inline void on_fork(struct task_struct *parent, struct task_struct *child) {
    if (child->tgid == parent->tgid)
        return;
    inherit_probed_files(parent, child);
    const struct traced_entry *process = get_current_process();
    bool shares_address_space = BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm);
    if (process && process->flags & TRACE_FOLLOW) {
        add_child(process, child, shares_address_space);
        return;
    }
    if (process && !shares_address_space)
        send_task_event(EVENT_UNTRACED_CHILD, parent, process->instance, 0, 0);
    if (!shares_address_space)
        report_candidate(child);
}

static __always_inline void on_exec(struct task_struct *task, __s32 old_tid) {
    delete_thread_state(old_tid);
    guard_new_program(task);
    struct traced_entry *process = get_current_process();
    if (!process) {
        report_candidate(task);
        return;
    }
    __u32 previous = process->instance;
    __u16 flags = get_held_flag(process) | (process->shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0) |
                  (old_tid != task->pid ? EVENT_NEW_LEADER : 0);
    process->instance = allocate_instance();
    process->shares_address_space = false;
    send_task_event(EVENT_EXEC, task, process->instance, previous, flags);

    struct thread_state *thread = get_current_thread(process);
    if (!thread)
        return;
    thread->event.header.flags = get_held_flag(process);
    send_code_at(thread, task->mm->start_code);
    send_code_at(thread, REGS_IP((const struct pt_regs *)bpf_task_pt_regs(task)));
}

/* A thread that exits by a system call has left its pending calls. One that is killed may be inside them. */
static __noinline void abandon_calls_at_exit(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct traced_entry *process = get_current_process();
    if (!process)
        return;
    __u64 number = REGS_SYSCALL((const struct pt_regs *)bpf_task_pt_regs(task));
    struct thread_state *thread =
        number == SYS_EXIT || number == SYS_EXIT_GROUP ? get_thread_state(task) : nullptr;
    if (!thread || thread->event.header.instance != process->instance || !(process->flags & TRACE_HEAP))
        return;
    for (int i = 0; i < MAX_PENDING; i++)
        abandon_call(thread);
}

static __always_inline void on_exit(struct task_struct *task) {
    abandon_calls_at_exit();
    delete_thread_state(task->pid);
    bool last = task->signal->live.counter == 0;
    if (last)
        delete_probed_files(task);
    const struct traced_entry *process = get_current_process();
    if (!process)
        return;
    __u32 instance = process->instance;
    __u16 flags = process->shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0;
    if (last || task->signal->flags & SIGNAL_GROUP_EXIT)
        flags |= EVENT_GROUP_EXIT;
    send_task_event(EVENT_THREAD_EXIT, task, instance, 0, flags);

    if (BPF_CORE_READ(task, signal, oom_mm))
        flags |= EVENT_OOM_KILLED;
    /* Two threads can both observe a live count of 0, but only one deletes the entry. */
    __s32 pid = get_pid(task);
    if (last && bpf_map_delete_elem(&processes, &pid) == 0)
        send_task_event(EVENT_EXIT, task, instance, 0, flags);
}
