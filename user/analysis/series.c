#include "analysis/series.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

constexpr double MIN_SPACING = 0.5; /* generations; more closely spaced reports count as one */
constexpr double RISE_PER_FALL = 2.0;
#define SLOPE_SAMPLES 16

void series_clear(struct series *series) {
    free(series->points.items);
    *series = (struct series){0};
}

/* Removes the point that leaves the smallest gap relative to its age. */
static void drop_one_point(struct series *series) {
    struct point *points = series->points.items;
    double now = series_get_last(series).time;
    size_t drop_index = 1;
    double min_gap = INFINITY;
    for (size_t i = 1; i + 1 < series->points.count; i++) {
        double gap = (points[i + 1].time - points[i - 1].time) / (now - points[i].time + 1);
        if (gap < min_gap) {
            min_gap = gap;
            drop_index = i;
        }
    }
    memmove(&points[drop_index], &points[drop_index + 1],
            (--series->points.count - drop_index) * sizeof(*points));
}

static bool is_last_redundant(const struct series *series, struct point next) {
    if (series->points.count < 2)
        return false;
    const struct point *last = &series->points.items[series->points.count - 1];
    return last->time - last[-1].time < MIN_SPACING ||
           (next.bytes == last->bytes && next.bytes == last[-1].bytes);
}

void series_add_point(struct series *series, struct point point) {
    series->peak = MAX_OF(series->peak, point.bytes);
    series->max_drawdown = MAX_OF(series->max_drawdown, series->peak - point.bytes);

    if (is_last_redundant(series, point))
        series->points.count--;
    while (series->points.count && series_get_last(series).time >= point.time)
        series->points.count--;
    if (series->points.count == SERIES_MAX_POINTS)
        drop_one_point(series);
    array_push(&series->points, point);
}

struct point series_interpolate(const struct series *series, double time) {
    const struct point *points = series->points.items;
    size_t at = series->points.count - 1;
    while (at && points[at].time > time)
        at--;
    struct point a = points[at];
    if (at + 1 == series->points.count || a.time >= time)
        return a;
    struct point b = points[at + 1];
    double fraction = (time - a.time) / (b.time - a.time);
    return (struct point){
        .time = time,
        .bytes = (uint64_t)((double)a.bytes + fraction * ((double)b.bytes - (double)a.bytes)),
        .blocks = a.blocks + (float)fraction * (b.blocks - a.blocks),
        .mean_age = a.mean_age + (float)fraction * (b.mean_age - a.mean_age),
    };
}

double series_get_increase(const struct series *series, double from) {
    return (double)series_get_last(series).bytes - (double)series_interpolate(series, from).bytes;
}

uint64_t series_get_max(const struct series *series, double from, double to) {
    uint64_t highest = MAX_OF(series_interpolate(series, from).bytes, series_interpolate(series, to).bytes);
    for (size_t i = 0; i < series->points.count; i++)
        if (series->points.items[i].time >= from && series->points.items[i].time <= to)
            highest = MAX_OF(highest, series->points.items[i].bytes);
    return highest;
}

double series_fit_slope(const struct series *series, double fraction) {
    struct point last = series_get_last(series);
    double span = last.time - series->points.items[0].time;
    if (span < 0.9)
        return NAN;

    /* Points are unevenly spaced, so the fit uses evenly spaced interpolated samples. */
    double spacing = span * fraction / (SLOPE_SAMPLES - 1);
    double covariance = 0;
    double variance = 0;
    for (int i = 0; i < SLOPE_SAMPLES; i++) {
        double offset = i - (SLOPE_SAMPLES - 1) / 2.0;
        covariance += offset * series_get_increase(series, last.time - i * spacing);
        variance += offset * offset;
    }
    return covariance / variance / spacing;
}

void series_compute_floor(const struct series *series, step_list *steps) {
    const struct point *points = series->points.items;
    uint64_t floor = series_get_last(series).bytes;
    steps->count = 0;
    for (size_t i = series->points.count - 1; i--;) {
        if (points[i].bytes < floor) {
            array_push(steps, (struct step){points[i].time, points[i + 1].time,
                                            (double)(floor - points[i].bytes), 0});
            floor = points[i].bytes;
        }
    }
    for (size_t i = 0; i < steps->count / 2; i++) {
        struct step newer = steps->items[i];
        steps->items[i] = steps->items[steps->count - 1 - i];
        steps->items[steps->count - 1 - i] = newer;
    }
}

bool series_find_next_run(const struct series *series, const step_list *floor, double max_pause_factor,
                          size_t *cursor, struct run *run) {
    struct run_rules rules = {.now = series_get_last(series).time,
                              .min_rate_ratio = 0.65,
                              .max_pause_fraction = 0.125,
                              .max_pause_factor = max_pause_factor};
    /* Later runs have smaller increases, so iteration ends at the first one below the threshold. */
    return run_find_next(floor, &rules, cursor, run) &&
           run->bytes >= RISE_PER_FALL * (double)series->max_drawdown;
}
