/* Known leaks: LeakSanitizer's leak:PATTERN files, and the runtimes' one-time allocations. */
#pragma once

#include "base/error.h"
#include "model/snapshot.h"

struct suppressions;

/* Returns a set that contains only the built-in rules. */
NEVER_NULL struct suppressions *suppressions_new(void);
void suppressions_free(struct suppressions *suppressions);
DEFINE_SCOPED(struct suppressions *, suppressions_free)

[[nodiscard]] int suppressions_load(struct suppressions *suppressions, const char *path, struct error *error);
/* Excludes the built-in rules. */
size_t suppressions_count_patterns(const struct suppressions *suppressions);
/* Whether any pattern matches site. Reads only its kind and symbolized stack. */
bool suppressions_match(const struct suppressions *suppressions, const struct site *site);
/*
 * Sets suppressed_by on matching sites that have none, and each process's suppressed totals. snapshot must be
 * symbolized and classified.
 */
void suppressions_apply(const struct suppressions *suppressions, struct snapshot *snapshot);
