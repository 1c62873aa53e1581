/*
 * Poisson sampling by bytes, without thread-local storage: the stack pointer selects one of many counters.
 * The distribution is memoryless, so it does not matter which counter a call uses, nor whether two threads
 * share one and lose an update.
 */
#pragma once

#include <stdint.h>

#include "arch/injected.h"
#include "sampling.h"

constexpr int SAMPLER_INACTIVE = UINT8_MAX; /* the mean code of a distance set while the hook was inactive */

struct sampler {
    alignas(1 << SAMPLER_SIZE_BITS) uint64_t remaining; /* bytes to the next sample; 0 until drawn */
    uint64_t draws;
    uint64_t mean_code; /* identifies the mean with which `remaining` was drawn */
};

static inline uint32_t sampler_get_index(uint64_t stack_pointer, uint32_t sampler_count) {
    return (uint32_t)stack_pointer >> SAMPLER_STACK_SHIFT & (sampler_count - 1);
}

static inline uint64_t sampler_draw_distance(struct sampler *sampler, uint64_t mean, uint64_t seed) {
    uint64_t random = seed + ++sampler->draws * 0x9e3779b97f4a7c15ULL;
    random = (random ^ random >> 30) * 0xbf58476d1ce4e5b9ULL;
    random = (random ^ random >> 27) * 0x94d049bb133111ebULL;
    return sample_draw_distance(random ^ random >> 31, mean);
}

/*
 * Samples a block with probability 1 - exp(-size / mean). Returns the code of that mean if sampled, otherwise
 * -1. A new mean applies from the next draw, so changing it adds no bias. Code 0 samples every block.
 */
static inline int sampler_sample_block(struct sampler *sampler, uint64_t size, uint64_t mean, uint8_t code,
                                       uint64_t seed) {
    uint64_t remaining = __atomic_load_n(&sampler->remaining, __ATOMIC_RELAXED);
    if (remaining == 0 && code == 0)
        return 0;
    if (remaining == 0 || sampler->mean_code == SAMPLER_INACTIVE) {
        remaining = sampler_draw_distance(sampler, mean, seed);
        sampler->mean_code = code;
    }
    remaining = sample_advance(remaining, size);
    int sampled_code = remaining ? -1 : (uint8_t)sampler->mean_code;
    if (remaining == 0 && code != 0) {
        remaining = sampler_draw_distance(sampler, mean, seed);
        sampler->mean_code = code;
    }
    __atomic_store_n(&sampler->remaining, remaining, __ATOMIC_RELAXED);
    return sampled_code;
}
