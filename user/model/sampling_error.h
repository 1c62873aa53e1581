/*
 * What sampling could have missed. The live_error_bytes of the model is computed from the samples alone, so
 * it is 0 where there are none, and too low where there are few.
 */
#pragma once

#include "model/finding.h"

constexpr double Z_SCORE_95 = 1.96;

struct sampling_error {
    double observed_bytes;     /* live_error_bytes */
    uint64_t max_sample_bytes; /* 0 if every block was recorded */
};

/* Returns the distance from an estimate to the upper end of its 95% confidence interval; 0 when exact. */
double sampling_error_get_margin(struct sampling_error error);

/* Returns the largest sample interval that is known to have applied, or 0. */
uint64_t process_get_max_sample_bytes(const struct process *process);
/* Whether any of the trace was sampled, even at an unknown interval. */
bool process_was_sampled(const struct process *process);
/* Returns the smallest leak that gets enough samples for a verdict with 95% probability; 0 when exact. */
uint64_t process_get_detection_limit(const struct process *process);
/* Returns the largest detection limit of any process. */
uint64_t snapshot_get_detection_limit(const struct snapshot *snapshot);

struct sampling_error process_get_sampling_error(const struct process *process);
struct sampling_error site_get_sampling_error(const struct process *process, const struct site *site);
struct sampling_error finding_get_sampling_error(const struct finding *finding);
