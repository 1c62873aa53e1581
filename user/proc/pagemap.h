/* Page residency of a process, from /proc/PID/pagemap. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* In bytes. */
struct page_counts {
    uint64_t swapped, shared, exclusive;
    uint64_t other; /* the zero page, and copy-on-write pages shared after a fork */
};

/* Returns the descriptor, or -1. */
[[nodiscard]] int pagemap_open(pid_t tid);
/* Adds the pages in [start, end) to counts. Returns false on a read error. */
bool pagemap_count_pages(int pagemap, uint64_t start, uint64_t end, struct page_counts *counts);
