/*
 * The hook's memory layout in a target. The runtime image, one per process, is the code in this directory. It
 * is followed by its private state and then the channel. A trampoline, one per allocator file, holds the code
 * that the tracer generates for each function.
 */
#pragma once

#define HOOK_CODE_BYTES 0x10000 /* a multiple of the largest page size */

#define HOOK_DIRECTORY_OFFSET 0x100
#define HOOK_TABLES_OFFSET 0x140
#define HOOK_TABLES_BYTES 0x80

#ifndef __ASSEMBLER__

#include <stddef.h>

#include "backend/hooks/injected/sampler.h"
#include "backend/hooks/injected/walk.h"

/* Offsets in the runtime image's file, which are also offsets in its mapping. */
struct hook_directory {
    uint32_t enter;  /* jump here with the function's descriptor pushed */
    uint32_t gadget; /* fallback return gadget for files that have none */
    uint32_t probe;
};

/*
 * All zeros means an inactive hook, which is the state of a forked child. An inactive hook must not access
 * the channel, which a child does not have. A call that returns after the hook's removal may access only
 * these settings, whose page stays mapped.
 */
struct hook_settings {
    uint64_t min_size, max_size, seed;
    bool reads_thread_pointer;
    bool is_blocking; /* waits for space in the log and the ring buffer */
    bool active;
};

struct hook_state {
    struct hook_settings settings;
    struct walk_bounds bounds;
};

/* The tables that are sized to the target. The tracer writes this into the runtime image's file. */
struct hook_tables {
    struct channel_view channel;
    struct sampler *samplers;
    struct last_walk *walks; /* indexed by thread slot */
    struct stack_cache recent;
    uint32_t sampler_count, thread_bits;
};

static_assert(sizeof(struct hook_tables) <= HOOK_TABLES_BYTES);

#endif
