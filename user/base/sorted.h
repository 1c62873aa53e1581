/* Sorting and binary search by an ascending 64-bit key. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* Returns the number of items whose key is <= limit. */
static inline size_t sorted_upper_bound(const void *items, size_t count, size_t item_size, size_t key_offset,
                                        uint64_t limit) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (*(const uint64_t *)((const char *)items + middle * item_size + key_offset) <= limit)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* sorted_upper_bound() for an ARRAY of structs; key is a member name. */
#define array_upper_bound(array, key, limit)                                                                 \
    sorted_upper_bound((array)->items, (array)->count, sizeof(*(array)->items),                              \
                       offsetof(typeof(*(array)->items), key), limit)

static inline int sorted_compare_keys(const void *left, const void *right, void *key_offset) {
    uint64_t a = *(const uint64_t *)((const char *)left + *(size_t *)key_offset);
    uint64_t b = *(const uint64_t *)((const char *)right + *(size_t *)key_offset);
    return (a > b) - (a < b);
}

/* Sorts an ARRAY of structs, which may be empty; key is a member name. */
#define array_sort(array, key)                                                                               \
    ((array)->count ? qsort_r((array)->items, (array)->count, sizeof(*(array)->items), sorted_compare_keys,  \
                              &(size_t){offsetof(typeof(*(array)->items), key)})                             \
                    : (void)0)
