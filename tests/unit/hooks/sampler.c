#include <criterion/criterion.h>
#include <math.h>

#include "backend/hooks/injected/sampler.h"
#include "base/hash.h"
#include "base/macros.h"

static void expect_rate(long taken, long trials, double size, double mean) {
    double p = -expm1(-size / mean), expected = p * (double)trials;
    cr_expect(fabs((double)taken - expected) <= 4.5 * sqrt(expected * (1 - p)) + 0.5,
              "size %.0f, mean interval %.0f: got %ld samples, expected about %.0f", size, mean, taken,
              expected);
}

Test(sampler, each_size_of_a_periodic_pattern_gets_its_own_probability) {
    static const uint64_t sizes[] = {0, 1, 7, 64, 1000, 4096, 100000};
    static const uint64_t means[] = {1, 16, 4096, 512 * KIB};
    constexpr int ROUNDS = 100000;
    for (size_t m = 0; m < COUNT_OF(means); m++) {
        struct sampler sampler = {0};
        long taken[COUNT_OF(sizes)] = {0};
        for (long round = 0; round < ROUNDS; round++)
            for (size_t s = 0; s < COUNT_OF(sizes); s++)
                taken[s] += sampler_sample_block(&sampler, sizes[s], means[m], 1, m) == 1;
        for (size_t s = 0; s < COUNT_OF(sizes); s++)
            expect_rate(taken[s], ROUNDS, (double)MAX_OF(sizes[s], 1), (double)means[m]);
    }
}

Test(sampler, first_call_on_a_counter_is_unbiased) {
    long taken = 0;
    for (uint64_t seed = 0; seed < 100000; seed++)
        taken += sampler_sample_block(&(struct sampler){0}, 100, 1000, 1, seed << 48 ^ seed >> 16) == 1;
    expect_rate(taken, 100000, 100, 1000);
}

Test(sampler, zero_mean_samples_every_call) {
    struct sampler sampler = {0};
    for (uint64_t size = 0; size < 1000; size++)
        cr_assert_eq(sampler_sample_block(&sampler, size % 3, 0, 0, 1), 0);
}

Test(sampler, the_largest_mean_does_not_wrap) {
    struct sampler sampler = {0};
    for (int i = 0; i < 1000; i++)
        cr_assert_gt(sampler_draw_distance(&sampler, UINT64_MAX, 1), 1ULL << 40);
}

Test(sampler, evenly_spaced_stacks_get_distinct_counters) {
    static const uint64_t spacings[] = {8 * MIB + 4 * KIB, MIB + 4 * KIB, 140 * KIB};
    for (size_t s = 0; s < COUNT_OF(spacings); s++) {
        bool used[SAMPLER_COUNT] = {0};
        int shared = 0;
        for (uint64_t thread = 0; thread < 64; thread++) {
            uint32_t index = sampler_get_index(0x7f1234567000 - thread * spacings[s], SAMPLER_COUNT);
            shared += used[index];
            used[index] = true;
        }
        cr_expect_eq(shared, 0, "%d of 64 stacks share a counter", shared);
    }
}

Test(sampler, estimates_stay_unbiased_however_the_mean_changes) {
    static const uint64_t means[] = {0, 64, 1024, 16384};
    const uint64_t size = 100, calls = 4000000;
    struct sampler sampler = {0};
    double estimate = 0, variance = 0;
    for (uint64_t call = 0; call < calls; call++) {
        uint64_t choice = hash_word(call / 37);
        uint8_t code = (uint8_t)(choice % COUNT_OF(means));
        if (call % 37 == 0 && choice & 16)
            sampler.remaining = 0;
        int taken = sampler_sample_block(&sampler, size, means[code], code, 7);
        double weight = taken < 0 ? 0 : taken == 0 ? 1 : -1 / expm1(-(double)size / (double)means[taken]);
        estimate += weight;
        variance += weight * (weight - 1);
    }
    cr_expect(fabs(estimate - (double)calls) < 4.5 * sqrt(variance), "%.0f +/- %.0f", estimate,
              sqrt(variance));
}
