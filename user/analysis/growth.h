/* Classifies sites by their growth. Keeps a bounded history of the snapshots passed in. */
#pragma once

#include "model/snapshot.h"

/* The length of a generation, unless the report interval is shorter. */
constexpr double GROWTH_GENERATION_S = 0.5;

struct growth;

NEVER_NULL struct growth *growth_new(void);
void growth_free(struct growth *growth);
DEFINE_SCOPED(struct growth *, growth_free)
/* Above bytes (default 64 MiB), small sites are classified only as part of their finding. */
void growth_limit_memory(struct growth *growth, size_t bytes);

/*
 * Takes symbolized snapshots in order, at any interval. Sets each site's verdict (leak where a scan found
 * unreachable blocks), evidence, growth and history, and each process's growth, rss_growth and
 * time_to_limit_s. Warns when the heap does not explain the growth. Ended processes, and heap sites that are
 * no longer traced, keep their last verdict.
 */
void growth_classify(struct growth *growth, struct snapshot *snapshot);
/* Returns the seconds from snapshot until growth_classify() should get the next, reported or not. */
double growth_get_sample_delay_s(const struct snapshot *snapshot);
