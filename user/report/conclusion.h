/* The summary sentence of a report, shared by all output formats. */
#pragma once

#include "model/finding.h"

struct conclusion {
    const char *sentence;
    const char *next_step; /* the most informative next action, or nullptr */
};

/* snapshot must come from select_sites(). The strings are allocated in arena. */
struct conclusion conclusion_build(struct arena *arena, const struct snapshot *snapshot);
/* Returns, for example, "on_error (sessions.cc:14)" or "the JVM heap". */
const char *conclusion_format_culprit(struct arena *arena, const struct finding *finding);
/* Formats finding->keeper in the same way. The keeper must not be nullptr. */
const char *conclusion_format_keeper(struct arena *arena, const struct finding *finding);
/* Returns, for example, "2 leaks" or "1 leak and 3 growing findings". */
const char *conclusion_format_counts(struct arena *arena, struct verdict_counts counts);
/*
 * Returns, for example, "90.0 MiB in 184,320 blocks" or "179 threads with 1.40 MiB resident". If only part of
 * a leak's blocks are unreachable, those come first: "3.87 KiB in 99 blocks, out of 3.81 MiB live".
 */
const char *conclusion_format_size(struct arena *arena, const struct snapshot *snapshot,
                                   const struct finding *finding);
/* Returns the growth of the live size, such as "+2.40 MiB/s"; nullptr unless it is positive. */
const char *conclusion_format_rate(struct arena *arena, const struct snapshot *snapshot,
                                   const struct finding *finding);
