/* Symbolizes a recording's frames with debug files that were unavailable when it was made. */
#pragma once

#include "model/snapshot.h"

struct stored_names;

/* Searches debug_dirs, which must outlive the result, and /usr/lib/debug. */
NEVER_NULL struct stored_names *stored_names_new(const char *const *debug_dirs, size_t debug_dir_count);
void stored_names_free(struct stored_names *names);
DEFINE_SCOPED(struct stored_names *, stored_names_free)

/*
 * Symbolizes each frame that has a build id but no file, adding inlined frames. Sites get new stacks in the
 * snapshot's arena; their ids and the old frames are unchanged. Returns the number of frames that gained a
 * name or a line.
 */
size_t stored_names_resolve(struct stored_names *names, struct snapshot *snapshot);
