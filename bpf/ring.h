/*
 * Sends events. As the ring buffer fills, stacks are truncated first, then allocations are dropped, then
 * frees. The remaining space is reserved for process lifecycle events.
 */
#pragma once

#include "state.h"

enum fill_level { /* in 64ths of the ring */
    FILL_WAKES_READER = 1,
    FILL_TRUNCATES_STACKS = 40,
    FILL_DROPS_ALLOCATIONS = 52,
    FILL_DROPS_RELEASES = 62,
};

static __always_inline bool ring_has_reached(enum fill_level level) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) >= settings.ring_bytes / 64 * level;
}

/* A wakeup costs the target more than the rest of a probe, so the reader is woken once per batch. */
static __always_inline __u64 get_batched_wakeup(void) {
    if (!reader_asleep || !ring_has_reached(FILL_WAKES_READER))
        return BPF_RB_NO_WAKEUP;
    reader_asleep = 0;
    return BPF_RB_FORCE_WAKEUP;
}

static __noinline void send_range(struct thread_state *thread, enum event_type type, __u64 address,
                                  __u64 other) {
    struct range_event *event = nullptr;
    if (!ring_has_reached(FILL_DROPS_RELEASES))
        event = bpf_ringbuf_reserve(&ring, sizeof(*event), 0);
    if (!event) {
        __sync_fetch_and_add(type == EVENT_UNMAP ? &losses.unmaps : &losses.releases, 1);
        return;
    }
    event->header = thread->event.header;
    event->header.type = (__u16)type;
    event->header.flags = 0;
    event->address = address;
    event->other = other;
    event->start_ns = thread->call_start_ns;
    bpf_ringbuf_submit(event, get_batched_wakeup());
}

/* The caller fills in the remaining fields and submits the event. */
static __always_inline struct task_event *begin_task_event(enum event_type type, struct task_struct *task,
                                                           __u32 instance) {
    struct task_event *event = bpf_ringbuf_reserve(&ring, sizeof(*event), 0);
    if (!event) {
        count_loss(lifecycle);
        return nullptr;
    }
    *event = (struct task_event){.header = {.type = (__u16)type, .instance = instance}};
    event->header.pid = get_pid(task);
    event->header.tid = get_tid(task);
    event->header.time_ns = bpf_ktime_get_ns();
    bpf_probe_read_kernel(event->comm, sizeof(event->comm), task->comm);
    return event;
}

static __noinline void send_task_event(enum event_type type, struct task_struct *task, __u32 instance,
                                       __u32 previous, __u16 flags) {
    struct task_event *event = begin_task_event(type, task, instance);
    if (!event)
        return;
    event->previous = previous;
    event->header.flags = flags;
    bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}
