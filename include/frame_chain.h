/* The layout of an interpreter's frame list, which the hook reads to distinguish call stacks. */
#pragma once

#include "runtime_events.h"
#include "shared.h"

enum {
    CHAIN_LOCKED_FUNCTIONS = 4,
    STATE_PERMANENT = 1,
    STATE_IS_CURRENT = PYTHON_STATE_IS_CURRENT,
    /* Offsets of a state's interpreter and of the next interpreter, in a version without state_status. */
    STATE_INTERPRETER = 16,
    INTERPRETER_NEXT = 0,
    /* Offsets in a chunk of frames. */
    CHUNK_PREVIOUS = 0,
    CHUNK_SIZE = 8,
    /* Offsets from a running generator's node in its thread's generator list. */
    GENERATOR_PREVIOUS = 8,
    GENERATOR_FRAME = 32,
};

/*
 * The hook reads a frame only if it is on the C stack, in one of the thread state's chunks, or next in the
 * state's list of running generators. For any other frame, the call goes through the probe.
 */
struct frame_chain {
    __u64 locked[CHAIN_LOCKED_FUNCTIONS]; /* allocator functions called with the interpreter lock held */
    __u64 interpreters;                   /* the address of the interpreter list's head */
    /* Field offsets. */
    __u16 state_chunk, state_generator;
    __u16 state_holder; /* or 0 if the state itself holds the innermost frame */
    __u16 holder_frame;
    __u8 frame_previous;
    __u8 frame_words[3];    /* together these identify a source location */
    __u16 state_base_frame; /* of the pointer to a sentinel frame that ends the list; 0 if there is none */
    __u16 state_status;     /* of the flags that include STATE_IS_CURRENT; 0 if there are none */
};

/*
 * A thread state that can be freed is read only while the thread control block points to it (so this thread
 * has not freed it) and inside a `locked` function (so no other thread has).
 */
struct chain_state {
    __u64 address;    /* ORed with STATE_PERMANENT if the state is never freed */
    __s64 tls_offset; /* of the pointer to the state, relative to the thread pointer */
};
