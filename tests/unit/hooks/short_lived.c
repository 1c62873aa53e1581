#include <criterion/criterion.h>

#include "backend/hooks/injected/short_lived.h"
#include "support/rng.h"

static struct channel_memory channel;

static void enable_exact_mode(void) {
    channel.sampling = SAMPLING_CHECK_ALL_FREES;
}

TestSuite(short_lived, .init = enable_exact_mode);

Test(short_lived, inserted_block_round_trips_for_target_and_tracer) {
    struct rng rng = {1};
    int removed_count = 0;
    for (int round = 0; round < 200000; round++) {
        uint64_t address = rng_next_u64(&rng) >> (8 + rng_next_below(&rng, 40)) << rng_next_below(&rng, 6);
        uint64_t body =
            record_encode_body(rng_next_below(&rng, 20000), (uint32_t)rng_next_below(&rng, NO_STACK), 0);
        if (!short_lived_insert(&channel, address, body)) {
            if (address % 8 == 0 && address >> 48 == 0 && address >= 2 << 20 &&
                body >> RECORD_SIZE_SHIFT < 16384)
                cr_assert_fail("round %d was rejected", round);
            continue;
        }
        uint64_t *slot = short_lived_get_set(&channel, address);
        uint32_t number = (uint32_t)(slot - channel.short_lived);
        *slot |= rng_next_bool(&rng, 0.5) ? SHORT_LIVED_AGED : 0;
        bool is_visible = channel.short_lived_used[number / SHORT_LIVED_PARTITION_SLOTS] &&
                          short_lived_decode_address(number, *slot) == address &&
                          short_lived_decode_body(*slot) == body;
        if (!is_visible || short_lived_remove(&channel, address ^ 1ULL << rng_next_below(&rng, 57)) ||
            short_lived_remove(&channel, address) != (body | 1) || short_lived_remove(&channel, address))
            cr_assert_fail("round %d", round);
        removed_count++;
    }
    cr_expect_gt(removed_count, 50000);
}

Test(short_lived, rejects_insert_if_set_is_full_or_sampling_is_on) {
    const uint64_t first = 1ULL << 40, body = record_encode_body(16, 7, 0);
    for (uint64_t i = 0; i < SHORT_LIVED_WAYS; i++)
        cr_expect(short_lived_insert(&channel, first + 16 * i, body));
    cr_expect_not(short_lived_insert(&channel, first + 16UL * SHORT_LIVED_WAYS, body));
    channel.sampling |= 1;
    cr_expect_eq(short_lived_remove(&channel, first), body | 1);
    cr_expect_not(short_lived_insert(&channel, first, body));
    cr_expect_eq(short_lived_remove(&channel, first), 0);
}
