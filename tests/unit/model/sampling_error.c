#include <criterion/criterion.h>

#include "model/sampling_error.h"
#include "support/rng.h"

constexpr uint64_t INTERVAL_BYTES = 64 * KIB;

Test(sampling_error, exact_totals_have_no_margin) {
    cr_expect_eq(sampling_error_get_margin((struct sampling_error){0, 0}), 0);
    cr_expect_eq(process_get_detection_limit(&(struct process){.sample_bytes = 1}), 0);
}

/* Each sample of a small block stands for one interval, and adds its square to the variance. */
Test(sampling_error, interval_covers_the_total_at_any_sample_count) {
    constexpr int TRIALS = 2000;
    struct rng rng = {1};
    for (int step = 0; step < 26; step++) {
        double expected_samples = 0.01 * pow(1.5, step);
        int covered_count = 0;
        for (int trial = 0; trial < TRIALS; trial++) {
            double samples = rng_next_poisson(&rng, expected_samples);
            double margin = sampling_error_get_margin(
                (struct sampling_error){sqrt(samples) * INTERVAL_BYTES, INTERVAL_BYTES});
            covered_count += fabs(samples - expected_samples) * INTERVAL_BYTES <= margin;
        }
        cr_expect_geq(covered_count, 0.94 * TRIALS, "%d at %.2f samples", covered_count, expected_samples);
    }
}

Test(sampling_error, earlier_sampling_still_counts) {
    const struct process process = {.sample_bytes = 0, .max_sample_bytes = INTERVAL_BYTES};
    cr_expect(process_was_sampled(&process));
    cr_expect_gt(sampling_error_get_margin(process_get_sampling_error(&process)), 3 * INTERVAL_BYTES);
    cr_expect_eq(site_get_sampling_error(&process, &(struct site){.kind = KIND_MMAP}).max_sample_bytes, 0);
}
