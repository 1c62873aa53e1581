/* Keeps a target's attachment synchronized with the allocators that it has mapped. */
#pragma once

#include "session/targets.h"

/* Instruments newly mapped allocators. Falls back to page faults if the heap cannot be traced. */
void instrumentation_refresh(struct context *context, struct target *target);
/* Like instrumentation_refresh(), but returns an error if a live process's heap cannot be traced. */
[[nodiscard]] int instrumentation_try_refresh(struct context *context, struct target *target,
                                              struct error *error);
/* Switches to a cheaper back end. On failure, keeps the old one and sets target->switch_error. */
void instrumentation_switch_backend(struct context *context, struct target *target);
/* Retries, with backoff, the installations that failed because a process could not be paused. */
void instrumentation_retry_deferred(struct context *context, uint64_t now_ns);
/* Stops tracing target's heap, freezes its totals, and traces page faults instead. */
void instrumentation_stop_heap(struct context *context, struct target *target, struct warning warning);
/* Replaces system-wide probes with per-process probes, so that one process's can be removed. */
void instrumentation_isolate_all(struct context *context);
