/* The built-in suppressions: one-time runtime allocations that are intentionally never freed. */
#pragma once

#include "model/snapshot.h"

/* Returns the static name of the rule that suppresses site, or nullptr. site must be classified. */
const char *suppress_find_builtin_rule(const struct site *site);
