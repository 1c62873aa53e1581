/* Only the session's own thread uses a context and its targets, so they have no lock. */
#pragma once

#include "backend/root_reader.h"
#include "base/idmap.h"
#include "collect/collector.h"
#include "session/context.h"
#include "session/memory_budget.h"

struct context {
    const struct session_options *options;
    struct memory_budget budget;
    struct modules *modules;
    struct plan_cache *plans;
    struct names *names;
    struct event_source *source;
    struct collector *collector;
    struct backend *backend;
    struct root_reader *root_reader; /* nullptr without --scan */
    struct command *command;         /* nullptr without a COMMAND */

    struct idmap running; /* targets by PID */
    struct idmap listed;  /* targets that snapshots list, including ended ones, by instance */
    pid_list candidates;  /* PIDs to pass to the matcher once more */
    uint32_t last_image;
    uint64_t recovered_lifecycle; /* the count of lost lifecycle events at the last recovery */
    uint64_t omitted_excluded;    /* how many of the tracker's omitted processes were never traced */
    uint64_t late_target_count, longest_untraced_ns; /* over ended targets */
    uint64_t next_measurement_ns;                    /* earliest time of the next residency measurement */
    bool stopping;                                   /* no further attachments are made */
    bool target_ended;                               /* cleared by the session */
    bool is_interrupted;                             /* a signal was forwarded to the COMMAND */
    bool is_incomplete; /* a process ended without a scan, or was not traced throughout */
};

static inline bool context_is_tracing(const struct context *context, enum site_kind kind) {
    return context->options->events >> kind & 1;
}
