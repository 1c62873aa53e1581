/*
 * V8's garbage collector moves young-generation functions within milliseconds. For each frame in the frame
 * pointer chain, this sends the function's SharedFunctionInfo, which is in the old generation. User space
 * does the full unwind.
 */
#pragma once

#include "runtime_frames.h"

/* Layout of the words at and below a frame pointer. */
enum {
    V8_FRAME_FUNCTION = 0,
    V8_FRAME_CONTEXT = 8,
    V8_FRAME_CALLER = 16,
    V8_FRAME_BYTES = 24
};

/* Returns false after the last frame. */
__noinline int step_v8_frame(struct runtime_scratch *walk, const struct v8_frames_layout *layout) {
    if (!walk || !layout || walk->frame <= walk->last_frame ||
        !read_structure(walk, walk->frame - V8_FRAME_CALLER, V8_FRAME_BYTES))
        return false;
    walk->last_frame = walk->frame;
    walk->frame = get_member(walk, V8_FRAME_CALLER);
    if (!(get_member(walk, V8_FRAME_FUNCTION) & get_member(walk, V8_FRAME_CONTEXT) & 1))
        return true;
    __u64 shared = read_word(walk, get_member(walk, V8_FRAME_FUNCTION) - 1 + layout->function_shared);
    *get_current_frame(walk) =
        (struct interpreted_frame){.code = shared, .position = (__u32)walk->last_frame};
    return finish_frame(walk);
}
