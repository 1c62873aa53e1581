/* Finds space for a stub: padding after code that is never read, executed or unloaded. */
#pragma once

#include "backend/hooks/threads.h"

/* Returns 0 if no address is usable by `thread`, which may be nullptr. */
uint64_t stub_find_address(const struct maps *maps, int memory, const struct paused_threads *threads,
                           const struct paused_thread *thread);
