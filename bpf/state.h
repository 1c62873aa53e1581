/*
 * BPF maps, and the lookups that every program starts with.
 *
 * Uprobe programs can be preempted, so nothing here is per-CPU, and no function may use more than 48 bytes of
 * stack (the build checks): the kernel would give it a per-CPU private stack, which a preempting task
 * overwrites. Larger data is stored in struct thread_state.
 */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "events.h"
#include "mapping_calls.h"
#include "runtime_events.h"
#include "settings.h"

#include "arch/native.h"

#define NULL_PID 0
#define count_loss(cause) __sync_fetch_and_add(&losses.cause, 1)

const volatile struct settings settings;

struct loss_counts losses;
__u32 last_instance;
/* Set once to stop all events, so that the final report is consistent across processes. */
__u32 stopped;
/* Set by user space before it waits; cleared by the first event that wakes it. */
__u32 reader_asleep;
__u32 link_counts[LINK_COUNTS];
__u64 short_stack_calls[MAPPING_CALL_SLOTS];

enum {
    MAX_PENDING = 4,
    MAX_REENTRIES = 2,
    USAGE_BATCH = 32,
    USAGE_DELAY_NS = 1000000
};

/* An allocator call whose result has not been seen yet. */
struct pending_call {
    __u64 sp; /* at function entry, locating the return address */
    __u64 return_address;
    __u64 pointer, size, count;
    union probe_cookie probe;
    __u64 sample_bytes;
    bool sampled;
    bool realloc_pending; /* the old block was tracked, and has moved to its pending address */
};

struct found_mapping {
    __u64 start, end, offset, file;
    bool shared;
};

struct thread_state {
    struct stack_event event; /* the next event, staged until ring buffer space is reserved */
    struct runtime_scratch runtime;
    struct traced_entry child_entry;
    __u64 arguments[PROBE_REGISTERS];

    struct pending_call entered; /* the call being entered */
    struct pending_call skipped; /* the last unsampled call that may tail-call another function */
    struct pending_call pending[MAX_PENDING];
    __u32 depth;
    __u32 reentry_count; /* see is_same_call() */

    bool is_cold;   /* the previous stack was sent over COLD_AFTER_NS earlier */
    bool has_holes; /* the previous stack had unreadable pages */
    __u64 until_sample, drawn_mean;
    struct found_mapping found;
    __u64 call_start_ns, size_before, segment_size; /* of the system call in progress */
    struct probe_usage usage;
    __u64 flushed_ns; /* the last event's timestamp, which avoids a clock read */
};

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __s32);
    __type(value, struct traced_entry);
} processes SEC(".maps");

/* Maps a TID to the signal that was sent only to stop that thread. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1024);
    __type(key, __s32);
    __type(value, __s32);
} holds SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread_state);
} threads SEC(".maps");

/* Thread states by TID, for threads that got no task storage in `threads`. Kept until thread exit. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __s32);
    __type(value, struct thread_state);
} fallback_threads SEC(".maps");

/*
 * Returns the number of a struct pid in the tracer's namespace, or NULL_PID outside it. The kernel's helper
 * fails for a task in a nested namespace. This is a global function so that it is verified once, not at every
 * call.
 */
__noinline __s32 get_namespace_pid(__u64 pid_address) {
    struct pid *pid = (struct pid *)pid_address;
    __u32 level = BPF_CORE_READ(pid, level);
    for (__u32 i = 0; i <= 32 && i <= level; i++) {
        /* Otherwise clang 22 merges both bounds into one inequality test, which Linux 6.1 cannot bound. */
        barrier_var(i);
        struct upid *upid = (struct upid *)((char *)pid->numbers + i * bpf_core_type_size(struct upid));
        if (BPF_CORE_READ(upid, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(upid, nr);
    }
    return NULL_PID;
}

static __always_inline __s32 get_tid(struct task_struct *task) {
    return settings.pid_namespace ? get_namespace_pid((__u64)BPF_CORE_READ(task, thread_pid)) : task->pid;
}

static __always_inline __s32 get_pid(struct task_struct *task) {
    if (settings.pid_namespace)
        return get_namespace_pid((__u64)BPF_CORE_READ(task, group_leader, thread_pid));
    return task->tgid;
}

/* Returns nullptr for an untraced process. Probes can fire in those, so every program checks this first. */
static __noinline struct traced_entry *get_current_process(void) {
    __s32 pid = get_pid(bpf_get_current_task_btf());
    return stopped ? nullptr : bpf_map_lookup_elem(&processes, &pid);
}

/*
 * These kernels cannot create task storage on a CPU where a task was preempted inside the helper, but lookups
 * still succeed.
 */
static __always_inline bool can_storage_create_fail(void) {
    return bpf_core_type_exists(btf_bpf_task_storage_get_recur);
}

/* Before Linux 6.2, which added struct bpf_list_head, lookups can fail too. */
static __always_inline bool can_storage_lookup_fail(void) {
    return !bpf_core_type_exists(struct bpf_list_head) && !can_storage_create_fail();
}

static __always_inline struct thread_state *get_task_storage(struct task_struct *task, __u64 flags) {
    return can_storage_lookup_fail() ? nullptr : bpf_task_storage_get(&threads, task, nullptr, flags);
}

static __always_inline bool can_storage_fail(void) {
    return can_storage_create_fail() || can_storage_lookup_fail();
}

static __always_inline struct thread_state *get_thread_state(struct task_struct *task) {
    static const struct thread_state zeroed;
    if (settings.fails_thread_storage && task->pid != task->tgid)
        return nullptr;
    if (!can_storage_fail())
        return get_task_storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE);
    struct thread_state *thread = get_task_storage(task, 0);
    if (thread)
        return thread;
    __s32 tid = task->pid;
    thread = bpf_map_lookup_elem(&fallback_threads, &tid);
    if (!thread)
        thread = get_task_storage(task, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (thread)
        return thread;
    bpf_map_update_elem(&fallback_threads, &tid, &zeroed, BPF_ANY);
    return bpf_map_lookup_elem(&fallback_threads, &tid);
}

/* Deletes the `fallback_threads` entry. The kernel frees task storage automatically. */
static __always_inline void delete_thread_state(__s32 tid) {
    if (can_storage_fail() && bpf_map_lookup_elem(&fallback_threads, &tid))
        bpf_map_delete_elem(&fallback_threads, &tid);
}

static __noinline struct thread_state *get_current_thread(const struct traced_entry *process) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread_state *thread = get_thread_state(task);
    if (!thread) {
        count_loss(no_state);
        return nullptr;
    }
    if (thread->event.header.instance != process->instance) {
        thread->event.header.instance = process->instance;
        thread->event.header.pid = get_pid(task);
        thread->event.header.tid = get_tid(task);
        thread->depth = thread->reentry_count = 0;
        thread->skipped.sp = 0;
    }
    return thread;
}

/* Flushes in batches to avoid cache line contention between threads. */
static __always_inline void flush_usage(struct traced_entry *process, struct thread_state *thread) {
    if (thread->usage.hits + thread->usage.stacks + thread->usage.mappings < USAGE_BATCH &&
        thread->event.header.time_ns - thread->flushed_ns < USAGE_DELAY_NS)
        return;
    thread->flushed_ns = thread->event.header.time_ns;
    __sync_fetch_and_add(&process->usage.hits, thread->usage.hits);
    __sync_fetch_and_add(&process->usage.stepped, thread->usage.stepped);
    __sync_fetch_and_add(&process->usage.returns, thread->usage.returns);
    __sync_fetch_and_add(&process->usage.foreign_hits, thread->usage.foreign_hits);
    __sync_fetch_and_add(&process->usage.stacks, thread->usage.stacks);
    __sync_fetch_and_add(&process->usage.stack_bytes, thread->usage.stack_bytes);
    __sync_fetch_and_add(&process->usage.stack_ns, thread->usage.stack_ns);
    __sync_fetch_and_add(&process->usage.mappings, thread->usage.mappings);
    __sync_fetch_and_add(&process->usage.mapping_ns, thread->usage.mapping_ns);
    __sync_fetch_and_add(&process->usage.unmatched_frees, thread->usage.unmatched_frees);
    thread->usage = (struct probe_usage){0};
}

static __always_inline __u64 round_up_to_page(__u64 size) {
    return (size + settings.page_size - 1) & -settings.page_size;
}
