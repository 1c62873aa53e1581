/* Code shared by BPF and the inline hooks: call semantics and the sampling distance. */
#include "calls.h"

#include <criterion/criterion.h>
#include <math.h>

#include "base/hash.h"
#include "sampling.h"

static __u64 read_word(__u64 address) {
    return address + 1;
}

static void expect_outcome(struct call_outcome outcome, __u64 address, __u64 size, bool kept) {
    cr_expect(outcome.address == address && (!address || outcome.size == size) &&
                  outcome.old_block_kept == kept,
              "%llu bytes at %llu, kept %d", outcome.size, outcome.address, outcome.old_block_kept);
}

Test(calls, size_product_saturates_on_overflow) {
    const struct call_shape product = {CALL_ALLOCATE, 0, 1, 2};
    cr_expect_eq(call_get_size(product, 6, 7), 42);
    cr_expect_eq(call_get_size(product, 6, 0), 0);
    cr_expect_eq(call_get_size(product, 1ULL << 32, 1ULL << 32), UINT64_MAX);
    cr_expect_eq(call_get_size((struct call_shape){CALL_ALLOCATE, 0, 1, 0}, 6, 7), 6);
    cr_expect_eq(call_get_size((struct call_shape){CALL_EXPAND, 1, 2, 3}, 6, 7), 6);
}

Test(calls, a_failed_resize_keeps_its_block_unless_the_size_was_zero) {
    expect_outcome(call_get_outcome(CALL_RESIZE, 100, 8, 0, 200, read_word), 200, 8, false);
    expect_outcome(call_get_outcome(CALL_RESIZE, 100, 8, 0, 0, read_word), 0, 0, true);
    expect_outcome(call_get_outcome(CALL_RESIZE, 100, 0, 0, 0, read_word), 0, 0, false);
}

Test(calls, expansion_size_is_clamped_to_size_plus_extra) {
    expect_outcome(call_get_outcome(CALL_EXPAND, 100, 10, 5, 9, read_word), 0, 0, true);
    expect_outcome(call_get_outcome(CALL_EXPAND, 100, 10, 5, 12, read_word), 100, 12, false);
    expect_outcome(call_get_outcome(CALL_EXPAND, 100, 10, 5, 16, read_word), 100, 15, false);
}

Test(calls, an_error_number_has_32_bits) {
    cr_expect_eq(call_get_outcome(CALL_ALLOCATE_INTO, 100, 8, 0, 1ULL << 32, read_word).address, 101);
    cr_expect_eq(call_get_outcome(CALL_ALLOCATE_INTO, 100, 8, 0, 12, read_word).address, 0);
}

Test(calls, duplicate_size_is_string_length_plus_one) {
    const char *text = "four";
    expect_outcome(call_get_outcome(CALL_DUPLICATE, 0, 0, 0, (uintptr_t)text, read_word), (uintptr_t)text, 5,
                   false);
    expect_outcome(call_get_outcome(CALL_DUPLICATE, 0, 0, 0, 0, read_word), 0, 0, false);
}

Test(sampling, distances_agree_with_libm) {
    for (uint64_t i = 1; i < 20000; i++) {
        uint64_t uniform = hash_word(i) >> i % 64 | 1;
        double mean = ldexp(1, (int)(i % 57));
        double distance = (double)sample_draw_distance(uniform, (uint64_t)mean);
        cr_assert_float_eq(distance, -log(ldexp((double)uniform, -64)) * mean + 0.5, 0.5 + mean * 1e-8);
    }
    cr_expect_eq(sample_draw_distance(12345, 0), 1);
    cr_expect_gt(sample_draw_distance(0, UINT64_MAX), 1ULL << 62);
}
