/* Decides which of a scan's untracked lost blocks are leaks that sampling skipped. */
#pragma once

#include "heap/scan.h"
#include "session/targets.h"

/* Whether scans of target must also check its untracked blocks. */
bool unsampled_needs_check(const struct context *context, const struct target *target);
/* Pauses target to list its blocks, once after sampling has begun. Call again to retry a transient failure.
 */
void unsampled_read_baseline(const struct context *context, struct target *target);

/* The state between consecutive scans for one report. Zero-initialize; the caller frees the items. */
struct unsampled_check {
    range_list candidates;
    unsigned scan_count;
};

/*
 * Takes found->untracked. Returns false if another scan must confirm the result. Otherwise sets *totals, or
 * sets found->warning if the blocks may not be leaks of this trace.
 */
bool unsampled_check_scan(struct unsampled_check *check, const struct context *context,
                          const struct target *target, struct scan_result *found,
                          struct allocation_totals *totals);
