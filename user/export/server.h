/*
 * --listen: a read-only HTTP server for metrics and profiles, on a dedicated thread. It reads only published
 * snapshots, so no client can block a trace.
 */
#pragma once

#include "base/error.h"
#include "export/merge.h"
#include "export/metrics.h"

struct server;

/* Accepts PORT, IPV4:PORT, [IPV6]:PORT or localhost:PORT. Opens no socket and does no DNS lookup. */
[[nodiscard]] int server_check_address(const char *address, struct error *error);

/* Logs the listening address to stderr, which reveals the assigned port if port 0 was requested. */
[[nodiscard]] int server_start(const char *address, struct server **server, struct error *error);
void server_free(struct server *server);
DEFINE_SCOPED(struct server *, server_free)

/* Both replace the published data, and are thread-safe. Snapshots must be complete and unfiltered. */
void server_publish(struct server *server, struct snapshot *snapshot);
/* Publishes the service's metrics, and the processes of its traces and findings. */
void server_publish_service(struct server *server, const struct service_metrics *metrics,
                            const struct merge_input *inputs, size_t count);
