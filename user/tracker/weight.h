/* Statistical weights of tracked blocks, in fixed point so that adding and subtracting cancel exactly. */
#pragma once

#include <stdint.h>

#include "model/snapshot.h"

constexpr int WEIGHT_BYTE_BITS = 8;
constexpr int WEIGHT_BLOCK_BITS = 16;

/* 64 bits are enough for live totals. */
struct weight {
    uint64_t bytes, blocks;
};

/* Cumulative totals need 128 bits. */
struct weight_total {
    __uint128_t bytes, blocks;
};

struct estimate {
    struct weight weight;
    __uint128_t variance; /* of bytes, with WEIGHT_BYTE_BITS of fraction */
};

struct estimate estimate_sampled_block(uint64_t size, uint64_t sample_bytes);
double estimate_get_error_bytes(__uint128_t variance);

static inline struct estimate estimate_block(uint64_t size, uint64_t sample_bytes) {
    if (sample_bytes > 1)
        return estimate_sampled_block(size, sample_bytes);
    return (struct estimate){.weight = {size << WEIGHT_BYTE_BITS, 1ULL << WEIGHT_BLOCK_BITS}};
}

static inline void weight_add(struct weight *sum, struct weight delta) {
    sum->bytes += delta.bytes;
    sum->blocks += delta.blocks;
}

static inline void weight_subtract(struct weight *sum, struct weight delta) {
    sum->bytes -= delta.bytes;
    sum->blocks -= delta.blocks;
}

static inline void weight_total_add(struct weight_total *sum, struct weight_total delta) {
    sum->bytes += delta.bytes;
    sum->blocks += delta.blocks;
}

static inline struct weight_total weight_widen(struct weight weight) {
    return (struct weight_total){weight.bytes, weight.blocks};
}

/* Each rounds to the nearest byte and block. */
struct allocation_totals weight_total_round(struct weight_total total);

static inline struct allocation_totals weight_round(struct weight weight) {
    return weight_total_round(weight_widen(weight));
}
