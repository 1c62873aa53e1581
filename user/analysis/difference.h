/* Computes the difference between two snapshots. */
#pragma once

#include "model/view.h"

enum difference_kind {
    /* An ordinary report whose change_* fields are recomputed from the previous report. */
    DIFFERENCE_LAST_REPORT,
    /* The base is an earlier snapshot of the same trace. */
    DIFFERENCE_SAME_TRACE,
    /* Another trace, possibly of another build: matches processes by name, sites by id or frame names. */
    DIFFERENCE_OTHER_TRACE
};

/*
 * Returns a copy of now in which each change_* field is the change since base of the quantity that view
 * measures. Except for DIFFERENCE_LAST_REPORT, sites that exist only in base are listed with zero totals.
 */
NEVER_NULL struct snapshot *difference_compute(const struct snapshot *base, struct snapshot *now,
                                               enum difference_kind kind, struct view view);
