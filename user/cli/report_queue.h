/* Writes reports on a dedicated thread, so that a stalled output consumer blocks no other thread. */
#pragma once

#include "report/output.h"

struct report_queue;

/* on_failure is called once, on the writer thread. output must outlive the queue. */
[[nodiscard]] int report_queue_new(struct output *output, void (*on_failure)(void *context), void *context,
                                   struct report_queue **queue, struct error *error);
/*
 * Blocks while the writer formats the report, but not while it is blocked on output. In that case reports are
 * queued, and the oldest are dropped when the queue is full.
 */
void report_queue_add(struct report_queue *queue, struct snapshot *snapshot);
/* Drains the queue, logs a warning if reports were dropped, and frees the queue. Accepts nullptr. */
[[nodiscard]] int report_queue_finish(struct report_queue *queue, struct error *error);
