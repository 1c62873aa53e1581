/* Maps and unmaps the hook's memory in a target through injected system calls. */
#pragma once

#include "backend/hooks/placement.h"

/* The tracer's descriptors of a hook's files, or -1. */
struct hook_files {
    int image, channel;
};

/*
 * Checks that every system call is allowed, then maps the missing trampolines. Unless `files` is already
 * open, also maps a new runtime image, state and channel over any existing ones.
 */
[[nodiscard]] int mapper_map_files(const struct paused_process *process,
                                   const struct hook_placement *placement, struct hook_files *files,
                                   struct error *error);
[[nodiscard]] int mapper_unmap_ranges(const struct paused_process *process, const address_range_list *ranges,
                                      struct error *error);
