/* Definitions shared by the hooks' generated and assembly code and their C code in the target. */
#pragma once

#define WRAP_FRAME_BYTES 112

#ifndef __ASSEMBLER__

#include "arch/arch.h"
#include "calls.h"

/* Each trampoline must compute the same sampler and filter indexes as the C code. Counts are maximums. */
constexpr int SAMPLER_STACK_SHIFT = 14; /* no thread's stack is smaller than 16 KiB */
constexpr int SAMPLER_COUNT = 1 << 14;
constexpr int SAMPLER_SIZE_BITS = 6;
constexpr int FILTER_GRANULE_BITS = 8; /* small, so that few neighbours of a sample take the slow path */
constexpr int FILTER_COUNTS = 1 << 20;

struct hooked_function {
    uint64_t entry;
    uint64_t original; /* runs the function as if it were not hooked */
    uint64_t bypass;   /* the same, for a call whose tail calls must not be sampled either */
    uint64_t gadget;
    struct call_shape shape;
    bool may_throw;
    uint8_t unused[3];
};

/*
 * To see a call's result, a hook must regain control. But the target's unwinder has no tables for the hook
 * code, so an exception would abort at its return address. So the call returns to a gadget: the `ret` of an
 * `add $8, %rsp; ret` in the allocator's own file. The unwinder sees the gadget and the word above it as a
 * frame of that function; the processor returns from the gadget to that word. This applies to x86-64;
 * arm64/trampoline.c uses a different gadget, and leaves these words unused.
 */
struct gadget_frame {
    uint64_t gadget, word;
};

/* Lies between a function's stack and its real return address. A trampoline's frames end after mark. */
struct wrap_frame {
    struct gadget_frame continuation;
    struct gadget_frame mark; /* identifies a tail call from a hooked function */
    struct gadget_frame short_lived_entry, flags, size, pointer, function;
};

static_assert(sizeof(struct wrap_frame) == WRAP_FRAME_BYTES, "entry.S depends on the size");

static inline uint64_t compute_wrap_mark(uint64_t gadget) {
    return gadget ^ 0xd6e8feb86659fd93ULL;
}

/* The stack as entry.S lays it out. */
struct call_state {
    uint64_t result;
    uint64_t arguments[HOOK_PROBE_ARGUMENTS];
    uint64_t other_registers[OTHER_SCRATCH_REGISTERS];
    uint64_t frame_pointer;
    uint64_t next; /* the address to continue at, set by hook_before() */
    struct wrap_frame frame;
    struct wrap_frame outer; /* the return address, and a frame only if this is a tail call */
};

/* These four are defined in each architecture's injected.h. The first needs thread_pointer_is_readable(). */
static inline uint64_t read_thread_pointer(void);
static inline void relax_processor(void);
/* Returns true if the hooks' probe instruction has no breakpoint on it. */
static inline bool is_probe_unset(const volatile uint32_t *probe);
/* Returns true if a hooked function jumped to this one. */
static inline bool is_tail_call(const struct call_state *state);

#include ARCH_INJECTED_HEADER

#endif
