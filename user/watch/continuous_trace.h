/* Extracts outcomes from the reports of the continuous trace that the always_* settings configure. */
#pragma once

#include "base/idmap.h"
#include "watch/outcome.h"

/*
 * Appends to outcomes each process that has a new leaking finding, or that ended after being reported as
 * running or by an OOM kill. reported holds the keys already emitted, across calls.
 */
void continuous_trace_collect_new(struct snapshot *snapshot, const char *recording, struct idmap *reported,
                                  outcome_list *outcomes);
/* Appends to leaks each running process that has a leaking finding. */
void continuous_trace_collect_leaks(struct snapshot *snapshot, outcome_list *leaks);
