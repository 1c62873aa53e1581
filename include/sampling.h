/*
 * Sampling by bytes, as a Poisson process: a block of size s is taken with probability 1 - exp(-s / mean).
 * Neither BPF nor the hooks may use floating point, so a fraction here has 32 bits.
 */
#pragma once

#include "shared.h"

SHARED_INLINE __u64 multiply_by_fraction(__u64 value, __u32 fraction) {
    return (value >> 32) * fraction + ((value & 0xffffffff) * fraction >> 32);
}

/* Computes -ln(uniform / 2^64) by repeated squaring. Branchless, to limit BPF verifier paths. */
SHARED_INLINE __u64 sample_draw_exponential(__u64 uniform) {
    const __u32 ln2 = 0xb17217f8;
    __u64 mantissa = uniform | 1, logarithm = 1;
    for (__u64 step = 32; step; step /= 2) {
        /* 0 if any of the top `step` bits is set. */
        __u64 shift = (((mantissa >> (64 - step)) - 1) >> 63) * step;
        mantissa <<= shift;
        logarithm += shift;
    }
    mantissa >>= 32;
    for (int bit = 0; bit < 32; bit++) {
        mantissa = mantissa * mantissa >> 31;
        logarithm = 2 * logarithm - (mantissa >> 32);
        mantissa >>= mantissa >> 32;
    }
    return multiply_by_fraction(logarithm, ln2);
}

/* Returns the bytes to the next sample, at least 1, from 64 random bits. A `mean` of 0 samples all. */
SHARED_INLINE __u64 sample_draw_distance(__u64 uniform, __u64 mean) {
    const __u64 max_mean = 1ULL << 57;
    __u64 exponential = sample_draw_exponential(uniform);
    mean = mean < max_mean ? mean : max_mean;
    return mean * (exponential >> 32) + multiply_by_fraction(mean, (__u32)exponential) + 1;
}

/* Subtracts `size`, at least 1, from `distance`. Returns 0 if this block is sampled. */
SHARED_INLINE __u64 sample_advance(__u64 distance, __u64 size) {
    size += !size;
    return size < distance ? distance - size : 0;
}
