/* Reads a target's memory usage, identity and tracing cost into its record. */
#pragma once

#include "session/targets.h"

/* Reads comm and memory usage. Returns false if the process has exited or called exec. */
bool target_stats_read_memory(const struct context *context, struct target *target,
                              struct process_status *status);
/* Also reads the title, cgroup, unit, container and pod. */
bool target_stats_read_identity(const struct context *context, struct target *target,
                                struct process_status *status);
/* Updates all statistics. The probe rate and overhead cover the time since the last call. */
void target_stats_update(const struct context *context, struct target *target);

/* Returns false if the process has exited. */
bool target_stats_read_usage(const struct target *target, struct usage_sample *usage);
/* core_share is 1 or contention.share. */
struct load load_compute(const struct usage_sample *from, const struct usage_sample *to, double core_share);
/* Reads schedstat at most once a second. */
void target_stats_update_contention(struct target *target, uint64_t now_ns);
