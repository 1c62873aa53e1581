#include "session/memory_budget.h"

constexpr uint64_t MIN_RING_BYTES = 256 * KIB;
constexpr uint64_t MIN_DEFAULT_RING_BYTES = 16 * MIB;
constexpr uint64_t MAX_RING_BYTES = GIB;
/* Covers the executable, its libraries, and the unwind tables and symbols of a typical target. */
constexpr uint64_t BASE_BYTES = 32 * MIB;

static uint64_t choose_ring_bytes(const struct session_options *options, uint64_t total) {
    uint64_t requested =
        options->ring_bytes ?: MIN_OF(SESSION_DEFAULT_RING_BYTES, MAX_OF(total / 8, MIN_DEFAULT_RING_BYTES));
    uint64_t bytes = MIN_RING_BYTES;
    while (bytes < requested && bytes < MAX_RING_BYTES)
        bytes *= 2;
    return bytes;
}

/* The `stacks` case of bench-scale checks the per-site and per-frame sizes against the tracer's peak. */
struct memory_budget memory_budget_compute(const struct session_options *options) {
    uint64_t total = options->max_memory ?: SESSION_DEFAULT_MAX_MEMORY;
    uint64_t ring = choose_ring_bytes(options, total);
    uint64_t remaining = MAX_OF(total - MIN_OF(ring + BASE_BYTES, total), total / 4);
    return (struct memory_budget){
        .ring_bytes = ring,
        .tracker_bytes = remaining - remaining / 8,
        .history_bytes = remaining / 8,
        .scan_bytes = remaining,
        .report_bytes_per_site = 1800,
        .report_bytes_per_frame = 32,
    };
}
