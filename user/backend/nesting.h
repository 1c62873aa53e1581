/* Uses the stack to distinguish the program's calls from an allocator's internal ones. */
#pragma once

#include "backend/plan_cache.h"

bool nesting_is_nested_call(struct plan_cache *plans, const uint64_t *callers, size_t count);

struct mapping_caller {
    const uint64_t *locations; /* from the system call up */
    size_t count;
    bool complete;
    bool in_allocator; /* the source saw an allocator call in progress, which a signal may have interrupted */
};

/* False for the mappings of an allocator and of the dynamic loader. */
bool nesting_is_program_mapping(struct plan_cache *plans, const struct mapping_caller *caller);
