/* Sets of address ranges, and large arrays of words. */
#pragma once

#include <stdint.h>

#include "base/memory.h"

constexpr int WORD = sizeof(uint64_t);

struct range {
    uint64_t start, end;
};

typedef ARRAY(struct range) range_list;
typedef ARRAY(uint64_t) word_list;

static inline bool range_has_address(struct range range, uint64_t address) {
    return address >= range.start && address < range.end;
}

/* Ignores an empty range, and extends the last range if they overlap or are adjacent. */
void ranges_add(range_list *ranges, uint64_t start, uint64_t end);
/* Also merges overlapping and adjacent ranges. */
void ranges_sort(range_list *ranges);
/* Returns the first sorted range that ends after address, or an empty one at UINT64_MAX. */
struct range ranges_find_next(const range_list *ranges, uint64_t address);

/* A merge sort, since walkers yield long sorted runs, on which qsort() is ten times slower. */
void words_sort(word_list *words);
