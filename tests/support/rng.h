/* A seeded pseudorandom generator whose sequence is the same on every machine. */
#pragma once

#include <math.h>
#include <stdint.h>

#include "base/hash.h"

struct rng {
    uint64_t state;
};

static inline uint64_t rng_next_u64(struct rng *rng) {
    rng->state += 0xd1342543de82ef95ULL;
    return hash_word(hash_word(rng->state));
}

static inline uint64_t rng_next_below(struct rng *rng, uint64_t limit) {
    return rng_next_u64(rng) % limit;
}

/* Returns a value in the open interval (low, high). */
static inline double rng_next_uniform(struct rng *rng, double low, double high) {
    return low + (high - low) * ((double)(rng_next_u64(rng) >> 12) + 0.5) / 0x1p52;
}

/* Returns a value in (low, high) whose logarithm is uniformly distributed. */
static inline double rng_next_log_uniform(struct rng *rng, double low, double high) {
    return exp(rng_next_uniform(rng, log(low), log(high)));
}

static inline bool rng_next_bool(struct rng *rng, double probability) {
    return rng_next_uniform(rng, 0, 1) < probability;
}

static inline double rng_next_exponential(struct rng *rng, double mean) {
    return -mean * log(rng_next_uniform(rng, 0, 1));
}

static inline unsigned rng_next_poisson(struct rng *rng, double mean) {
    unsigned count = 0;
    while ((mean -= rng_next_exponential(rng, 1)) > 0)
        count++;
    return count;
}
