/* Updates targets and their attachments from process events. */
#pragma once

#include "session/targets.h"

/* Acts on the collector's events, and frees the list. */
void process_events_handle(struct context *context, process_event_list events);
/* Periodic work: unprobes untraced children, rechecks candidates, and recovers lost events. */
void process_events_run_deferred(struct context *context);
/* Handles the exit of thread tid. held means that it is still stopped at its exit. */
void process_events_on_thread_exit(struct context *context, struct target *target, pid_t tid,
                                   uint64_t time_ns, bool held);
