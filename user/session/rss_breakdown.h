/* Explains a divergence of RSS from the traced heap with a memory breakdown. Needs no pause. */
#pragma once

#include "base/idmap.h"
#include "model/snapshot.h"

/* Caches the latest breakdowns, since each reads the whole heap. Zero-initialized means empty. */
struct rss_breakdowns {
    struct idmap by_instance;
    uint64_t next_ns; /* earliest time of the next breakdown */
};

/* Adds the breakdown to each rss_unexplained warning of a classified snapshot. */
void rss_breakdowns_extend_warnings(struct rss_breakdowns *breakdowns, struct snapshot *snapshot);
void rss_breakdowns_clear(struct rss_breakdowns *breakdowns);
