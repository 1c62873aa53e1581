/* Prometheus's text format. docs/metrics.md lists the metrics, whose names and labels must not change. */
#pragma once

#include <stdio.h>

#include "model/snapshot.h"

/* These limits bound the number of series, regardless of the targets. */
constexpr int METRICS_MAX_FINDINGS = 20; /* counted once per program and pod, container or unit */
constexpr int METRICS_MAX_PROCESSES = 20;
constexpr int METRICS_MAX_SITES = 10;  /* per process */
constexpr int METRICS_MAX_LABEL = 200; /* bytes */

/* Metrics that only `unfreed watch` exports. */
struct service_metrics {
    uint64_t processes, growing, tracing;
    uint64_t traces, failed_traces, findings;
    uint64_t dropped_events, dropped_stacks; /* summed over all traces */
    bool config_ok;
    uint64_t healthy_until_ns; /* /healthz fails if there is no update by this time */
};

/* snapshot must be complete and unfiltered, with its findings. service may be nullptr. */
void metrics_write(FILE *file, struct snapshot *snapshot, const struct service_metrics *service);
