/* Decodes an allocator function's arguments and result. Shared by BPF, user space and the hook. */
#pragma once

#include "shared.h"

enum call_kind {
    CALL_ALLOCATE,      /* returns the block, or nullptr */
    CALL_ALLOCATE_INTO, /* stores the block through the pointer argument, and returns 0 */
    CALL_RESIZE,        /* returns the new block; nullptr keeps the old one, unless the size is 0 */
    CALL_EXPAND,        /* in place, to between size and size + count bytes; returns the usable size */
    CALL_RELEASE,
    CALL_DUPLICATE, /* returns a block sized to the string that it holds, or nullptr */
};

/*
 * Arguments are numbered from 1 to 4; 0 means absent. Except for CALL_EXPAND, the requested size is size *
 * count.
 */
struct call_shape {
    __u8 kind;
    __u8 pointer, size, count;
};

/* Returns the requested size, saturating on overflow. Ignores `count` if `shape` has none. */
SHARED_INLINE __u64 call_get_size(struct call_shape shape, __u64 size, __u64 count) {
    if (!shape.count || shape.kind == CALL_EXPAND)
        return size;
    __u64 max_size = count ? ~0ULL / count : ~0ULL;
    __asm__("" : "+r"(max_size)); /* prevents a 128-bit multiplication, which BPF lacks */
    return size > max_size ? ~0ULL : size * count;
}

/* Whether the pointer argument's block may be freed, or reused by another thread, during the call. */
SHARED_INLINE bool call_is_resize(unsigned kind) {
    return kind == CALL_RESIZE || kind == CALL_EXPAND;
}

/* Whether the size is known, and the call can be sampled, only after it returns. */
SHARED_INLINE bool call_is_sized_by_result(unsigned kind) {
    return kind == CALL_EXPAND || kind == CALL_DUPLICATE;
}

/* Returns the size of a string in the target's memory, including the NUL. */
#ifdef __bpf__
static __u64 call_get_string_size(__u64 address);
#else
SHARED_INLINE __u64 call_get_string_size(__u64 address) {
    const volatile char *text =
        (const char *)address; /* volatile prevents a call to strlen(), which the hook lacks */
    __u64 size = 0;
    while (text[size++])
        continue;
    return size;
}
#endif

struct call_outcome {
    __u64 address, size; /* of the new block; the address is 0 if there is none */
    bool old_block_kept; /* a resize failed, and the old block is unchanged */
};

/* `size` is from call_get_size() and `count` is the raw argument. `read_word` reads the target's memory. */
SHARED_INLINE struct call_outcome call_get_outcome(unsigned kind, __u64 pointer, __u64 size, __u64 count,
                                                   __u64 result, __u64 (*read_word)(__u64 address)) {
    struct call_outcome outcome = {result, size, false};
    if (kind == CALL_ALLOCATE_INTO) {
        outcome.address = (__u32)result ? 0 : read_word(pointer);
    } else if (kind == CALL_EXPAND) {
        outcome.address = result >= size ? pointer : 0;
        outcome.size = result - size < count ? result : size + count;
    } else if (kind == CALL_DUPLICATE && result) {
        outcome.size = call_get_string_size(result);
    }
    outcome.old_block_kept = !outcome.address && size;
    return outcome;
}

/*
 * The arguments of the hook's probe, passed in the C argument registers. At the probe, the stack pointer
 * points to the program's return address, and the callee-saved registers hold the program's values.
 */
enum hook_argument {
    HOOK_ADDRESS,
    HOOK_SIZE,
    HOOK_FUNCTION, /* the allocator function's entry address */
    HOOK_STACK_AND_MEAN,
    HOOK_LOG_POSITION,
    HOOK_THREAD_POINTER,
    HOOK_PROBE_ARGUMENTS
};
