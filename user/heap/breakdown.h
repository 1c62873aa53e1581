/* Breaks resident memory down into categories that sum to it. Does not pause the process. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "model/explanation.h"

struct heap;

/* Reads the heap once without storing it. -ETIMEDOUT after deadline_ns (clock_now_ns; 0 for none). */
[[nodiscard]] int memory_breakdown_measure(pid_t pid, uint64_t deadline_ns,
                                           struct memory_breakdown *breakdown, struct error *error);

/* Runs the walker of each allocator, then that of the process's runtime. */
void heap_walk(struct heap *heap);
/* heap must have been walked. Does not set the summary. */
struct memory_breakdown memory_breakdown_compute(const struct heap *heap);
/* Returns the name of a loaded allocator whose blocks cannot be enumerated, or nullptr. */
const char *heap_find_unknown_allocator(const struct heap *heap);
