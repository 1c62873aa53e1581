/* The targets of a trace: running ones, and ended ones that reports still list. */
#pragma once

#include "collect/collector.h"
#include "session/context.h"
#include "session/target.h"

struct target *targets_find(const struct context *context, pid_t pid);
/* Creates target's attachment on a suitable back end. parent may be nullptr. */
void targets_attach(const struct context *context, struct target *target, const struct target *parent,
                    uint8_t epoch);
/* Takes ownership of an attached target. Ends any earlier target with its PID, whose exit was missed. */
void targets_add(struct context *context, struct target *target, bool heap);
/* Removes target from the running set, and frees it unless reports list it. */
void targets_mark_ended(struct context *context, struct target *target, uint64_t time_ns);
/* Stops tracing a process that continues to run. */
void targets_detach(struct context *context, struct target *target);
/* Detaches from every process, and frees every target. */
void targets_clear(struct context *context);

/* Returns the enum trace_flag mask for a process that --only does not exclude. */
uint16_t targets_get_event_flags(const struct context *context);
bool targets_is_excluded(const struct context *context, const char *comm);

/* Reads target's process table entry into *traced. Returns false if its PID no longer runs its image. */
bool targets_read_current(const struct context *context, const struct target *target,
                          struct traced_entry *traced);
