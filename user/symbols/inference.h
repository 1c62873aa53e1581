/* Infers unwind rules from machine code that has no CFI: musl, glibc's loader, some assembly. */
#pragma once

#include "arch/frames.h"
#include "symbols/module.h"

constexpr int INFERENCE_REGIONS = 16;

/* The analyzed code regions of one module. A zeroed struct is empty. */
struct inference {
    struct code_region regions[INFERENCE_REGIONS];
    size_t count;
};

void inference_clear(struct inference *inference);
bool inference_find_rule(struct inference *inference, struct module *module, uint64_t address, bool exact,
                         struct rule *rule);
