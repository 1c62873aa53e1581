/* The rows of the live view's lists, filtered and sorted. */
#pragma once

#include "model/finding.h"
#include "model/view.h"
#include "top/trends.h"

enum top_list {
    LIST_PROCESSES,
    LIST_THREADS,
    LIST_SITES,
    LIST_FINDINGS,
    LIST_COUNT
};

/* In column order, from left to right. */
enum top_order {
    ORDER_VERDICT,
    ORDER_BYTES,
    ORDER_BLOCKS,
    ORDER_GROWTH,
    ORDER_NAME,
    ORDER_COUNT
};

struct top_query {
    enum top_list list;
    enum top_order order;
    bool reversed;
    enum view_scope scope;
    char search[128]; /* for sites and findings, as --match; otherwise a substring of a name or id */
    bool one_process, one_thread;
    uint32_t instance;
    int32_t tid;
    uint64_t finding; /* list only this finding's sites; 0 for all */
};

struct top_row {
    uint64_t key; /* stable across reports */
    const char *name;
    const struct process *process;
    const struct thread *thread;   /* only in the list of threads */
    const struct finding *finding; /* only in the list of findings */
    const struct site *site;       /* for a process, thread or finding, its top-ranked site; may be nullptr */
    struct allocation_totals totals;
    double growth;
    const struct history_point *history;
    size_t history_count;
};

/* Zero-initialized is empty. */
struct top_rows {
    ARRAY(struct top_row) list;
    struct snapshot *snapshot; /* the rows point into this snapshot and into the trends */
};

void top_rows_clear(struct top_rows *rows);
void top_rows_build(struct top_rows *rows, struct snapshot *snapshot, const struct top_trends *trends,
                    const struct top_query *query);
