/* Address ranges, which may nest or overlap, each with a value. A zeroed struct is an empty set. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

struct interval {
    uint64_t start, end;
    uint64_t value;
    uint64_t max_end; /* the highest end up to this index */
};

struct intervals {
    ARRAY(struct interval) list;
};

/* An empty range is ignored. */
void intervals_add(struct intervals *intervals, uint64_t start, uint64_t end, uint64_t value);
/* Call after the last intervals_add() and before the first intervals_find(). */
void intervals_sort(struct intervals *intervals);
/* Returns the range containing address that starts last; ties go to the lowest value. */
const struct interval *intervals_find(const struct intervals *intervals, uint64_t address);
void intervals_clear(struct intervals *intervals);
