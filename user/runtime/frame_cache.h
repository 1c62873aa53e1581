/*
 * Caches the source positions of addresses in a runtime's code. Code can be freed or moved, so each entry
 * records a guard word in the process, and is invalid once that word changes.
 */
#pragma once

#include "runtime/language.h"

struct cached_frame {
    uint64_t guard_address, guard_value; /* a guard_address of 0 never expires */
    uint64_t checked_ns;
    uint64_t attributes[2]; /* language-specific */
    size_t count;
    uint64_t locations[]; /* innermost first */
};

void frame_cache_clear(struct runtime *runtime);

/* Returns nullptr if key is absent or stale. An entry is valid until the next get or put. */
struct cached_frame *frame_cache_get(struct runtime *runtime, uint64_t key);
__attribute__((returns_nonnull)) struct cached_frame *frame_cache_put(struct runtime *runtime, uint64_t key,
                                                                      uint64_t guard_address,
                                                                      const struct position *positions,
                                                                      size_t count);
/*
 * Appends the locations of frame (may be nullptr) to walk, and steps to the caller, whose frame pointer and
 * return address are saved at link.
 */
void frame_cache_step_to_caller(const struct cached_frame *frame, struct stack_walk *walk, uint64_t link);
