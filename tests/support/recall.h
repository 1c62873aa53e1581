/* Measures the scan's recall on tests/workloads/leak_patterns.c, with valgrind's lost blocks as the
 * reference. */
#pragma once

#include <jansson.h>

struct recall {
    long long found_blocks;    /* blocks that the scan reports as unreachable */
    long long false_positives; /* blocks reported as unreachable that the program still references */
};

/* Returns the number of definitely or indirectly lost blocks, on glibc. */
long long count_valgrind_lost_blocks(const char *pattern, int seed);
struct recall measure_scan_recall(const char *variant, const char *pattern, int seed);

/* Sums over the heap sites whose stacks contain function. All of them must have been scanned. */
long long count_unreachable_blocks(const json_t *process, const char *function);
