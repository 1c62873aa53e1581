/*
 * Checks that the tracer frees all state of processes that it no longer lists. A test that uses this must
 * name both workloads, so that make builds them.
 */
#pragma once

#include "support/workload.h"

/*
 * Makes parent, a "fork_loop" workload, start 4,100 short-lived children under a tracer with these options.
 * heap_monitor is an unstarted "libheap_monitor.so" workload, which is preloaded into the tracer.
 */
void expect_no_growth_under_churn(struct workload *parent, struct workload *heap_monitor,
                                  const char *const *options);
