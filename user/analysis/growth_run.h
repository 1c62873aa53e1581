/*
 * Finds steady accumulation in a non-decreasing curve: surviving bytes by allocation time, or the floor of a
 * history. Times are in generations.
 */
#pragma once

#include <stddef.h>

#include "base/memory.h"

constexpr int RUN_MIN_STEPS = 4;
constexpr int RUN_MIN_SPAN = 5;

/* The increase of the curve between two times. */
struct step {
    double from, to;
    double bytes, blocks; /* blocks may be left at 0 */
};

/* Oldest first, not overlapping. */
typedef ARRAY(struct step) step_list;

struct run_rules {
    double now;
    double min_rate_ratio;     /* second half's rate divided by the first half's */
    double max_pause_fraction; /* allowed pause, as a fraction of the run's length */
    double max_pause_factor;   /* or as a multiple of the run's longest earlier pause */
};

/* An interval of steady accumulation that is still in progress. */
struct run {
    double from;
    double bytes, blocks;
    double rate; /* recent rate, in bytes per generation */
    size_t steps;
};

/* Iterates over the runs, longest first. *cursor must start at 0. Returns false after the last. */
bool run_find_next(const step_list *steps, const struct run_rules *rules, size_t *cursor, struct run *run);
/* Returns the increase in the interval [from, to] as a single step. */
struct step steps_sum_between(const step_list *steps, double from, double to);
