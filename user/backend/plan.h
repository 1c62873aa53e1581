/* The allocator functions in a file, and their probe locations. A plan is immutable once built. */
#pragma once

#include <stdint.h>

#include "allocator/allocator.h"
#include "backend/body.h"
#include "base/memory.h"
#include "model/warning.h"
#include "runtime/runtime.h"

constexpr int PLAN_MAX_FUNCTIONS = 256;

/* Addresses are ELF virtual addresses. Aliases are one function, under the table's first name. */
struct planned_function {
    const struct allocator_function *row;
    char *name;
    uint64_t entry, end;
    uint64_t probe;                /* the probe's address, where the stack pointer is unchanged since entry */
    struct call_shape probe_shape; /* row->shape, with the registers that hold the arguments at `probe` */
    bool emulated;  /* the kernel emulates the instruction at probe, instead of single-stepping it */
    bool may_throw; /* under any of its names */
    bool forwards;  /* may tail-call another allocator function */
    bool rare;      /* see allocator_function_is_rare() */
    bool probeable; /* false if it has no valid probe location, or needs exits that were not found */
};

/* An instruction at which a call's result is known, and the stack pointer is as it was at entry. */
struct planned_exit {
    uint64_t address;
    bool is_copy_jump; /* see body.copy_jumps; otherwise a return instruction */
};

struct unknown_function {
    char *name;
    uint64_t entry;
    bool called; /* by the program's code in the same file */
};

enum code_role {
    CODE_OTHER,
    CODE_WRAPPER,  /* the allocator's mmap wrapper, which the program also calls */
    CODE_INTERNAL, /* the allocator maps memory from here */
    CODE_THROWING, /* part of a function that may throw, or call the program's new-handler */
    CODE_ALLOCATOR /* part of any other allocator function */
};

struct code_range {
    uint64_t start, end;
    enum code_role role;
};

struct plan {
    struct module *module;
    ARRAY(char *) allocators;
    ARRAY(struct planned_function) functions;
    /* Rows for functions of a runtime's allocator. */
    struct allocator_function runtime_rows[RUNTIME_FUNCTIONS];
    ARRAY(struct planned_exit) exits;
    size_t common_exit_count;  /* the exits that only rare functions reach start at this index */
    address_list exec_probes;  /* in the C library's functions that make an exec system call */
    address_list probes;       /* the exits, the functions' probes and exec_probes */
    size_t common_probe_count; /* the probes of rare functions start at this index */
    ARRAY(struct code_range) code;
    /* Functions that appear to allocate or free memory, but are missing from the table. */
    ARRAY(struct unknown_function) unknown;
    bool has_call_probe; /* a probe is on a call, which the kernel may not push on a shadow stack */
    bool c_library;      /* the allocator is the C library's */
    bool dedicated;      /* the file contains only an allocator */
    struct warning *gap; /* the reason for partial coverage, or nullptr */
};

/* `prefix` is from --allocator, or nullptr to autodetect. Returns -ENOENT if the file has no allocator. */
[[nodiscard]] int plan_new(struct module *module, const char *prefix, struct plan **plan);
void plan_free(struct plan *plan);
DEFINE_SCOPED(struct plan *, plan_free)

static inline bool plan_has_entry(const struct plan *plan, uint64_t address) {
    for (size_t i = 0; i < plan->functions.count; i++)
        if (plan->functions.items[i].entry == address)
            return true;
    return false;
}

bool plan_is_exec_probe(const struct plan *plan, uint64_t address);
enum code_role plan_get_code_role(const struct plan *plan, uint64_t address);
