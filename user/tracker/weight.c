#include "tracker/weight.h"

#include <math.h>

#define BYTE_SCALE ((double)(1U << WEIGHT_BYTE_BITS))
#define BLOCK_SCALE ((double)(1U << WEIGHT_BLOCK_BITS))

/* Horvitz-Thompson estimate: a block sampled with probability p has weight 1/p. */
struct estimate estimate_sampled_block(uint64_t size, uint64_t sample_bytes) {
    double probability = -expm1(-(double)MAX_OF(size, 1) / (double)sample_bytes);
    double bytes = (double)size / probability;
    return (struct estimate){
        .weight = {(uint64_t)llround(bytes * BYTE_SCALE), (uint64_t)llround(BLOCK_SCALE / probability)},
        .variance = (__uint128_t)(bytes * bytes * (1 - probability) * BYTE_SCALE),
    };
}

double estimate_get_error_bytes(__uint128_t variance) {
    return variance ? sqrt((double)variance / BYTE_SCALE) : 0;
}

static uint64_t round_fixed_point(__uint128_t value, unsigned bits) {
    __uint128_t rounded = (value + (1ULL << (bits - 1))) >> bits;
    return (uint64_t)MIN_OF(rounded, INT64_MAX);
}

struct allocation_totals weight_total_round(struct weight_total total) {
    return (struct allocation_totals){round_fixed_point(total.bytes, WEIGHT_BYTE_BITS),
                                      round_fixed_point(total.blocks, WEIGHT_BLOCK_BITS)};
}
