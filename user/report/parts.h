/* Splits a site by thread or by age, so that the parts sum exactly to the site's totals. */
#pragma once

#include "model/snapshot.h"

struct site_parts {
    const struct site *site;
    size_t next;
    struct allocation_totals live, allocated; /* totals not yet returned */
    double remainder_growth;
};

static inline struct site_parts site_parts_begin(const struct site *site) {
    return (struct site_parts){site, 0, site->usage.live, site->usage.allocated, 0};
}

/*
 * Yields the shares, then the remainder with tid 0: a dump has no shares, and sampled shares are rounded
 * individually. Skips empty parts and never repeats a tid. Returns false after the last.
 */
bool site_parts_next(struct site_parts *parts, struct share *part);

/*
 * Approximates a site's history from one report: fills points with the live bytes allocated up to each of
 * count evenly spaced generations, which serve as the times. Returns false and writes nothing if block ages
 * are unknown.
 */
bool site_sample_survivors(const struct snapshot *snapshot, const struct process *process,
                           const struct site *site, struct history_point *points, size_t count);
