#include "heap/ranges.h"

#include <string.h>

#include "base/cleanup.h"
#include "base/sorted.h"

void ranges_add(range_list *ranges, uint64_t start, uint64_t end) {
    if (start >= end)
        return;
    struct range *last = ranges->count ? &ranges->items[ranges->count - 1] : nullptr;
    if (last && last->start <= start && start <= last->end)
        last->end = MAX_OF(last->end, end);
    else
        array_push(ranges, (struct range){start, end});
}

void ranges_sort(range_list *ranges) {
    size_t count = ranges->count;
    array_sort(ranges, start);
    ranges->count = 0;
    for (size_t i = 0; i < count; i++)
        ranges_add(ranges, ranges->items[i].start, ranges->items[i].end);
}

struct range ranges_find_next(const range_list *ranges, uint64_t address) {
    size_t rank = array_upper_bound(ranges, end, address);
    return rank < ranges->count ? ranges->items[rank] : (struct range){UINT64_MAX, UINT64_MAX};
}

/* Joins the sorted [0, middle) and [middle, count), moving only the part in which they overlap. */
static void merge_runs(uint64_t *words, size_t middle, size_t count, uint64_t *scratch) {
    if (words[middle - 1] <= words[middle])
        return;
    size_t right = sorted_upper_bound(words + middle, count - middle, WORD, 0, words[middle - 1] - 1);
    memcpy(scratch, words + middle, right * WORD);
    size_t left = middle;
    while (left && right) {
        bool from_left = words[left - 1] > scratch[right - 1];
        words[left + right - 1] = MAX_OF(words[left - 1], scratch[right - 1]);
        left -= from_left;
        right -= !from_left;
    }
    memcpy(words, scratch, right * WORD);
}

void words_sort(word_list *words) {
    auto_free uint64_t *scratch = mem_resize(nullptr, words->count / 2, WORD);
    for (size_t width = 1; width < words->count; width *= 2)
        for (size_t start = 0; start + width < words->count; start += 2 * width)
            merge_runs(words->items + start, width, MIN_OF(2 * width, words->count - start), scratch);
}
