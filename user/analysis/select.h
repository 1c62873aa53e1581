/* Filters and ranks the contents of a report. Never changes a process's totals. */
#pragma once

#include "model/view.h"

/* A zero-initialized selection lists every site with live blocks, by live bytes. */
struct selection {
    struct view view;
    const char *match;  /* substring of a function, file or module; * and ? are wildcards, ^ and $ anchors */
    const char *thread; /* a TID, or a whole name, in which * and ? are wildcards */
    bool older;         /* count only the blocks in site.old */
    size_t top;         /* sites per process, and findings; 0 for all sites */
    bool keep_freed;    /* in the live view, also list sites with no live blocks */
};

/* Whether selection keeps only a subset of each site's blocks. */
static inline bool selection_splits_sites(const struct selection *selection) {
    return selection->thread || selection->older;
}

/* Each function returns a new snapshot that shares its parent's data. */

/* Returns a shallow copy whose snapshot and process fields may be modified. */
NEVER_NULL struct snapshot *select_derive_snapshot(struct snapshot *parent);
/*
 * Applies match, thread and older. With thread or older, a site's totals and shares cover only the selected
 * blocks, and with thread so does its growth; unreachable, change_*, cohorts and history still cover the
 * whole site. Findings are recomputed from the remaining sites.
 */
NEVER_NULL struct snapshot *select_filter_sites(struct snapshot *snapshot, const struct selection *selection);
/*
 * Applies view and top. Leaking sites come first, by growth, then the rest by view_measure_site(), then
 * suppressed ones and threads' stacks. The allocated view ranks by its measure alone, and a difference by the
 * size of the change. Threads are ranked by live bytes. Processes keep their order, so the parent has the
 * unlisted sites at the same index.
 */
NEVER_NULL struct snapshot *select_rank_sites(struct snapshot *snapshot, const struct selection *selection);
/* Calls select_filter_sites(), then select_rank_sites(). */
NEVER_NULL struct snapshot *select_sites(struct snapshot *snapshot, const struct selection *selection);
