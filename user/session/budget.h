/* Limits the tracing overhead of each process. */
#pragma once

#include "session/targets.h"

/* Switches busy processes to inline hooks and sets their sample intervals. Returns the next call time. */
uint64_t budget_tune_targets(struct context *context, uint64_t now_ns);
/* Stops heap tracing of a process that exceeds --max-overhead for a second. Call several times a second. */
void budget_enforce(struct context *context);
