/* Walks the Ruby frames of the current thread. */
#pragma once

#include "runtime_frames.h"

/* Identical in all Ruby versions. */
enum {
    RUBY_CONTEXT_STACK = 0,
    RUBY_CONTEXT_STACK_WORDS = 8,
    RUBY_CONTEXT_FRAME = 16,
    RUBY_CONTEXT_BYTES = 24,
    RUBY_FRAME_POSITION = 0,
    RUBY_FRAME_CODE = 16,
    RUBY_FRAME_ENVIRONMENT = 32,
    RUBY_FRAME_HEAD_BYTES = 40,
    RUBY_FLAG_ENTERED = 0x20,
    RUBY_FLAG_C_FRAME = 0x80,
    RUBY_KIND_MASK = 0x7fff0000,
    RUBY_KIND_RESCUE = 0x78880000,
};

enum {
    RUBY_MAX_STACK_WORDS = 1 << 28,
    RUBY_SEARCHED_MODULES = 4,
    RUBY_SEARCHED_WORDS = 24
};

/* Starts the walk at the execution context that walk->thread_state points to, if it is valid. */
__noinline int try_ruby_context(struct runtime_scratch *walk, const struct ruby_layout *layout) {
    __u64 context = walk && layout ? read_word(walk, walk->thread_state) : 0;
    if (!context || !read_structure(walk, context, RUBY_CONTEXT_BYTES))
        return false;
    __u64 words = get_member(walk, RUBY_CONTEXT_STACK_WORDS);
    __u64 end = get_member(walk, RUBY_CONTEXT_STACK) + words * sizeof(__u64);
    walk->frame = get_member(walk, RUBY_CONTEXT_FRAME);
    walk->hides_frame = false;
    walk->last_frame = end - 2 * layout->frame_bytes; /* the outermost frame is a dummy */
    return words < RUBY_MAX_STACK_WORDS && walk->frame > get_member(walk, RUBY_CONTEXT_STACK) &&
           walk->frame < end && (end - walk->frame) % layout->frame_bytes == 0;
}

/* glibc's thread control block points to the DTV, which has two words per module. */
__noinline int search_ruby_module(struct runtime_scratch *walk, const struct ruby_layout *layout,
                                  __u64 module) {
    if (!walk)
        return false;
    __u64 vector = read_word(walk, get_thread_pointer(bpf_get_current_task_btf()) + TLS_VECTOR_OFFSET);
    walk->thread_state = read_word(walk, vector + module * 2 * sizeof(__u64));
    if (!walk->thread_state || walk->thread_state == ~0ULL)
        return false;
    for (int i = 0; i < RUBY_SEARCHED_WORDS; i++, walk->thread_state += sizeof(__u64))
        if (try_ruby_context(walk, layout))
            return true;
    return false;
}

/* The context is in a thread-local variable with no symbol since Ruby 3.3, so match it by layout. */
static __always_inline bool find_ruby_frame(struct runtime_scratch *walk, const struct ruby_layout *layout) {
    if (walk->thread_state && try_ruby_context(walk, layout))
        return true;
    for (__u64 module = 1; module <= RUBY_SEARCHED_MODULES; module++)
        if (search_ruby_module(walk, layout, module))
            return true;
    walk->thread_state = 0;
    return false;
}

/* Returns false after the last frame. */
__noinline int step_ruby_frame(struct runtime_scratch *walk, const struct ruby_layout *layout) {
    if (!walk || !layout || walk->frame > walk->last_frame ||
        !read_structure(walk, walk->frame, RUBY_FRAME_HEAD_BYTES))
        return false;
    walk->frame += layout->frame_bytes;
    __u64 flags = read_word(walk, get_member(walk, RUBY_FRAME_ENVIRONMENT));
    if (flags & RUBY_FLAG_C_FRAME || !get_member(walk, RUBY_FRAME_POSITION))
        return true;
    *get_current_frame(walk) =
        (struct interpreted_frame){.code = get_member(walk, RUBY_FRAME_CODE),
                                   .position = (__u32)get_member(walk, RUBY_FRAME_POSITION),
                                   .is_entry = (flags & RUBY_FLAG_ENTERED) != 0};
    if (walk->hides_frame)
        get_current_frame(walk)->code = 0;
    walk->hides_frame = layout->folds_rescue && (flags & RUBY_KIND_MASK) == RUBY_KIND_RESCUE;
    return finish_frame(walk);
}
