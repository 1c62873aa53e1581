/* qsort() comparators: descending live bytes, then ascending thread id. */
#pragma once

#include "model/snapshot.h"

static inline int compare_thread_totals(struct allocation_totals a, int32_t a_tid, struct allocation_totals b,
                                        int32_t b_tid) {
    if (a.bytes != b.bytes)
        return a.bytes > b.bytes ? -1 : 1;
    return (a_tid > b_tid) - (a_tid < b_tid);
}

static inline int compare_threads_by_size(const void *left, const void *right) {
    const struct thread *a = left;
    const struct thread *b = right;
    return compare_thread_totals(a->live, a->tid, b->live, b->tid);
}

static inline int compare_shares_by_size(const void *left, const void *right) {
    const struct share *a = left;
    const struct share *b = right;
    return compare_thread_totals(a->live, a->tid, b->live, b->tid);
}
