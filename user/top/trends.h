/* Live bytes over the latest reports, for each process and thread, and for sites without a history. */
#pragma once

#include "base/idmap.h"
#include "model/snapshot.h"

constexpr int TREND_LENGTH = 16;

struct trend {
    struct history_point points[TREND_LENGTH]; /* oldest first */
    size_t count;
};

/* Zero-initialized is empty. */
struct top_trends {
    struct idmap by_key;
};

void top_trends_clear(struct top_trends *trends);
/* Appends a point to each trend, and evicts the trends of entries missing from snapshot. */
void top_trends_add(struct top_trends *trends, const struct snapshot *snapshot);
/*
 * Returns the trend of thread, or of process if thread is nullptr; nullptr if absent from the last snapshot.
 */
const struct trend *top_trends_get(const struct top_trends *trends, const struct process *process,
                                   const struct thread *thread);
const struct trend *top_trends_get_site(const struct top_trends *trends, const struct process *process,
                                        const struct site *site);
