#include "tracker/ranges.h"

#include <search.h>

/* A range plus its tsearch() node, which counted_alloc() does not see. */
constexpr int RANGE_NODE_BYTES = sizeof(struct range) + 16 + 32;

/* Overlapping ranges compare equal, so a lookup finds any overlap. */
static int compare_ranges(const void *left, const void *right) {
    const struct range *a = left;
    const struct range *b = right;
    return (a->start >= b->end) - (a->end <= b->start);
}

void ranges_clear(struct ranges *ranges, struct memory_usage *mem_usage) {
    tdestroy(ranges->root, free);
    mem_usage->bytes -= ranges->count * RANGE_NODE_BYTES;
    *ranges = (struct ranges){0};
}

void ranges_insert(struct ranges *ranges, struct memory_usage *mem_usage, struct range range) {
    struct range *copy = mem_new(struct range);
    *copy = range;
    counted_add_external(mem_usage, tsearch(copy, &ranges->root, compare_ranges) != nullptr,
                         RANGE_NODE_BYTES);
    ranges->count++;
}

void ranges_delete(struct ranges *ranges, struct memory_usage *mem_usage, struct range *range) {
    (void)tdelete(range, &ranges->root, compare_ranges);
    free(range);
    ranges->count--;
    mem_usage->bytes -= RANGE_NODE_BYTES;
}

struct range *ranges_find(const struct ranges *ranges, uint64_t start, uint64_t end) {
    struct range key = {.start = start, .end = end};
    struct range **node = start < end ? tfind(&key, &ranges->root, compare_ranges) : nullptr;
    return node ? *node : nullptr;
}

/* Each search finds the topmost match, so the recursion is no deeper than the tree. */
void ranges_collect(const struct ranges *ranges, uint64_t start, uint64_t end, range_list *found) {
    for (struct range *range; (range = ranges_find(ranges, start, end)); start = range->end) {
        ranges_collect(ranges, start, range->start, found);
        array_push(found, range);
    }
}
