/*
 * Reports executable file mappings in event order. Includes the path, because the mapping may no longer exist
 * when the event is read.
 */
#pragma once

#include "ring.h"

enum {
    MAX_PATH_STEPS = 48
};

struct path_walk {
    __u64 dentry, mount;
};

static __always_inline bool walk_is_at_root(const struct path_walk *walk) {
    struct task_struct *task = bpf_get_current_task_btf();
    return walk->dentry == (__u64)BPF_CORE_READ(task, fs, root.dentry) &&
           walk->mount == (__u64)BPF_CORE_READ(task, fs, root.mnt);
}

enum walk_result {
    WALK_CONTINUE,
    WALK_DONE,
    WALK_TOO_LONG
};

static __noinline int leave_mount(struct path_walk *walk) {
    __u64 offset = (__u64) & ((struct mount *)0)->mnt;
    struct mount *mount = (struct mount *)(walk->mount - offset);
    struct mount *parent = BPF_CORE_READ(mount, mnt_parent);
    walk->dentry = (__u64)BPF_CORE_READ(mount, mnt_mountpoint);
    walk->mount = (__u64)parent + offset;
    return parent == mount ? WALK_DONE : WALK_CONTINUE;
}

/* Advances `walk` one path component towards the process's root directory. */
__noinline int walk_path(struct path_walk *walk, struct code_event *event) {
    if (!walk || !event || walk_is_at_root(walk))
        return WALK_DONE;
    struct dentry *dentry = (struct dentry *)walk->dentry;
    struct vfsmount *mount = (struct vfsmount *)walk->mount;
    if (dentry == BPF_CORE_READ(mount, mnt_root))
        return leave_mount(walk);
    const unsigned char *name = BPF_CORE_READ(dentry, d_name.name);
    __u64 used = event->path_length;
    barrier_var(used);
    if (used >= EVENT_PATH_SIZE)
        return WALK_TOO_LONG;
    long length = bpf_probe_read_kernel_str(event->path + used, EVENT_NAME_SIZE, name);
    if (length <= 0)
        return WALK_TOO_LONG;
    event->path_length += (__u32)length;
    walk->dentry = (__u64)BPF_CORE_READ(dentry, d_parent);
    return walk->dentry == (__u64)dentry ? WALK_DONE : WALK_CONTINUE;
}

static __noinline void describe_file(struct code_event *event, struct file *file) {
    struct path_walk walk = {(__u64)BPF_CORE_READ(file, f_path.dentry),
                             (__u64)BPF_CORE_READ(file, f_path.mnt)};
    event->inode = BPF_CORE_READ(file, f_inode, i_ino);
    event->generation = BPF_CORE_READ(file, f_inode, i_generation);
    event->device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
    event->path_length = 0;
    int result = file ? WALK_CONTINUE : WALK_DONE;
    for (int step = 0; step < MAX_PATH_STEPS && result == WALK_CONTINUE; step++)
        result = walk_path(&walk, event);
    if (result != WALK_DONE)
        event->path_length = 0;
}

/*
 * thread->event holds the mapping's flags, address and size, and its file offset in `origin`. If `file` is 0,
 * its fields read as 0.
 */
__noinline int send_code(struct thread_state *thread, __u64 file) {
    if (!thread)
        return 0;
    struct code_event *event = bpf_ringbuf_reserve(&ring, sizeof(*event), 0);
    if (!event) {
        count_loss(lifecycle);
        return 0;
    }
    event->header = thread->event.header;
    event->header.type = EVENT_CODE;
    event->header.time_ns = bpf_ktime_get_ns();
    event->start = thread->event.address;
    event->end = thread->event.address + thread->event.size;
    event->offset = thread->event.origin;
    describe_file(event, (struct file *)file);
    bpf_ringbuf_submit(event, file ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return 0;
}

static __noinline __u64 get_file_by_fd(__u32 descriptor) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    __u64 file = 0;
    if (descriptor < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + descriptor);
    return file;
}

static long record_mapping(struct task_struct *task, struct vm_area_struct *area,
                           struct found_mapping **result) {
    enum {
        VM_MAYSHARE = 0x80
    };
    struct found_mapping *found = *result;
    (void)task;
    found->start = area->vm_start;
    found->end = area->vm_end;
    found->offset = area->vm_pgoff * settings.page_size;
    found->shared = area->vm_flags & VM_MAYSHARE;
    found->file = (__u64)BPF_CORE_READ(area, vm_file);
    return 0;
}

/* Fills thread->found. Fails while another thread changes the mappings, and before Linux 5.17. */
static __noinline bool find_mapping(struct thread_state *thread, __u64 address) {
    struct found_mapping *found = &thread->found;
    return settings.has_find_vma &&
           bpf_find_vma(bpf_get_current_task_btf(), address, record_mapping, &found, 0) == 0;
}

/* Reports a mapping created by exec. On failure, user space falls back to /proc. */
static __noinline void send_code_at(struct thread_state *thread, __u64 address) {
    if (!find_mapping(thread, address))
        return;
    thread->event.address = thread->found.start;
    thread->event.size = thread->found.end - thread->found.start;
    thread->event.origin = thread->found.offset;
    send_code(thread, thread->found.file);
}

/*
 * Stops a ptraced thread before it returns to user space. These signals are ignored by default, so the
 * program continues if the tracer dies first.
 */
static __noinline __u16 hold_thread(const struct traced_entry *process, const struct thread_state *thread) {
    enum {
        SIGCHLD = 17,
        SIGURG = 23,
        SIGWINCH = 28
    };
    struct task_struct *task = bpf_get_current_task_btf();
    if (!(process->flags & TRACE_HOLD) || !task->ptrace)
        return 0;
    __u64 unblocked = ~task->blocked.sig[0] << 1;
    __s32 signal = unblocked >> SIGCHLD & 1 ? SIGCHLD : unblocked >> SIGURG & 1 ? SIGURG : SIGWINCH;
    __s32 tid = thread->event.header.tid;
    if (!(unblocked >> signal & 1) || bpf_map_update_elem(&holds, &tid, &signal, BPF_ANY))
        return 0;
    if (bpf_send_signal_thread((__u32)signal) == 0)
        return EVENT_HELD;
    bpf_map_delete_elem(&holds, &tid);
    return 0;
}
