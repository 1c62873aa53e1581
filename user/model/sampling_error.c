#include "model/sampling_error.h"

#include <math.h>

/* A Poisson variable with this mean is at least 4, the minimum sample count of a verdict, in 95% of cases. */
constexpr int DETECTION_INTERVALS = 8;

/*
 * A score interval. Each missed byte adds at most one sample interval to the variance, so the margin solves
 * margin^2 = z^2 (observed^2 + interval * margin).
 */
double sampling_error_get_margin(struct sampling_error error) {
    double offset = Z_SCORE_95 * Z_SCORE_95 * (double)error.max_sample_bytes / 2;
    return offset + hypot(Z_SCORE_95 * error.observed_bytes, offset);
}

uint64_t process_get_max_sample_bytes(const struct process *process) {
    uint64_t bytes = MAX_OF(process->max_sample_bytes, process->sample_bytes);
    return bytes > 1 ? bytes : 0;
}

bool process_was_sampled(const struct process *process) {
    return process_get_max_sample_bytes(process) || warnings_contain(&process->warnings, WARNING_WAS_SAMPLED);
}

uint64_t process_get_detection_limit(const struct process *process) {
    return DETECTION_INTERVALS *
           MIN_OF(process_get_max_sample_bytes(process), INT64_MAX / DETECTION_INTERVALS);
}

uint64_t snapshot_get_detection_limit(const struct snapshot *snapshot) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < snapshot->process_count; i++)
        bytes = MAX_OF(bytes, process_get_detection_limit(&snapshot->processes[i]));
    return bytes;
}

struct sampling_error process_get_sampling_error(const struct process *process) {
    return (struct sampling_error){process->live_error_bytes, process_get_max_sample_bytes(process)};
}

struct sampling_error site_get_sampling_error(const struct process *process, const struct site *site) {
    bool is_sampled = site->kind == KIND_HEAP && !site_is_unsampled(site);
    return (struct sampling_error){site->usage.live_error_bytes,
                                   is_sampled ? process_get_max_sample_bytes(process) : 0};
}

struct sampling_error finding_get_sampling_error(const struct finding *finding) {
    struct sampling_error error = {finding->live_error_bytes, 0};
    for (const struct member *member = finding->members; member < finding->members + finding->member_count;
         member++)
        error.max_sample_bytes = MAX_OF(
            error.max_sample_bytes, site_get_sampling_error(member->process, member->site).max_sample_bytes);
    return error;
}
