/*
 * Function patching: the position of the jump, and the trampoline that it targets. One trampoline serves all
 * functions of a file. For each, it contains the fast-path test and the instructions that the jump displaced.
 */
#pragma once

#include "arch/frames.h"
#include "arch/injected.h"
#include "base/error.h"
#include "base/memory.h"

constexpr int PROLOGUE_MAX_BYTES = 48;
constexpr int PROLOGUE_MAX_EXITS = 4;

struct function_code {
    uint64_t entry;
    const uint8_t *bytes;
    size_t size;
    size_t padding_bytes; /* bytes after it, present in bytes[], that belong to no function */
    struct call_shape shape;
    uint64_t jump_targets; /* bit N: code outside the function may jump to entry + N */
};

/* A jump out of the function that a patch could replace. */
struct tail_jump {
    uint64_t address, target;
};

struct prologue {
    uint8_t bytes[PROLOGUE_MAX_BYTES];
    uint8_t jump_offset;
    uint8_t length;       /* from the entry to the end of the last displaced instruction */
    int32_t stack_growth; /* stack bytes allocated by the instruction before the jump */
    bool pushes;          /* that instruction is a push */
    bool reenters;        /* the function jumps to its own entry */
    uint16_t written;     /* bit N: it writes register number N, so no caller can keep a value there */
    bool has_other_exits; /* it has an outgoing jump that is not in exits */
    uint8_t exit_count;
    struct tail_jump exits[PROLOGUE_MAX_EXITS];
};

/* Returns -ENOTSUP and sets error if no jump offset is provably safe. */
[[nodiscard]] int prologue_find(const struct function_code *function, struct prologue *prologue,
                                struct error *error);

/* Addresses are ELF virtual addresses. */
struct patched_function {
    char *name;
    uint64_t entry;
    struct call_shape shape;
    bool may_throw;
    bool forwards; /* it may tail-call a hooked function */
    struct prologue prologue;
    uint8_t *bytes; /* as in the file: the function, and any padding that the jump takes */
    size_t size;
};

/* The frame layout of the function that contains a gadget. */
struct gadget_shape {
    struct rule frame;       /* as an unwinder finds it for a return to the gadget */
    int32_t frame_bytes;     /* the size of that frame at the gadget itself */
    uint8_t called, scratch; /* registers, for the architecture's own use */
    bool signs;              /* the function signs its return address */
};

struct patch_plan {
    char *path;
    ARRAY(struct patched_function) functions;
    uint64_t gadget; /* 0 if the file has none */
    struct gadget_shape gadget_shape;
};

/* A trampoline starts with its list of patches, so that any later version can remove them. */
#define TRAMPOLINE_MAGIC 0x31706d6172666e75ULL /* "unframp1" */

struct trampoline_header {
    uint64_t magic, patch_count;
};

struct patch {
    uint64_t address;
    uint8_t original[JUMP_BYTES], jump[JUMP_BYTES];
    uint8_t unused[16 - 2 * JUMP_BYTES];
};

static_assert(sizeof(struct patch) == 24, "part of a format that outlives the tracer");

/* Redirects a thread that is stopped inside the patched bytes to the relocated instruction. */
struct detour {
    uint64_t from, to;
};

struct trampoline {
    uint64_t address;
    uint8_t *bytes;
    size_t size;
    ARRAY(struct patch) patches;
    ARRAY(struct detour) detours;
    /*
     * A jump contains a breakpoint opcode, so the trampoline needs another address. When a uprobe is removed,
     * the kernel restores such a byte in every process that maps the file, even one that never had the probe.
     */
    bool has_breakpoint_byte;
    bool out_of_range;
};

/* Run-time addresses. */
struct trampoline_addresses {
    uint64_t address, gadget;
    struct gadget_shape gadget_shape;
    uint64_t samplers, counts, enter;      /* in the runtime image */
    uint32_t sampler_count, counter_count; /* of `samplers` and `counts`; powers of two */
    uint64_t active; /* address of a flag byte; if it is zero, `counts` and `every_release` may be unmapped */
    uint64_t every_release; /* address of a flag byte; nonzero bypasses the filter */
    uint64_t bias;          /* of the allocator file */
};

/* Deterministic for equal arguments. The size does not depend on addresses. */
struct trampoline trampoline_build(const struct patch_plan *patch_plan,
                                   const struct trampoline_addresses *addresses);
void trampoline_clear(struct trampoline *trampoline);

/* Returns the target of patch->jump, or 0 if that is not a jump. */
uint64_t patch_get_target(const struct patch *patch);
/* Returns whether bytes equal patch->jump, allowing for another tracer's breakpoint. */
bool patch_matches(const struct patch *patch, const uint8_t bytes[JUMP_BYTES]);
/* Restores the original bytes, except under a breakpoint, which its tracer restores from the file. */
void patch_undo(const struct patch *patch, uint8_t bytes[JUMP_BYTES]);

/* Each returns whether code[offset] is part of such an instruction. */
bool code_is_breakpoint(const uint8_t *code, size_t size, size_t offset);
bool code_is_gadget(const uint8_t *code, size_t size, size_t offset);
/* Checks the gadget at offset against shape->frame, and fills in the rest of shape. */
bool gadget_is_usable(const uint8_t *code, size_t size, size_t offset, struct gadget_shape *shape);
