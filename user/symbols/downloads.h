/* Downloads debug files from the servers in DEBUGINFOD_URLS, on a dedicated thread. */
#pragma once

#include <stdint.h>

struct downloads;

/* Returns nullptr if no server is set or, with a warning, if libdebuginfod is not installed. */
struct downloads *downloads_new(void);
/* Cancels any download in progress. */
void downloads_free(struct downloads *downloads);

/* Queues the download of a debug file and its supplementary file. Idempotent. */
void downloads_request(struct downloads *downloads, const char *build_id);
/* Waits until no download is pending, or until deadline_ns. */
void downloads_wait(struct downloads *downloads, uint64_t deadline_ns);
bool downloads_is_pending(struct downloads *downloads, const char *build_id);
/* Returns a descriptor, or -ENOENT if the file has not been downloaded. downloads may be nullptr. */
[[nodiscard]] int downloads_open(struct downloads *downloads, const char *build_id);
