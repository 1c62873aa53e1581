#include "watch/trend.h"

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"

static void finish_slice(struct trend_scale *scale, uint64_t now_ns) {
    if (scale->count == TREND_SLICES) {
        scale->count--;
        memmove(scale->minima, scale->minima + 1, scale->count * sizeof(scale->minima[0]));
        memmove(scale->ends_ns, scale->ends_ns + 1, scale->count * sizeof(scale->ends_ns[0]));
    }
    scale->minima[scale->count] = scale->min_bytes;
    scale->ends_ns[scale->count++] = now_ns;
}

void trend_add_reading(struct trend *trend, uint64_t now_ns, uint64_t bytes, uint64_t window_ns) {
    uint64_t slice_ns = window_ns / TREND_SLICES;
    for (unsigned i = 0; i < TREND_SCALES; i++, slice_ns *= TREND_SCALE_FACTOR) {
        struct trend_scale *scale = &trend->scales[i];
        /* Tolerates 1/64 of timer jitter, so that a slightly early reading still ends the slice. */
        bool slice_ended = trend->started && now_ns - scale->start_ns >= slice_ns - slice_ns / 64;
        if (slice_ended)
            finish_slice(scale, now_ns);
        if (slice_ended || !trend->started) {
            scale->start_ns = now_ns;
            scale->min_bytes = bytes;
        }
        scale->min_bytes = MIN_OF(scale->min_bytes, bytes);
    }
    trend->started = true;
}

static double get_scale_growth_rate(const struct trend_scale *scale, uint64_t min_growth) {
    const unsigned last = TREND_SLICES - 1;
    const uint64_t *minima = scale->minima;
    if (scale->count < TREND_SLICES || minima[last] < minima[0] + MAX_OF(min_growth, 1))
        return 0;

    /*
     * step is a quarter of the mean increase. After a start-up jump or on a flattening curve, the other
     * slices increase by less.
     */
    uint64_t total = minima[last] - minima[0];
    uint64_t step = MAX_OF(total / last / 4, 1);
    unsigned increase_count = 0;
    for (unsigned i = 1; i <= last; i++)
        increase_count += minima[i] >= minima[i - 1] + step;
    bool still_growing = minima[last] >= minima[last - 1] + step && scale->min_bytes > minima[last];
    if (increase_count < last - 1 || !still_growing)
        return 0;
    return (double)total / ns_to_s(scale->ends_ns[last] - scale->ends_ns[0]);
}

double trend_get_growth_rate(const struct trend *trend, uint64_t min_growth) {
    double rate = 0;
    for (unsigned i = 0; i < TREND_SCALES && rate <= 0; i++)
        rate = get_scale_growth_rate(&trend->scales[i], min_growth);
    return rate;
}
