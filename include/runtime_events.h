/*
 * Language runtime layouts and events. CPython and Ruby keep their frames off the C stack, so BPF walks them
 * at allocation time and sends them before the stack event.
 */
#pragma once

#include "events.h"

enum python_entry_mark {
    PYTHON_ENTRY_ALWAYS,
    PYTHON_ENTRY_FLAG,  /* a flag byte is set in the frame called from C */
    PYTHON_ENTRY_FRAME, /* a shim frame with a different owner precedes the frame called from C */
};

/* Offsets in CPython's structures. A member that a version lacks is 0. */
struct python_layout {
    __u64 interpreters; /* the address of the interpreter list's head */
    __u16 interpreter_next, interpreter_threads;
    __u16 thread_next, thread_id, thread_frame, thread_cframe;
    __u8 frame_bytes, frame_previous, frame_code, frame_position, frame_entry;
    __u8 entry_mark;
    __u8 code_bytes, code_name, code_file, code_lines, code_first_line, code_first_traceable;
    __u8 code_instructions;
    __u8 code_discriminator; /* a word that distinguishes code objects that reuse an address */
    __u8 ascii_text, wide_text;
    __u16 thread_base_frame; /* from 3.15: the pointer to the sentinel that ends a thread's frame list */
    __u16 thread_status;     /* from 3.12: the flags that include PYTHON_STATE_IS_CURRENT */
};

/* Identical in all CPython versions. */
enum {
    PYTHON_LENGTH = 16, /* offset of the length in a str or bytes object */
    PYTHON_BYTES_DATA = 32,
    PYTHON_STRING_STATE = 32,
    PYTHON_STRING_IS_ASCII = 1 << 6,
    /* bound_gilstate: the state that its thread activated last. It stays set while the GIL is released. */
    PYTHON_STATE_IS_CURRENT = 1 << 3,
};
#define PYTHON_STRING_WIDTH(state) ((state) >> 2 & 7)

struct ruby_layout {
    __u64 frame_bytes;
    __u64 folds_rescue; /* a rescue or ensure frame replaces its enclosing frame */
};

struct v8_frames_layout {
    __u64 function_shared;
};

enum runtime_walk {
    WALK_NONE, /* the runtime's frames are on the C stack */
    WALK_PYTHON,
    WALK_RUBY,
    WALK_V8
};

/* How soon user space must read names from the process, before they change. */
enum runtime_urgency {
    URGENT_NEVER,
    URGENT_UNDER_PROBES, /* with a hook, the reader already polls every few milliseconds */
    URGENT_ALWAYS,
};

/* Value type of the `runtimes` map, keyed by instance. */
struct runtime_layout {
    __u32 walk;
    __u32 urgency;
    __u64 salt; /* changing it makes BPF resend every code object */
    union {
        struct python_layout python;
        struct ruby_layout ruby;
        struct v8_frames_layout v8;
    };
};

struct interpreted_frame {
    __u64 code;     /* 0 for a frame that tracebacks omit */
    __u32 position; /* within the code; for V8, the frame pointer's low half */
    __u32 is_entry; /* called from C: the frames up to here share one call of the interpreter loop */
};

enum runtime_record {
    RECORD_FIRST_FRAMES,
    RECORD_MORE_FRAMES,
    /* struct object_event */
    RECORD_NAME,
    RECORD_FILE,
    RECORD_LINES,
};

enum {
    FRAMES_PER_EVENT = 32,
    MAX_INTERPRETED_FRAMES = 512,
    MAX_OBJECT_BYTES = 65536
};

/* EVENT_RUNTIME, with an enum runtime_record in `flags`. Its timestamp matches the next stack event. */
struct frames_event {
    struct event_header header;
    __u64 count;
    struct interpreted_frame frames[FRAMES_PER_EVENT]; /* innermost first; only `count` are sent */
};

/* A copy of one part of a code object, which may be freed before user space could read it. */
struct object_event {
    struct event_header header;
    __u64 code, address;
    __u32 first_line;
    __u32 size; /* of the bytes that follow; 0 if they were not resident */
};

/* Per-thread scratch space for a frame walk, which is too large for the BPF stack. */
struct runtime_scratch {
    struct frames_event event;
    struct object_event object;
    __u64 word, words[32];
    __u64 thread_state, interpreter; /* the thread's cached state, and the next interpreter to search */
    __u64 candidate;                 /* the state being examined */
    __u64 stack_pointer, selected_distance; /* the distance is from stack_pointer to thread_state's cframe */
    __u64 has_own_state;                    /* a state with frames has this thread's ID */
    __u64 frame, last_frame;
    __u32 urgent, hides_frame;
};

static_assert(sizeof(struct runtime_layout) == 56, "no padding");
static_assert(sizeof(struct object_event) == 48, "no padding");
