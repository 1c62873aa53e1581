/* Takes a snapshot of the trace. */
#pragma once

#include "session/targets.h"

enum snapshot_purpose {
    FOR_VERDICTS, /* between reports: only the classifier's input; does not affect the next report */
    FOR_REPORT,
    FOR_FINAL_REPORT /* stops event collection first */
};

/* Includes every event so far, and warnings about losses. The result is not symbolized yet. */
NEVER_NULL struct snapshot *take_snapshot(struct context *context, enum snapshot_purpose purpose);
/* Whether everything was traced and scanned, and nothing was lost. */
bool snapshot_is_complete(const struct context *context, const struct snapshot *final);
