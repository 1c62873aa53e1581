/* The code that runs in one function's frame: its own, and its jump targets. The file is untrusted. */
#pragma once

#include <stdint.h>

#include "base/memory.h"
#include "calls.h"
#include "symbols/module.h"

typedef ARRAY(uint64_t) address_list;

struct span {
    uint64_t start, end;
};

struct body {
    ARRAY(struct span) spans;
    address_list returns, jump_targets, callees;
    address_list copy_jumps; /* tail calls to copy functions, whose first argument is the result */
    bool forwards;           /* jumps to another allocator function, or to an unknown target */
    bool has_indirect_jump;  /* within the first span */
    bool has_unprobeable_return;
    bool is_complete;      /* every instruction was decoded */
    bool has_known_extent; /* the file records the function's extent */
};

struct body_context {
    struct module *module;
    /* The walk stops at these addresses. If nullptr, it follows every tail call. */
    bool (*is_allocator_entry)(const void *context, uint64_t address);
    /* Returns the address at which this file defines `name`, or 0. */
    uint64_t (*find_definition)(const void *context, const char *name);
    const void *context;
    /* From body_find_copy_functions(). If nullptr, a copy function is followed like any other. */
    const address_list *copy_functions;
};

/*
 * Adds the addresses of memset(), memcpy() and memmove(), and of their ifunc variants. The program calls
 * these too, so their return instructions must not be probed.
 */
void body_find_copy_functions(struct module *module, address_list *addresses);

void body_walk(const struct body_context *context, uint64_t entry, struct body *body);
void body_clear(struct body *body);

struct probe_location {
    uint64_t address;
    struct call_shape shape; /* with the registers that hold the arguments there */
    bool emulated, is_call;
    bool is_rejected; /* the kernel accepts none of the candidate instructions */
};

/*
 * Chooses the first instruction that the kernel emulates and that every call executes once, with the
 * arguments still in registers, and memory and the stack pointer unchanged. Falls back to the first that the
 * kernel accepts. Avoids call instructions, since the kernel may not update the shadow stack for them.
 */
struct probe_location body_choose_probe_location(struct module *module, uint64_t entry,
                                                 const struct body *body, struct call_shape shape);
