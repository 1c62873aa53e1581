/*
 * Detects sustained memory growth in constant space. Stores only the minimum reading of each time slice,
 * which rises with a leak but not with a spike or a GC sawtooth. Additional scales with longer slices detect
 * slower leaks.
 */
#pragma once

#include <stdint.h>

constexpr int TREND_SLICES = 5; /* in a window */
constexpr int TREND_SCALES = 3;
constexpr int TREND_SCALE_FACTOR = 12; /* ratio between the windows of consecutive scales */

struct trend_scale {
    uint64_t minima[TREND_SLICES]; /* of the finished slices, oldest first */
    uint64_t ends_ns[TREND_SLICES];
    unsigned count;
    uint64_t min_bytes, start_ns; /* of the slice in progress */
};

/* Zero-initialize before use. */
struct trend {
    struct trend_scale scales[TREND_SCALES];
    bool started;
};

void trend_add_reading(struct trend *trend, uint64_t now_ns, uint64_t bytes, uint64_t window_ns);

/*
 * Returns bytes per second if, on any scale, memory grew by min_growth over a window, steadily and including
 * the last slice. Otherwise returns 0.
 */
double trend_get_growth_rate(const struct trend *trend, uint64_t min_growth);
