/* Writes one sentence with the largest category of a memory breakdown and a recommended action. */
#pragma once

#include "model/explanation.h"

/*
 * pid is 0 for a core. unknown_allocator names an allocator whose heap counts as anonymous memory, and
 * explanation has the holders; either may be nullptr.
 */
void summary_write(struct memory_breakdown *breakdown, int32_t pid, const char *unknown_allocator,
                   const struct explanation *explanation);
