/* Helpers shared by the interpreter frame walkers: structure reads and batched frame output. */
#pragma once

#include "ring.h"

/* Inlined: Linux 6.1 limits call depth to 8, and the walkers start at 5. Returns 0 if the read fails. */
static __always_inline __u64 read_word(struct runtime_scratch *walk, __u64 address) {
    bpf_probe_read_user(&walk->word, sizeof(walk->word), (const void *)address);
    return walk->word;
}

static __always_inline bool read_structure(struct runtime_scratch *walk, __u64 address, __u8 size) {
    return bpf_probe_read_user(walk->words, size, (const void *)address) == 0;
}

/* Returns a member of the last structure read. For a narrow member, the high bits hold adjacent ones. */
static __always_inline __u64 get_member(const struct runtime_scratch *walk, __u8 offset) {
    return walk->words[offset / 8] >> offset % 8 * 8;
}

/* Returns false if the ring buffer is full. */
__noinline int flush_frames(struct runtime_scratch *walk) {
    if (!walk)
        return false;
    __u64 count = walk->event.count;
    if (count == 0 || count > FRAMES_PER_EVENT)
        return true;
    __u64 size = __builtin_offsetof(struct frames_event, frames) + count * sizeof(struct interpreted_frame);
    long failed = bpf_ringbuf_output(&ring, &walk->event, size, BPF_RB_NO_WAKEUP);
    walk->event.header.flags = RECORD_MORE_FRAMES;
    walk->event.count = 0;
    return !failed;
}

/* The caller fills in the frame, and then calls finish_frame(). */
static __always_inline struct interpreted_frame *get_current_frame(struct runtime_scratch *walk) {
    return &walk->event.frames[walk->event.count % FRAMES_PER_EVENT];
}

static __always_inline bool finish_frame(struct runtime_scratch *walk) {
    return ++walk->event.count < FRAMES_PER_EVENT || flush_frames(walk);
}
