/* Stops a ptraced thread without interrupting a system call. See user/proc/thread_trap.h. */
#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "trap_state.h"

#include "arch/native.h"
#include "arch/vector_registers.h"

enum {
    JOBCTL_TRAP_STOP = 1 << 19,
    JOBCTL_TRAP_FREEZE = 1 << 23,
    MAX_TRAP_SIGNAL = 33,
    INIT_PID = 1
};

struct task_struct___trap {
    unsigned int __state;
    unsigned long jobctl;
    sigset_t real_blocked, saved_sigmask;
} __attribute__((preserve_access_index));

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, MAX_TRAPS);
    __type(key, __u32); /* kernel_tid */
    __type(value, struct trap_state);
} traps SEC(".maps");

struct thread_sample sample;
static struct pt_regs saved_registers;

static __always_inline __u64 read_mask(const sigset_t *set) {
    __u64 mask;
    bpf_probe_read_kernel(&mask, sizeof(mask), set);
    return mask;
}

static __always_inline struct trap_state *find_trap(void) {
    __u32 tid = (__u32)bpf_get_current_pid_tgid();
    struct trap_state *trap = bpf_map_lookup_elem(&traps, &tid);
    return trap && !trap->sent_signal ? trap : nullptr;
}

/* Returns true if the current thread will enter a ptrace stop before it returns to user mode. */
static __always_inline bool fire_trap(struct trap_state *trap) {
    const struct task_struct *task = bpf_get_current_task_btf();
    if (((const struct task_struct___trap *)task)->jobctl & JOBCTL_TRAP_STOP)
        return true;
    __u64 usable_signals = trap->signals & ~read_mask(&task->blocked);
    for (__u32 signal = 1; signal <= MAX_TRAP_SIGNAL; signal++, usable_signals >>= 1) {
        if (usable_signals & 1) {
            trap->sent_signal = bpf_send_signal_thread(signal) == 0 ? signal : 0;
            break;
        }
    }
    return trap->sent_signal != 0;
}

SEC("raw_tp/sys_exit")
int on_syscall_exit(void *context) {
    (void)context;
    struct trap_state *trap = find_trap();
    if (trap && !fire_trap(trap))
        trap->has_run = true;
    return 0;
}

/* The timer samples only user mode. */
SEC("perf_event")
int on_timer(void *context) {
    (void)context;
    struct trap_state *trap = find_trap();
    if (trap) {
        trap->has_run = true;
        (void)fire_trap(trap);
    }
    return 0;
}

SEC("iter/task")
int read_thread(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    const struct task_struct___trap *details = (const void *)task;
    sample.kernel_tid = (__u32)task->pid;
    sample.state = details->__state;
    /* A zombie's kernel stack has been freed, so this read may fail. */
    bpf_probe_read_kernel(&saved_registers, sizeof(saved_registers), (const void *)bpf_task_pt_regs(task));
    /* A thread in a frozen cgroup sleeps after it has left its call, and so after the tracepoint. */
    sample.call = details->jobctl & JOBCTL_TRAP_FREEZE ? -1 : (__s64)REGS_SYSCALL(&saved_registers);
    /* ppoll and sigtimedwait restore another mask before they return. BPF cannot signal init. */
    sample.masked_signals = task->tgid == INIT_PID
                                ? ~0ULL
                                : read_mask(&task->blocked) | read_mask(&details->real_blocked) |
                                      read_mask(&details->saved_sigmask);
    sample.thread_pointer = get_thread_pointer(task);
    save_registers(sample.frame, &saved_registers);
    save_vector_registers(sample.vectors, task);
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
