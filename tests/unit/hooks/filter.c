#include <criterion/criterion.h>
#include <pthread.h>

#include "backend/hooks/injected/filter.h"
#include "base/macros.h"

static uint8_t counts[FILTER_COUNTS];
static struct filter_bucket buckets[1 << FILTER_BUCKET_BITS];
static const struct filter filter = {counts, buckets, FILTER_COUNTS - 1, FILTER_BUCKET_BITS};

/* Returns a distinct address for each index, scattered over 16 GiB. */
static uint64_t get_block_address(uint64_t index) {
    return 0x7f0000000000 + (index * 2654435761U & ((1U << 30) - 1)) * 16;
}

Test(filter, false_positive_rate_is_low_with_10_gib_sampled) {
    const uint64_t members = 10 * GIB / (512 * KIB), non_members = 200000;
    for (uint64_t i = 0; i < members; i++)
        filter_add(&filter, get_block_address(i));
    uint64_t lookup_count = 0, false_positives = 0;
    for (uint64_t i = members; i < members + non_members; i++) {
        lookup_count += *filter_get_counter(&filter, get_block_address(i)) != 0;
        false_positives += filter_remove(&filter, get_block_address(i));
    }
    cr_expect_lt(lookup_count, non_members / 40);
    cr_expect_eq(false_positives, 0);

    for (uint64_t i = 0; i < members; i++)
        cr_assert(filter_remove(&filter, get_block_address(i)));
    for (size_t i = 0; i < FILTER_COUNTS; i++)
        cr_assert(filter.counts[i] == 0);
}

Test(filter, has_no_false_negatives_over_capacity) {
    const uint64_t members = 1000000;
    uint64_t false_negatives = 0;
    for (uint64_t i = 0; i < members; i++)
        filter_add(&filter, get_block_address(i));
    for (uint64_t i = 0; i < members; i++) {
        (void)filter_remove(&filter, get_block_address(members + i));
        false_negatives += !filter_remove(&filter, get_block_address(i));
    }
    cr_expect_eq(false_negatives, 0);
}

Test(filter, has_no_false_negatives_with_a_saturated_counter) {
    const uint64_t same_count = (uint64_t)FILTER_COUNTS << FILTER_GRANULE_BITS;
    for (uint64_t i = 1; i <= 1000; i++)
        filter_add(&filter, i * same_count);
    for (uint64_t i = 1; i <= 1000; i++)
        cr_assert(filter_remove(&filter, i * same_count));
}

Test(filter, add_is_idempotent) {
    filter_add(&filter, get_block_address(1));
    filter_add(&filter, get_block_address(1));
    cr_expect(filter_remove(&filter, get_block_address(1)));
    cr_expect_not(filter_remove(&filter, get_block_address(1)));
}

static void *add_and_remove_blocks(void *first) {
    uintptr_t false_negatives = 0;
    for (uint64_t i = 0; i < 300000; i++) {
        uint64_t address = (uintptr_t)first + i % 4 * 16;
        filter_add(&filter, address);
        false_negatives += !filter_remove(&filter, address);
    }
    return (void *)false_negatives;
}

Test(filter, has_no_false_negatives_under_concurrent_updates) {
    pthread_t threads[4];
    for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], nullptr, add_and_remove_blocks, (void *)(0x10000 + i * 64)),
                     0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *false_negatives;
        cr_assert_eq(pthread_join(threads[i], &false_negatives), 0);
        cr_expect_null(false_negatives);
    }
    cr_expect_eq(*filter_get_counter(&filter, 0x10000), 0);
}
