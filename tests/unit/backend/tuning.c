/* Selection of the backend and sample interval, against a simulated process with known costs. */
#include <criterion/criterion.h>
#include <math.h>

#include "backend/tuning.h"
#include "support/rng.h"

#define PERIOD_NS 50e6
constexpr double TARGET_PERCENT = 5.0;
constexpr double PROBE_NS = 5000.0;
constexpr double HOOK_NS = 4.0;

struct hook_costs {
    double exact_ns, sample_ns;
};

static const struct hook_costs costs = {100, 400};
static double estimated_sample_ns = 400; /* the backend's estimate of the cost of one sample */
static struct tuning tuning;

static bool run_probe_period(double calls_per_s) {
    double calls = calls_per_s * PERIOD_NS / 1e9;
    const struct load load = {PERIOD_NS, PERIOD_NS, calls, 64 * calls, 0, calls * PROBE_NS, calls};
    return tuning_should_use_hooks(&tuning, &load, TARGET_PERCENT);
}

static double measure_switch_ms(double calls_per_s) {
    for (int period = 1; period <= 200; period++)
        if (run_probe_period(calls_per_s))
            return period * PERIOD_NS / 1e6;
    return INFINITY;
}

Test(tuning, low_call_rate_stays_on_probes) {
    cr_expect(isinf(measure_switch_ms(9000)), "4.5%% is within the target overhead");
}

Test(tuning, high_call_rate_switches_to_hooks_within_200_ms) {
    static const double rates[] = {11000, 50000, 190000};
    for (size_t i = 0; i < 3; i++) {
        tuning = (struct tuning){0};
        cr_expect_leq(measure_switch_ms(rates[i]), 150, "at %g calls a second", rates[i]);
    }
}

Test(tuning, switches_to_hooks_on_repeated_bursts_only) {
    cr_assert(isinf(measure_switch_ms(100)));
    cr_expect_not(run_probe_period(100000));
    cr_assert(isinf(measure_switch_ms(100)));
    bool should_switch = false;
    for (int period = 0; period < 40 && !should_switch; period++)
        should_switch = run_probe_period(period % 4 ? 0 : 100000);
    cr_expect(should_switch, "12%% on average");
}

struct outcome {
    uint64_t size;
    double percent; /* in the last second */
    int changes;
};

static struct outcome run_with_hooks(uint64_t size, double calls_per_s, double block_bytes,
                                     struct hook_costs actual, int seconds) {
    struct outcome outcome = {0};
    for (int period = 0; period < 20 * seconds; period++) {
        double calls = calls_per_s * PERIOD_NS / 1e9;
        double samples = size ? calls * -expm1(-block_bytes / (double)size) : calls;
        double sampled_ns = samples * (size ? actual.sample_ns : actual.exact_ns);
        const struct load load = {PERIOD_NS,       PERIOD_NS,  calls,  block_bytes * calls,
                                  calls * HOOK_NS, sampled_ns, samples};
        if (period >= 20 * (seconds - 1))
            outcome.percent += 100 * (load.fixed_ns + sampled_ns) / 1e9;
        outcome.size = tuning_choose_sample_bytes(
            &tuning, &load, size ? estimated_sample_ns : actual.exact_ns, size, TARGET_PERCENT);
        outcome.changes += outcome.size != size;
        size = outcome.size;
    }
    return outcome;
}

Test(tuning, hooks_are_exact_within_target_overhead) {
    struct outcome outcome = run_with_hooks(0, 400000, 64, costs, 10);
    cr_expect(outcome.size == 0 && outcome.changes == 0);
}

Test(tuning, sample_interval_converges_within_target_overhead) {
    for (int millions = 1; millions <= 8; millions *= 2) {
        for (int block = 16; block <= 1 << 16; block *= 8) {
            tuning = (struct tuning){0};
            struct outcome first = run_with_hooks(0, millions * 1e6, block, costs, 5);
            struct outcome later = run_with_hooks(first.size, millions * 1e6, block, costs, 20);
            cr_expect(later.size && later.changes == 0 && later.percent <= TARGET_PERCENT &&
                          later.percent > TARGET_PERCENT / 3,
                      "%d million of %d bytes: %.1f%%, %d changes", millions, block, later.percent,
                      later.changes);
        }
    }
}

Test(tuning, sample_interval_adapts_to_load) {
    struct outcome busy = run_with_hooks(0, 5e6, 64, costs, 5);
    struct outcome busier = run_with_hooks(busy.size, 5e6, 6400, costs, 2);
    cr_expect(busier.size >= 32 * busy.size && busier.percent <= TARGET_PERCENT);
    cr_expect_eq(run_with_hooks(busier.size, 1000, 64, costs, 8).size, 0);
}

Test(tuning, underestimated_exact_mode_is_retried_with_backoff) {
    const struct hook_costs actual = {5000, 5000};
    estimated_sample_ns = 100;
    struct outcome outcome = run_with_hooks(0, 100000, 64, actual, 300);
    cr_expect_leq(outcome.changes, 30);
}

Test(tuning, still_samples_if_fixed_cost_exceeds_target) {
    struct outcome outcome = run_with_hooks(0, 20e6, 64, costs, 10);
    cr_expect(outcome.percent > 8 && outcome.percent < 8 + TARGET_PERCENT / 5, "%.2f%%", outcome.percent);
}

Test(tuning, initial_interval_accounts_for_speedup_after_probe_removal) {
    cr_assert_leq(measure_switch_ms(20000), 150);
    cr_expect_eq(tuning_choose_initial_bytes(&tuning, TARGET_PERCENT), 0);
    cr_assert_leq(measure_switch_ms(195000), 150);
    cr_expect_neq(tuning_choose_initial_bytes(&tuning, TARGET_PERCENT), 0);
}

/* One phase of a load history. The last two fields are per period, and do not depend on the interval. */
struct phase {
    double calls, block_bytes, sample_ns;
    double fixed_ns;
    double misreported_ns; /* reported as part of sampled_ns */
};

static struct phase draw_phase(struct rng *rng, bool misreports) {
    return (struct phase){
        .calls = rng_next_log_uniform(rng, 1e5, 2e7) * PERIOD_NS / 1e9,
        .block_bytes = rng_next_log_uniform(rng, 16, 4096),
        .sample_ns = rng_next_log_uniform(rng, 200, 10000),
        .fixed_ns = rng_next_log_uniform(rng, 1e-4, 0.9) * PERIOD_NS,
        .misreported_ns = misreports ? rng_next_log_uniform(rng, 1e-3, 0.9) * PERIOD_NS : 0,
    };
}

static double get_expected_samples(struct phase phase, uint64_t interval) {
    return interval ? phase.calls * -expm1(-phase.block_bytes / (double)interval) : phase.calls;
}

/* Returns the next interval. */
static uint64_t run_phase_period(struct rng *rng, struct phase phase, uint64_t interval) {
    double expected = get_expected_samples(phase, interval);
    double samples = expected < 100 ? rng_next_poisson(rng, expected) : expected;
    double sampled_ns = samples * phase.sample_ns + phase.misreported_ns;
    double calls = phase.calls * samples / expected;
    const struct load load = {PERIOD_NS,      PERIOD_NS,  calls,  calls * phase.block_bytes,
                              phase.fixed_ns, sampled_ns, samples};
    return tuning_choose_sample_bytes(&tuning, &load, sampled_ns / fmax(samples, 1), interval,
                                      TARGET_PERCENT);
}

/* Calls check with the interval at the end of each phase of 200 histories. */
static void run_histories(bool misreports,
                          void (*check)(struct phase phase, uint64_t interval, uint64_t seed)) {
    for (uint64_t seed = 1; seed <= 200; seed++) {
        struct rng rng = {seed};
        uint64_t interval = 0;
        tuning = (struct tuning){0};
        for (int i = 0; i < 6; i++) {
            struct phase phase = draw_phase(&rng, misreports);
            for (uint64_t periods = 200 + rng_next_below(&rng, 200); periods; periods--)
                interval = run_phase_period(&rng, phase, interval);
            check(phase, interval, seed);
        }
    }
}

/* Sampling gets 1.5% to 4.5%. A power of two with hysteresis can use as little as 0.42 of that. */
static void check_sampling_cost(struct phase phase, uint64_t interval, uint64_t seed) {
    double percent = 100 * get_expected_samples(phase, interval) * phase.sample_ns / PERIOD_NS;
    cr_assert(percent <= TARGET_PERCENT && (percent >= 0.6 || interval <= 128),
              "seed %lu: %.2f%% at an interval of %lu bytes", seed, percent, interval);
}

Test(tuning, sampling_keeps_its_share_under_any_fixed_cost) {
    run_histories(false, check_sampling_cost);
}

/* 1.5% pays for 150 of the most expensive samples per second. The margin is for rounding and Poisson noise.
 */
static void check_sample_rate(struct phase phase, uint64_t interval, uint64_t seed) {
    double samples_per_s = get_expected_samples(phase, interval) * 1e9 / PERIOD_NS;
    cr_assert_geq(samples_per_s, 25, "seed %lu: %.1f samples/s at an interval of %lu bytes", seed,
                  samples_per_s, interval);
}

Test(tuning, cost_that_sampling_cannot_lower_does_not_stop_sampling) {
    run_histories(true, check_sample_rate);
}
