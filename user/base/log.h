/* Writes one line to stderr, prefixed "unfreed: ". Thread-safe; unprintable characters are escaped. */
#pragma once

#include "base/macros.h"

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);
void log_error(const char *format, ...) PRINTF_LIKE(1);
/* Shown only when UNFREED_DEBUG is set. */
void log_debug(const char *format, ...) PRINTF_LIKE(1);

/*
 * Moves writing to a background thread, so a full pipe or stopped terminal blocks callers only once, for at
 * most WRITE_TIMEOUT_NS. Lines are queued up to a size limit.
 */
void log_start_writer(void);
/* Writes text verbatim, e.g. a progress line. Never blocks once the writer thread runs. */
void log_write_raw(const char *text);
/* Blocks until all queued text is written. */
void log_flush(void);
