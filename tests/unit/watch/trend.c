#include "watch/trend.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "watch/rules.h"

constexpr int POLL_S = 20;
constexpr int HOUR_S = 3600;

static const struct policy_rules rules = {.window_ns = 300 * NS_PER_S, .min_growth = 8 * MIB};

/* Each generator returns the memory usage in MiB above a baseline, at t seconds. */
static double generate_linear(double t) {
    return t / 10;
}

static double generate_slow_linear(double t) {
    return 2 * t / HOUR_S;
}

static double generate_bursts(double t) {
    return 30 * floor(t / 400);
}

static double generate_rising_sawtooth(double t) {
    return t / 20 + fmod(t, 170) * 2;
}

static double generate_delayed_linear(double t) {
    return fmax(t - 5 * HOUR_S, 0) / 10;
}

static double generate_constant(double t) {
    return 0 * t;
}

static double generate_step(double t) {
    return t > 1000 ? 500 : 0;
}

static double generate_warm_up(double t) {
    return fmin(t, 90) * 5;
}

static double generate_saturation(double t) {
    return 400 * (1 - exp(-t / 60));
}

static double generate_spikes(double t) {
    return fmod(t, 100) < POLL_S ? t / 10 : 0;
}

static double generate_sawtooth(double t) {
    return fmod(t, 110) * 3;
}

static double generate_decline(double t) {
    return 9000 - t / 10;
}

/* Returns the time at which growth is detected, or NAN if not within a day. Adds up to 256 KiB of noise. */
static double measure_detection_time(double (*shape)(double), unsigned seed, double *rate) {
    struct trend trend = {0};
    for (uint64_t t = 0; t < 24 * HOUR_S; t += POLL_S) {
        uint64_t noise = (unsigned)rand_r(&seed) % (256 * KIB);
        uint64_t bytes = (uint64_t)((100 + shape((double)t)) * MIB) + noise;
        trend_add_reading(&trend, t * NS_PER_S, bytes, rules.window_ns);
        *rate = trend_get_growth_rate(&trend, rules.min_growth);
        if (*rate > 0)
            return (double)t;
    }
    return NAN;
}

Test(trend, detects_leaks_at_every_rate) {
    for (unsigned seed = 1; seed <= 20; seed++) {
        double rate = 0;
        cr_assert_leq(measure_detection_time(generate_linear, seed, &rate), 300);
        cr_assert_float_eq(rate, MIB / 10.0, MIB / 200.0);
        cr_assert_leq(measure_detection_time(generate_bursts, seed, &rate), HOUR_S);
        cr_assert_leq(measure_detection_time(generate_rising_sawtooth, seed, &rate), HOUR_S);
        cr_assert_leq(measure_detection_time(generate_slow_linear, seed, &rate), 12 * HOUR_S);
        double late = measure_detection_time(generate_delayed_linear, seed, &rate);
        cr_assert(late > 5 * HOUR_S && late <= 5 * HOUR_S + 360);
    }
}

Test(trend, ignores_non_sustained_growth) {
    double (*const shapes[])(double) = {generate_constant,   generate_step,   generate_warm_up,
                                        generate_saturation, generate_spikes, generate_sawtooth,
                                        generate_decline};
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        for (unsigned seed = 1; seed <= 20; seed++) {
            double rate = 0;
            cr_assert(isnan(measure_detection_time(shapes[i], seed, &rate)), "shape %zu, seed %u", i, seed);
        }
    }
}
