/*
 * The values of every report, for the page's timeline. Stores only numbers, and only when they change; names
 * and verdicts come from the last report. Above the limits, adjacent reports share a mark.
 */
#pragma once

#include "base/idmap.h"
#include "model/snapshot.h"

constexpr int HISTORY_VALUES = 4;
constexpr int HISTORY_MAX_MARKS = 2048;
constexpr int HISTORY_MIN_MARKS = 16; /* kept regardless of HISTORY_MAX_POINTS */
constexpr int HISTORY_MAX_POINTS = 1000000;

/* A timeline position: the time of the last report that it represents. */
struct html_mark {
    double elapsed_s;
    int64_t time_ms;
};

/*
 * The values from this mark until the next point; 0 before the first point. A mapping's live bytes are its
 * resident bytes.
 * For a site's thread: live bytes, live blocks, allocated bytes, allocated blocks.
 * For a process or the trace: live bytes, RSS, live bytes of listed mappings, live bytes of listed sites.
 */
struct html_point {
    uint32_t mark;
    uint64_t values[HISTORY_VALUES];
};

struct html_series {
    uint64_t owner;
    int32_t tid;
    uint64_t last_report;
    ARRAY(struct html_point) points;
};

/* Zero-initialized is empty. */
struct html_history {
    ARRAY(struct html_mark) marks;
    struct idmap series;  /* of struct html_series */
    struct idmap running; /* set of the instances that were running at the last report */
    uint64_t reports;
    unsigned halvings; /* each mark after the first represents 1 << halvings reports */
};

void html_history_clear(struct html_history *history);
void html_history_add_report(struct html_history *history, const struct snapshot *snapshot);

/* Scales value by the resident fraction of the site's live bytes. */
static inline double html_scale_to_resident(const struct site *site, double value) {
    return site->usage.resident_known && site->usage.live.bytes
               ? value * (double)site_get_retained_bytes(site) / (double)site->usage.live.bytes
               : value;
}

/* Returns the series owner key of site; of process if site is nullptr; of the trace if both are nullptr. */
uint64_t html_history_hash_owner(const struct process *process, const struct site *site);
