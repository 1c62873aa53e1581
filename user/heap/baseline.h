/*
 * The blocks that a process had when sampling began. A later scan can then tell a block that sampling skipped
 * from one that predates the trace.
 */
#pragma once

#include "base/error.h"
#include "heap/block_list.h"
#include "proc/pause.h"

struct baseline;

/*
 * Walks the heap of a paused process. Fails unless the walk is complete: -ETIME after the pause's deadline,
 * -ENOMEM above max_memory, and -EAGAIN if the heap was inconsistent, as it can be during an allocator call.
 */
[[nodiscard]] int baseline_read(const struct pause *pause, uint64_t max_memory, struct baseline **baseline,
                                struct error *error);
/* Call once before baseline_may_contain(). The process may have resumed. */
void baseline_build_index(struct baseline *baseline);
void baseline_free(struct baseline *baseline);
DEFINE_SCOPED(struct baseline *, baseline_free)

/* Also true for a newer block that has the address and the size of an older one. */
bool baseline_may_contain(const struct baseline *baseline, struct block block);
