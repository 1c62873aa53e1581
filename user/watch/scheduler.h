/* Polls processes, starts and stops traces, and stores their findings. Single-threaded; has no event loop. */
#pragma once

#include "export/server.h"
#include "watch/config.h"

struct scheduler;

/* Writes to reports. wake_fd is an eventfd; call scheduler_collect_updates() when it is readable. */
NEVER_NULL struct scheduler *scheduler_new(struct config *config, FILE *reports, int wake_fd);
void scheduler_free(struct scheduler *scheduler);

/* Running traces continue, unless config excludes their process. */
void scheduler_configure(struct scheduler *scheduler, struct config *config);
/* Polls all processes if full is set, otherwise the fast-polled ones, and starts the traces that are due. */
void scheduler_poll(struct scheduler *scheduler, bool full);
/* Processes new reports from the running traces, and concludes the traces that have ended. */
void scheduler_collect_updates(struct scheduler *scheduler);
void scheduler_write_status(struct scheduler *scheduler);
/* Requests that every trace stop, and starts no new ones. */
void scheduler_stop(struct scheduler *scheduler);

bool scheduler_is_idle(const struct scheduler *scheduler);
bool scheduler_is_stuck(const struct scheduler *scheduler);
struct service_metrics scheduler_get_stats(const struct scheduler *scheduler);
void scheduler_publish_metrics(const struct scheduler *scheduler, struct server *server,
                               const struct service_metrics *stats);
