/* Parses /tmp/perf-PID.map, a runtime's list of JIT-compiled code: "START SIZE NAME", in hex. */
#pragma once

#include <stdint.h>

#include "base/macros.h"
#include "base/memory.h"

/* Only this many bytes at the end of a larger file are read. */
constexpr uint64_t PERF_MAP_MAX_BYTES = 256 * MIB;

struct perf_map_errors {
    uint64_t malformed_lines;
    uint64_t unread_bytes;
};

/*
 * Calls on_name for each of the ascending addresses, with the last line that covers it. The name is
 * untrusted, and valid during the call. Memory usage depends on count, not on the file size.
 */
struct perf_map_errors perf_map_read(int fd, const uint64_t *addresses, size_t count,
                                     void (*on_name)(void *context, size_t index, const char *name),
                                     void *context);
