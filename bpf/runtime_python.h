/* Walks the current thread's CPython frames, and sends each code object on first use. */
#pragma once

#include "runtime_frames.h"

enum {
    MAX_PYTHON_THREADS = 1024,
    FIRST_ENTRY_OWNER = 3,
    CODE_POINTER_TAGS = 3,
    DESCRIBED_CODES = 1 << 16
};

/* A two-way cache of code object fingerprints. An evicted or raced entry is only sent again. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, DESCRIBED_CODES / 2);
    __type(key, __u32);
    __type(value, __u64[2]);
} described_codes SEC(".maps");

static __always_inline bool is_current_thread(__u64 pthread) {
    return get_thread_pointer(bpf_get_current_task_btf()) - pthread <= THREAD_DESCRIPTOR_BYTES;
}

/*
 * Selects walk->candidate if it has frames and the current thread entered it after the selected state. A
 * thread has a state for each interpreter that it has entered. Returns true if no other state can be better.
 *
 * From 3.13, a flag marks the thread's current state. In 3.11 and 3.12, a thread may also run a state that
 * has another thread's ID, so the cframe nearest above the stack pointer decides. Before that, the first
 * state is selected, which is that of the newest interpreter.
 */
__noinline int select_python_state(struct runtime_scratch *walk, const struct python_layout *layout) {
    if (!walk || !layout || !walk->candidate)
        return false;
    bool is_own = is_current_thread(read_word(walk, walk->candidate + layout->thread_id));
    __u64 holder = walk->candidate;
    if (layout->thread_cframe)
        holder = read_word(walk, holder + layout->thread_cframe);
    else if (!is_own)
        return false;
    __u64 frame = read_word(walk, holder + layout->thread_frame);
    /* A state with only its sentinel frame is idle. */
    if (!frame || (layout->thread_base_frame && frame == read_word(walk, holder + layout->thread_base_frame)))
        return false;
    walk->has_own_state |= is_own;
    bool is_current = !layout->thread_cframe && layout->thread_status &&
                      read_word(walk, walk->candidate + layout->thread_status) & PYTHON_STATE_IS_CURRENT;
    __u64 distance = layout->thread_cframe ? holder - walk->stack_pointer : 0;
    if (is_current || !walk->frame || distance < walk->selected_distance) {
        walk->thread_state = walk->candidate;
        walk->selected_distance = distance;
        walk->frame = frame;
    }
    return is_current;
}

/* Advances to the next thread state of any interpreter. Returns false when the search ends. */
__noinline int try_next_python_thread(struct runtime_scratch *walk, const struct python_layout *layout) {
    if (!walk || !layout)
        return false;
    if (walk->candidate) {
        walk->candidate = read_word(walk, walk->candidate + layout->thread_next);
    } else if (walk->interpreter) {
        walk->candidate = read_word(walk, walk->interpreter + layout->interpreter_threads);
        walk->interpreter = read_word(walk, walk->interpreter + layout->interpreter_next);
    } else {
        return false;
    }
    return !select_python_state(walk, layout);
}

/*
 * Searches the interpreters' thread lists by pthread_self(). This works with or without the GIL held, and
 * with any C library. The previous result is reused if it is current, or if there is only one interpreter.
 */
__noinline int find_python_frame(struct runtime_scratch *walk, const struct python_layout *layout) {
    if (!walk || !layout)
        return false;
    walk->frame = walk->has_own_state = 0;
    walk->candidate = walk->thread_state;
    if (select_python_state(walk, layout))
        return true;
    walk->interpreter = read_word(walk, layout->interpreters);
    if (walk->has_own_state && (layout->thread_cframe || !layout->thread_status) &&
        !read_word(walk, walk->interpreter + layout->interpreter_next))
        return true;
    walk->frame = walk->candidate = walk->thread_state = walk->has_own_state = 0;
    for (int i = 0; i < MAX_PYTHON_THREADS && try_next_python_thread(walk, layout); i++)
        ;
    return walk->has_own_state != 0;
}

static __always_inline bool copy_object(const struct runtime_scratch *walk, __u64 capacity) {
    __u64 size = walk->object.size;
    barrier_var(size);
    if (size > capacity)
        size = capacity;
    struct object_event *event = bpf_ringbuf_reserve(&ring, sizeof(*event) + capacity, 0);
    if (!event)
        return false;
    *event = walk->object;
    event->size = bpf_probe_read_user(event + 1, (__u32)size, (const void *)event->address) ? 0 : (__u32)size;
    bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
    return true;
}

__noinline int send_python_object(struct runtime_scratch *walk, const struct python_layout *layout,
                                  enum runtime_record record, __u64 address) {
    if (!walk || !layout)
        return false;
    walk->object.header.flags = (__u16)record;
    walk->object.address = address;
    walk->object.size = (__u32)read_word(walk, address + PYTHON_LENGTH);
    if (record == RECORD_LINES) {
        walk->object.size += PYTHON_BYTES_DATA;
    } else {
        __u32 state = (__u32)read_word(walk, address + PYTHON_STRING_STATE);
        walk->object.size *= PYTHON_STRING_WIDTH(state);
        walk->object.size += state & PYTHON_STRING_IS_ASCII ? layout->ascii_text : layout->wide_text;
    }
    if (walk->object.size <= 256)
        return copy_object(walk, 256);
    return walk->object.size <= 2048 ? copy_object(walk, 2048) : copy_object(walk, MAX_OBJECT_BYTES);
}

static __always_inline __u64 mix_hash(__u64 hash, __u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 29;
}

/*
 * Code compiled by exec() is short-lived, and its successor may reuse all its addresses. The line table
 * length and the end of the file name distinguish the two.
 */
__noinline int hash_code_contents(struct runtime_scratch *walk, const struct python_layout *layout) {
    if (!walk || !layout)
        return false;
    __u64 word = read_word(walk, get_member(walk, layout->code_lines) + PYTHON_LENGTH);
    walk->object.code = mix_hash(walk->object.code, word);
    word = read_word(walk, get_member(walk, layout->code_file) + PYTHON_LENGTH);
    word = read_word(walk, get_member(walk, layout->code_file) + layout->ascii_text + word - sizeof(word));
    walk->object.code = mix_hash(walk->object.code, word);
    return true;
}

/* Sends the last code object read, and caches its fingerprint only after its events are queued. */
static __always_inline bool describe_python_code(struct runtime_scratch *walk,
                                                 const struct runtime_layout *runtime) {
    const struct python_layout *layout = &runtime->python;
    walk->object.first_line = (__u32)get_member(walk, layout->code_first_line);
    walk->object.code = mix_hash(runtime->salt, walk->object.first_line);
    walk->object.code = mix_hash(walk->object.code, get_member(walk, layout->code_name));
    walk->object.code = mix_hash(walk->object.code, get_member(walk, layout->code_file));
    walk->object.code = mix_hash(walk->object.code, get_member(walk, layout->code_lines));
    walk->object.code = mix_hash(walk->object.code, get_member(walk, layout->code_discriminator));
    if (walk->object.first_line == 1)
        hash_code_contents(walk, layout);
    walk->object.code |= 1;
    __u32 pair = (__u32)(walk->object.code >> 32) % (DESCRIBED_CODES / 2);
    __u64 *slots = bpf_map_lookup_elem(&described_codes, &pair);
    if (!slots || slots[0] == walk->object.code || slots[1] == walk->object.code)
        return true;
    walk->object.header = walk->event.header;
    if (!send_python_object(walk, layout, RECORD_NAME, get_member(walk, layout->code_name)) ||
        !send_python_object(walk, layout, RECORD_FILE, get_member(walk, layout->code_file)) ||
        !send_python_object(walk, layout, RECORD_LINES, get_member(walk, layout->code_lines)))
        return false;
    slots[1] = slots[0];
    slots[0] = walk->object.code;
    return true;
}

/* Returns false after the last frame. */
__noinline int step_python_frame(struct runtime_scratch *walk, const struct runtime_layout *runtime) {
    if (!walk || !runtime || !walk->frame || !read_structure(walk, walk->frame, runtime->python.frame_bytes))
        return false;
    const struct python_layout *layout = &runtime->python;
    struct interpreted_frame *frame = get_current_frame(walk);
    __u64 code = get_member(walk, layout->frame_code) & ~(__u64)CODE_POINTER_TAGS;
    walk->frame = get_member(walk, layout->frame_previous);
    frame->code = 0;
    frame->position = (__u32)get_member(walk, layout->frame_position);
    frame->is_entry = layout->entry_mark == PYTHON_ENTRY_ALWAYS ||
                      (__u8)get_member(walk, layout->frame_entry) >=
                          (layout->entry_mark == PYTHON_ENTRY_FLAG ? 1 : FIRST_ENTRY_OWNER);
    if ((frame->is_entry && layout->entry_mark == PYTHON_ENTRY_FRAME) ||
        !read_structure(walk, code, layout->code_bytes))
        return finish_frame(walk);
    if (layout->code_instructions) {
        /* A frame that has not reached its first instruction is still part of the call. */
        frame->position -= (__u32)code + layout->code_instructions;
        if ((__s32)frame->position < 2 * (__s32)get_member(walk, layout->code_first_traceable))
            return finish_frame(walk);
    }
    if (!describe_python_code(walk, runtime))
        return false;
    frame->code = walk->object.code;
    return finish_frame(walk);
}
