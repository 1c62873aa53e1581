/* Keeps a recording within its size limit by dropping reports. The remaining reports are unchanged. */
#pragma once

#include "store/schema.h"

/*
 * Call inside a transaction. The latest report is always kept; *fits is whether the result is within
 * limit_bytes. Returns an SQLite result code.
 */
[[nodiscard]] int downsample_reports(sqlite3 *db, uint64_t limit_bytes, bool *fits);
