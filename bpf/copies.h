/*
 * A program that moves its code, for example onto huge pages, also copies the breakpoints, and the kernel
 * raises SIGTRAP for a breakpoint outside its file. BPF therefore stops the program before it can run the
 * copy, and user space removes the breakpoints. This applies while a process may have breakpoints, even if it
 * is not traced.
 */
#pragma once

#include "code.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 65536);
    __type(key, __s32);
    __type(value, struct probed_files);
} probed SEC(".maps");

/* Keyed by inode; addresses are relative to the code start. Links can survive exec or be system-wide. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, struct probed_file);
} probed_inodes SEC(".maps");

/* Separate from the main ring buffer, which may be full or have a backlog. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} copies SEC(".maps");

enum {
    PAGES_PER_SEARCH = 256
};

enum search_result {
    SEARCH_CONTINUE,
    SEARCH_FOUND,
    SEARCH_FAILED
};

/* A recent copy is resident, so the first unreadable page ends the search. */
__noinline int search_pages(__u64 address, __u64 end, __u64 expected) {
    for (int i = 0; i < PAGES_PER_SEARCH; i++, address += MIN_PAGE_BYTES) {
        __u64 word;
        if (address >= end || bpf_probe_read_user(&word, sizeof(word), (const void *)address))
            return SEARCH_FAILED;
        if (word == expected)
            return SEARCH_FOUND;
    }
    return SEARCH_CONTINUE;
}

static __always_inline bool is_breakpoint(__u64 word) {
    return (word & ((1ULL << 8 * BREAKPOINT_BYTES) - 1)) == BREAKPOINT_INSTRUCTION;
}

/* Whether a page in [start, end) has `breakpoint` and the code after it at the same page offset. */
__noinline int has_breakpoint_copy(__u64 start, __u64 end, __u64 breakpoint) {
    __u64 word = read_user_word(breakpoint);
    if (!is_breakpoint(word))
        return false;
    start += breakpoint % MIN_PAGE_BYTES;
    for (int i = 0; i < PAGES_PER_SEARCH; i++, start += PAGES_PER_SEARCH * MIN_PAGE_BYTES) {
        int result = search_pages(start, end, word);
        if (result != SEARCH_CONTINUE)
            return result == SEARCH_FOUND;
    }
    return false;
}

/* The permission check of kill(). The process may have changed its user since the probes were attached. */
static __noinline bool can_tracer_continue(void) {
    const struct cred *credentials = bpf_get_current_task_btf()->group_leader->real_cred;
    return settings.has_cap_kill || credentials->uid.val == settings.uid ||
           credentials->suid.val == settings.uid;
}

/* If the tracer dies first, the process stays stopped; continuing would crash it. */
static __noinline void stop_for_repair(__u64 start, __u64 end) {
    enum {
        SIGSTOP = 19
    };
    struct copy_event *event = bpf_ringbuf_reserve(&copies, sizeof(*event), 0);
    if (!event)
        return;
    event->start = start;
    event->end = end;
    event->pid = get_pid(bpf_get_current_task_btf());
    event->is_stopped = can_tracer_continue() && bpf_send_signal_thread(SIGSTOP) == 0;
    bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}

static __noinline void report_lost_probes(void) {
    const struct traced_entry *process = get_current_process();
    const struct thread_state *thread = process ? get_current_thread(process) : nullptr;
    if (thread)
        send_task_event(EVENT_PROBES_LOST, bpf_get_current_task_btf(), process->instance, 0,
                        hold_thread(process, thread));
}

enum range_change {
    RANGE_UNMAPPED,
    RANGE_REPLACED,
    RANGE_MADE_EXECUTABLE
};

__noinline int guard_file(struct probed_file *file, enum range_change change, __u64 start, __u64 end) {
    if (!file || !file->first)
        return 0;
    bool overlaps = start <= file->last && file->first < end;
    if (change == RANGE_UNMAPPED) {
        /* Unloading a library also unmaps its data. */
        if (start <= file->first && file->data < end)
            file->first = 0;
    } else if (change == RANGE_REPLACED && overlaps) {
        file->replaced = true;
        stop_for_repair(start, end);
        report_lost_probes();
    } else if (change == RANGE_MADE_EXECUTABLE && overlaps && file->replaced) {
        /* The code may have been copied into the new mapping only now. */
        report_lost_probes();
    } else if (change == RANGE_MADE_EXECUTABLE && !overlaps && has_breakpoint_copy(start, end, file->first)) {
        /* Repair the copy before it is remapped, because other threads could then execute it. */
        stop_for_repair(start, end);
    }
    return 0;
}

static __noinline struct probed_files *get_probed_files(struct task_struct *task) {
    __s32 pid = get_pid(task);
    return bpf_map_lookup_elem(&probed, &pid);
}

static __noinline void guard_range(enum range_change change, __u64 start, __u64 size) {
    struct probed_files *files = get_probed_files(bpf_get_current_task_btf());
    for (int i = 0; files && i < MAX_PROBED_FILES; i++)
        guard_file(&files->files[i], change, start, start + round_up_to_page(size));
}

static __noinline void delete_probed_files(struct task_struct *task) {
    __s32 pid = get_pid(task);
    if (bpf_map_lookup_elem(&probed, &pid))
        bpf_map_delete_elem(&probed, &pid);
}

static __noinline void inherit_probed_files(struct task_struct *parent, struct task_struct *child) {
    const struct probed_files *files = get_probed_files(parent);
    __s32 pid = get_pid(child);
    if (files)
        bpf_map_update_elem(&probed, &pid, files, BPF_ANY);
    else
        delete_probed_files(child);
}

/* A program that starts with breakpoints may move its code before user space handles the exec event. */
static __noinline void guard_new_program(struct task_struct *task) {
    static const struct probed_files empty;
    delete_probed_files(task);
    __u64 inode = task->mm->exe_file->f_inode->i_ino, code = task->mm->start_code & -settings.page_size;
    const struct probed_file *known = bpf_map_lookup_elem(&probed_inodes, &inode);
    if (!known || !is_breakpoint(read_user_word(code + known->first)))
        return;
    __s32 pid = get_pid(task);
    if (pid != NULL_PID)
        bpf_map_update_elem(&probed, &pid, &empty, BPF_ANY);
    struct probed_files *files = bpf_map_lookup_elem(&probed, &pid);
    if (files)
        files->files[0] =
            (struct probed_file){code + known->first, code + known->last, code + known->data, false};
}
