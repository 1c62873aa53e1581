/* A thread's registers in one frame of a copied stack, and the unwind step to the caller's frame. */
#pragma once

#include "symbols/cfi.h"
#include "symbols/rules.h"
#include "symbols/space.h"

struct machine {
    const struct stack_copy *copy;
    uint64_t registers[REGISTER_COUNT];
    uint64_t valid_mask; /* a bit for each register */
    bool guessed;        /* so where calls push nothing, SP is only a lower bound */
    bool exact;          /* the instruction pointer is not a return address */
};

static inline bool machine_get_register(const struct machine *machine, uint64_t number, uint64_t *value) {
    if (number >= REGISTER_COUNT || !(machine->valid_mask >> number & 1))
        return false;
    *value = machine->registers[number];
    return true;
}

/* Returns false if the caller's frame is not in the stack copy. */
bool machine_step(const struct machine *machine, const struct rule *rule, struct machine *caller);

/* Evaluates a DWARF expression, with *cfa as its first operand unless cfa is nullptr. */
bool machine_evaluate(const struct machine *machine, struct bytes expression, const uint64_t *cfa,
                      uint64_t *result);
