/* Writes the rows of each snapshot that differ from the last stored one. Returns SQLite result codes. */
#pragma once

#include "store/schema.h"

struct changes;

/* The tables must exist. */
[[nodiscard]] int changes_new(sqlite3 *db, struct changes **changes);
void changes_free(struct changes *changes);
DEFINE_SCOPED(struct changes *, changes_free)

/* Call inside a transaction. The in-memory baseline advances only if changes_commit() follows. */
[[nodiscard]] int changes_insert(struct changes *changes, const struct snapshot *snapshot);
void changes_commit(struct changes *changes);
