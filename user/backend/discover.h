/* Finds allocators, and their functions, in a file's symbols. */
#pragma once

#include "backend/plan.h"

/* Returns the name of the allocator linked into a stripped program, or nullptr. */
const char *discover_hidden_allocator(struct module *module);

/*
 * Fills in the plan's allocators and internal code, and each function's row, name, entry, end and may_throw.
 */
void discover_functions(struct plan *plan, const char *prefix);
