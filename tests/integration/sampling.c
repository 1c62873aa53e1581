/*
 * Estimates are random, so each bound is at least 5.5 standard errors, which is exceeded with a probability
 * of 1 in 25 million. With n expected samples the relative standard error is at most 1 / sqrt(n).
 */
/* workloads: basic estimates */
#include <math.h>

#include "support/harness.h"

constexpr double MAX_STANDARD_ERRORS = 5.5;

static void expect_near(const char *label, double estimate, double expected, double samples) {
    cr_expect_leq(fabs(estimate / expected - 1), MAX_STANDARD_ERRORS / sqrt(samples), "%s: %.0f for %.0f",
                  label, estimate, expected);
}

static void expect_estimate(const json_t *process, const char *site, double blocks, double size) {
    struct matched_totals totals = sum_matching_sites(process, "heap", site);
    double samples = blocks * -expm1(-size / 1024);
    expect_near(site, (double)totals.bytes, blocks * size, samples);
    expect_near(site, (double)totals.blocks, blocks, samples);
}

Test(sampling, mixed_sizes_are_unbiased_over_many_seeds) {
    constexpr int ROUNDS = 30;
    struct fixture fixture = fixture_attach("estimates", nullptr, ARGS("--sample", "1K"));
    const char *const sites[] = {"leak_tiny", "leak_medium"};
    long long before[COUNT_OF(sites)] = {0};
    int outside_10_percent = 0;
    json_t *process = nullptr;
    for (int round = 1; round <= ROUNDS; round++) {
        workload_run_step(fixture.workload, "mix 1000");
        process = fixture_get_process(fixture);
        for (size_t i = 0; i < COUNT_OF(sites); i++) {
            long long bytes = sum_matching_sites(process, "heap", sites[i]).bytes;
            outside_10_percent += fabs((double)(bytes - before[i]) / 1024000 - 1) > 0.1;
            before[i] = bytes;
        }
        expect_live(process, "leak_huge", round * 4L << 20, round * 4);
    }
    /* At 1,000 samples 10% is 3.2 standard errors, which one estimate in 600 exceeds. */
    cr_expect_leq(outside_10_percent, 4);
    expect_estimate(process, "leak_tiny", ROUNDS * 32000, 32);
    expect_estimate(process, "leak_medium", ROUNDS * 1000, 1024);

    cr_expect_str_eq(json_get_string(process, "mode"), tracer_is_fast() ? "fast" : "sampled");
    expect_integer(process, "sample_bytes", 1024);
    double stated_error = json_get_real(get_unique_site(process, "leak_tiny"), "live_error_bytes");
    cr_expect_float_eq(stated_error, 1024 * sqrt(ROUNDS * 1000), stated_error / 10);
}

Test(sampling, a_pattern_with_the_samplers_period_does_not_alias) {
    struct fixture fixture = fixture_attach("estimates", nullptr, ARGS("--sample", "1K"));
    workload_run_step(fixture.workload, "alternate 15000");
    json_t *process = fixture_get_process(fixture);
    expect_estimate(process, "leak_quarter_period", 15000, 256);
    expect_estimate(process, "leak_period_remainder", 15000, 768);
}

/* Sampling the inner call as well would add 78%. */
TestEachCxxAllocator(sampling, nested_call_is_sampled_once) {
    struct fixture fixture = fixture_attach("estimates", variant, ARGS("--sample", "1K"));
    workload_run_step(fixture.workload, "nest 8000");
    json_t *process = fixture_get_process(fixture);
    const char *const sites[] = {"through_calloc", "through_realloc", "through_growth",
                                 "through_aligned_alloc", "through_new"};
    for (size_t i = 0; i < COUNT_OF(sites); i++)
        expect_estimate(process, sites[i], 8000, 256);
}

TestEachAllocator(sampling, freed_blocks_leave_no_live_bytes) {
    struct fixture fixture = fixture_attach("basic", variant, ARGS("--sample", "1K"));
    workload_run_step(fixture.workload, "hold 8000 256");
    expect_estimate(fixture_get_process(fixture), "hold", 8000, 256);
    workload_run_step(fixture.workload, "release 8000");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "hold", 0, 0);
    expect_integer(process, "live_bytes", 0);
}

Test(sampling, an_unsampled_block_never_reaches_the_ring) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--sample", "64M", "--ring-size", "512K"));
    child_signal(fixture.tracer, SIGSTOP);
    workload_run_step(fixture.workload, "churn 100000 16");
    child_signal(fixture.tracer, SIGCONT);
    expect_integer(tracer_request_report(fixture.tracer), "dropped.events", 0);
}

Test(sampling, text_marks_estimates_and_their_error) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--sample", "1K", "-f", "text"));
    workload_run_step(fixture.workload, "leak 4000 256");
    fixture_finish(fixture);
    expect_contains(fixture.tracer->out.text, "~");
    cr_expect(strstr(fixture.tracer->out.text, "\u00b1") || strstr(fixture.tracer->out.text, "+/-"), "%s",
              fixture.tracer->out.text);
}
