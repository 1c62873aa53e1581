/*
 * A time series in bounded memory; older points are downsampled more. Times are in generations.
 * Zero-initialized is empty.
 */
#pragma once

#include <stdint.h>

#include "analysis/growth_run.h"

constexpr int SERIES_MAX_POINTS = 64;

struct point {
    double time;
    uint64_t bytes;
    float blocks, mean_age;
};

struct series {
    ARRAY(struct point) points;
    /* Not affected by downsampling. */
    uint64_t peak, max_drawdown;
};

void series_clear(struct series *series);
void series_add_point(struct series *series, struct point point);

/* The functions below require at least one point. */
static inline struct point series_get_last(const struct series *series) {
    return series->points.items[series->points.count - 1];
}

/* Interpolates linearly. Returns the first point for any earlier time. */
struct point series_interpolate(const struct series *series, double time);
/* Returns the change in bytes between time from and the last point. */
double series_get_increase(const struct series *series, double from);
uint64_t series_get_max(const struct series *series, double from, double to);
/*
 * Least-squares slope in bytes per generation over the last fraction of the series; NAN if the series spans
 * under one generation.
 */
double series_fit_slope(const struct series *series, double fraction);
/* Replaces steps with those of the floor: the minimum of the series from each time onwards. */
void series_compute_floor(const struct series *series, step_list *steps);
/* Iterates over the runs of floor whose increase is at least twice series->max_drawdown. */
bool series_find_next_run(const struct series *series, const step_list *floor, double max_pause_factor,
                          size_t *cursor, struct run *run);
