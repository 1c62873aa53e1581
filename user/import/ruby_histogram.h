/* Counts a dump's objects by class, location and generation, in memory independent of their count. */
#pragma once

#include "import/ruby_lines.h"
#include "model/snapshot.h"

struct ruby_histogram;

NEVER_NULL struct ruby_histogram *ruby_histogram_new(void);
void ruby_histogram_free(struct ruby_histogram *histogram);
DEFINE_SCOPED(struct ruby_histogram *, ruby_histogram_free)

/* Lines may come in any order: an object's class may appear after it, or not at all. */
void ruby_histogram_add(struct ruby_histogram *histogram, const struct ruby_line *line);
uint64_t ruby_histogram_count_objects(const struct ruby_histogram *histogram);
/* Returns a symbolized but unclassified snapshot. Call at most once. */
NEVER_NULL struct snapshot *ruby_histogram_build_snapshot(struct ruby_histogram *histogram);
