/* The unwind rule for each address in a module's code. For the unwinding thread only. */
#pragma once

#include "arch/frames.h"
#include "symbols/module.h"

struct rules;

void rules_free(struct rules *rules);

/* Never nullptr, and valid while module is referenced. RULE_FRAME_POINTER if module is nullptr. */
const struct rule *module_get_rule(struct module *module, uint64_t address, bool exact);
