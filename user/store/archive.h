/* The recordings in the state directory, named TIME-NAME.db. Other files there are never modified. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"

/* Creates directory if needed, and sets *path to an unused path. name may be untrusted. */
[[nodiscard]] int archive_new_path(const char *directory, const char *name, char **path, struct error *error);
/* Removes the oldest recordings until the rest fit in limit_bytes. Ignores those listed in in_use. */
void archive_prune(const char *directory, uint64_t limit_bytes, const char *const *in_use, size_t count);
