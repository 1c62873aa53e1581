/* Chooses a process's back end and sample interval from its tracing cost. Reads no clock. */
#pragma once

#include <stdint.h>

/* A process's activity and tracing cost over one short period. */
struct load {
    double wall_ns;
    double busy_ns;      /* the greater of its CPU time and the time that one core would give it */
    double calls, bytes; /* allocated, whether sampled or not */
    double fixed_ns;     /* the cost that is independent of the sample interval */
    double sampled_ns;   /* the cost that sampling reduces */
    double samples;      /* the calls that were recorded */
};

/* Zero-initialize for a newly attached process. */
struct tuning {
    unsigned periods_over;
    bool warming_up;            /* new hooks take one probe hit for each new stack */
    struct load recent;         /* exponentially decayed sum, with a time constant of one second */
    double steady_ns;           /* time since the sample interval last changed */
    unsigned exact_retry_count; /* consecutive attempts at exact tracing that soon exceeded the target */
};

/* For a process on probes: returns whether their overhead persistently exceeds target_overhead percent. */
bool tuning_should_use_hooks(struct tuning *tuning, const struct load *load, double target_overhead);

/*
 * For a process on inline hooks: returns the smallest sample interval within target_overhead, 0 or a power of
 * two. sample_ns is the recent cost of recording one call.
 */
uint64_t tuning_choose_sample_bytes(struct tuning *tuning, const struct load *measured, double sample_ns,
                                    uint64_t current, double target_overhead);
/* Returns the initial sample interval, based on the load measured under probes. */
uint64_t tuning_choose_initial_bytes(struct tuning *tuning, double target_overhead);
