/* Interpreter frames that BPF sends ahead of each stack, and their merging with native frames. */
#pragma once

#include "runtime/language.h"

void interpreted_clear(struct runtime *runtime);
void interpreted_add_frames(struct runtime *runtime, const struct frames_event *event);
/* Returns the code of the current stack's frame with this position, or 0. */
uint64_t interpreted_find_code(const struct runtime *runtime, uint32_t position);
/* Replaces each interpreter loop frame with the frames that it was running. Returns the new count. */
size_t interpreted_merge_frames(struct runtime *runtime, uint64_t *locations, size_t count, bool *complete);
