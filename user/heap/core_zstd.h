/* Decompresses a core file that is stored with zstd, as by systemd-coredump. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* Validates the first size bytes of the decompressed file. Returns 0 or a negative errno. */
typedef int core_header_check(const void *bytes, size_t size, const char *path, struct error *error);

bool core_is_zstd(int fd);

/*
 * Decompresses fd into an unlinked file in TMPDIR or /var/tmp, with a hole for each zero page, and returns
 * its descriptor. Fails rather than use more than half of the free space there. path is for error messages.
 */
[[nodiscard]] int core_decompress_zstd(int fd, const char *path, core_header_check *check_header,
                                       struct error *error);
