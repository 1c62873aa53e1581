#include "report/parts.h"

static struct allocation_totals subtract_totals(struct allocation_totals *remaining,
                                                struct allocation_totals requested) {
    struct allocation_totals taken = {MIN_OF(remaining->bytes, requested.bytes),
                                      MIN_OF(remaining->blocks, requested.blocks)};
    remaining->bytes -= taken.bytes;
    remaining->blocks -= taken.blocks;
    return taken;
}

bool site_parts_next(struct site_parts *parts, struct share *part) {
    const struct site *site = parts->site;
    const struct share rest = {.live = site->usage.live, .allocated = site->usage.allocated};
    while (parts->next <= site->usage.share_count) {
        const struct share *share =
            parts->next < site->usage.share_count ? &site->usage.shares[parts->next] : &rest;
        parts->next++;
        if (share->tid == 0 && share != &rest) {
            parts->remainder_growth += share->growth;
            continue;
        }
        *part = (struct share){.tid = share->tid,
                               .live = subtract_totals(&parts->live, share->live),
                               .allocated = subtract_totals(&parts->allocated, share->allocated),
                               .growth = share == &rest ? parts->remainder_growth : share->growth};
        if (part->live.bytes || part->live.blocks || part->allocated.bytes || part->allocated.blocks)
            return true;
    }
    return false;
}

bool site_sample_survivors(const struct snapshot *snapshot, const struct process *process,
                           const struct site *site, struct history_point *points, size_t count) {
    if (!site->usage.cohort_count || snapshot->generation <= process->first_generation)
        return false;
    uint64_t generations = snapshot->generation - process->first_generation;
    uint64_t bytes = 0;
    for (size_t i = 0, cohort = 0; i < count; i++) {
        uint64_t until = process->first_generation + generations * (i + 1) / count;
        for (; cohort < site->usage.cohort_count && site->usage.cohorts[cohort].first <= until; cohort++)
            bytes += site->usage.cohorts[cohort].live.bytes;
        points[i] = (struct history_point){(double)until, bytes};
    }
    return true;
}
