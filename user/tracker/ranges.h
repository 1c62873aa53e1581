/* A search tree of non-overlapping address ranges. Zero-initialized means empty. */
#pragma once

#include <stdint.h>

#include "tracker/memory_usage.h"

struct range {
    uint64_t start, end; /* may shrink in place */
    uint64_t time_ns;
    uint32_t handle;
};

struct ranges {
    void *root;
    size_t count;
};

typedef ARRAY(struct range *) range_list;

void ranges_clear(struct ranges *ranges, struct memory_usage *mem_usage);
/* range must be non-empty and must not overlap any range in the set. */
void ranges_insert(struct ranges *ranges, struct memory_usage *mem_usage, struct range range);
void ranges_delete(struct ranges *ranges, struct memory_usage *mem_usage, struct range *range);
/* Returns any range that overlaps [start, end), or nullptr. */
struct range *ranges_find(const struct ranges *ranges, uint64_t start, uint64_t end);
/* Appends every range that overlaps [start, end) to found, in address order. */
void ranges_collect(const struct ranges *ranges, uint64_t start, uint64_t end, range_list *found);
