/* Applies a recording's changes in order, and builds the snapshot of any report. */
#pragma once

#include "store/schema.h"

struct replay;

NEVER_NULL struct replay *replay_new(sqlite3 *db, int64_t version);
void replay_free(struct replay *replay);

/* Returns the last requested report. */
int64_t replay_get_position(const struct replay *replay);
/* report must not precede the position. Returns nullptr for a corrupt recording; replay is then unusable. */
struct snapshot *replay_build_snapshot(struct replay *replay, int64_t report);
