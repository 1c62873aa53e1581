/* Measured probe costs on this kernel. */
#pragma once

#include "settings.h"

struct calibration {
    double hit_ns;    /* a breakpoint on an emulated instruction */
    double step_ns;   /* additional cost of single-stepping */
    double return_ns; /* a breakpoint on a return instruction */
    double stack_ns;  /* additional cost of sending a stack, excluding the copy of its bytes */
};

/* Estimate the time that a process has spent in probes, and in sending mapping events. */
double calibration_estimate_probe_ns(const struct calibration *calibration, const struct probe_usage *usage);
double calibration_estimate_mapping_ns(const struct calibration *calibration,
                                       const struct probe_usage *usage);

/* Estimates the overhead of one allocation and its free. */
static inline double calibration_estimate_pair_ns(const struct calibration *cost) {
    return 2 * cost->hit_ns + cost->return_ns + cost->stack_ns;
}
