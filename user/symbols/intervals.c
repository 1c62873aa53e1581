#include "symbols/intervals.h"

#include <stdlib.h>

#include "base/sorted.h"

/* Bounds the search time for malformed files. No compiler nests this many ranges. */
constexpr int MAX_NESTED = 4096;

void intervals_add(struct intervals *intervals, uint64_t start, uint64_t end, uint64_t value) {
    if (start < end)
        array_push(&intervals->list, (struct interval){start, end, value, 0});
}

static int compare_intervals(const void *left, const void *right) {
    const struct interval *a = left;
    const struct interval *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->value < b->value) - (a->value > b->value);
}

void intervals_sort(struct intervals *intervals) {
    if (intervals->list.count)
        qsort(intervals->list.items, intervals->list.count, sizeof(struct interval), compare_intervals);
    uint64_t max_end = 0;
    for (size_t i = 0; i < intervals->list.count; i++) {
        max_end = MAX_OF(max_end, intervals->list.items[i].end);
        intervals->list.items[i].max_end = max_end;
    }
}

const struct interval *intervals_find(const struct intervals *intervals, uint64_t address) {
    const struct interval *items = intervals->list.items;
    size_t low = array_upper_bound(&intervals->list, start, address);
    for (size_t floor = low - MIN_OF(low, MAX_NESTED); low > floor && items[low - 1].max_end > address; low--)
        if (items[low - 1].end > address)
            return &items[low - 1];
    return nullptr;
}

void intervals_clear(struct intervals *intervals) {
    free(intervals->list.items);
    *intervals = (struct intervals){0};
}
