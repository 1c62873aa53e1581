/* --scan: pauses a process, and reports its unreachable blocks to the collector. */
#pragma once

#include "session/targets.h"

/* Each does nothing without --scan. The next snapshot has the results. */
void scan_process(const struct context *context, struct target *target);
void scan_all_processes(const struct context *context);
