/* Address space internals, shared with the unwinder. */
#pragma once

#include "symbols/root.h"
#include "symbols/rules.h"
#include "symbols/space.h"

struct mapped_code {
    uint64_t start, end;
    uint64_t bias;
    struct module *module; /* nullptr for anonymous code */
};

enum step_kind : uint8_t {
    STEP_FROM_SP,
    STEP_FROM_FP,
    STEP_GUESSED_FP,
    STEP_LAST,
    STEP_GENERAL /* the rule needs more than the stack and frame pointers */
};

/* The cached unwind data of one address, in half a cache line. */
struct step {
    uint64_t key; /* the address, with LOCATION_EXACT unless a return address; 0 if unused */
    uint64_t location;
    const struct rule *rule;
    int32_t cfa_offset;
    int16_t fp_offset; /* from the CFA; 0 if the frame pointer is unchanged */
    enum step_kind kind;
};

struct space {
    struct modules *modules;
    pid_t pid;
    struct root *root;
    ARRAY(struct mapped_code) ranges; /* by address */

    struct step *steps; /* a hash table with linear probing, emptied whenever the code changes */
    size_t step_count, step_capacity;

    /* The return address slots of the last unwind, as offsets from the end of the stack. */
    uint32_t last_slots[STACK_MAX_FRAMES];
    size_t last_slot_count;

    uint64_t next_refresh_ns;
    bool has_exited;
};

/* Returns the range that contains address. On a miss it may read /proc, which can clear steps. */
const struct mapped_code *space_find_code(struct space *space, uint64_t address);
