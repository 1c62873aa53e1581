/* Simulated programs, run through the real allocation tracker and analysis with session defaults. */
#pragma once

#include "model/finding.h"

/* The allocation pattern of one call stack. */
struct activity {
    const char *stack; /* in the format of builder_add_site() */
    uint64_t size;
    double calls_per_s;
    double start_s, end_s; /* an end_s of 0 means the end of the scenario */
    double lifetime_s;     /* 0 means never freed */
    bool replaces;    /* during the first lifetime_s, each block replaces one allocated before the trace */
    unsigned process; /* process index, below 4 */
    int32_t tid;
};

struct scenario {
    const struct activity *activities;
    size_t count;
    double seconds;
    bool final; /* marks the last snapshot as final */
    uint64_t sample_bytes;
    uint64_t anonymous_bytes; /* initial value; live bytes are added to it */
    uint64_t peak_bytes;      /* peak RSS before the trace */
    size_t classifier_bytes;  /* for growth_limit_memory(), or 0 */

    double first_detected_s; /* output: time of the first leaking finding, or 0 */
};

#define ACTIVITIES(...)                                                                                      \
    .activities = (const struct activity[]){__VA_ARGS__},                                                    \
    .count = COUNT_OF(((const struct activity[]){__VA_ARGS__}))

/* Returns the last snapshot. */
struct snapshot *scenario_run(struct scenario *scenario);
