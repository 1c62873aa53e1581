/*
 * The set of tracked addresses, with false positives but no false negatives. Every free reads one byte, which
 * counts the members in that heap range; the exact table is consulted only if it is nonzero. Lock-free,
 * provided that no two threads pass the same address concurrently.
 */
#pragma once

#include <stdint.h>

#include "arch/injected.h"

constexpr int FILTER_BUCKET_BITS = 15;
constexpr int FILTER_BUCKET_KEYS = 7;

struct filter_bucket {
    alignas(64) uint64_t keys[FILTER_BUCKET_KEYS];
    uint64_t overflowed; /* one bit, by hash, for each key that did not fit */
};

struct filter {
    uint8_t *counts; /* a counter saturates at UINT8_MAX permanently */
    struct filter_bucket *buckets;
    uint32_t count_mask, bucket_bits;
};

static inline uint8_t *filter_get_counter(const struct filter *filter, uint64_t address) {
    return &filter->counts[address >> FILTER_GRANULE_BITS & filter->count_mask];
}

/* Adjacent heap addresses map to adjacent buckets, for cache locality. */
static inline struct filter_bucket *filter_get_bucket(const struct filter *filter, uint64_t address) {
    uint32_t bits = filter->bucket_bits;
    uint64_t start = (address >> (7 + bits)) * 0x9e3779b97f4a7c15ULL >> (64 - bits);
    return &filter->buckets[(start + (address >> 7)) & ((1U << bits) - 1)];
}

static inline uint64_t filter_get_overflow_bit(uint64_t address) {
    return 1ULL << (address * 0xd6e8feb86659fd93ULL >> 58);
}

/* Inverts `address`, so that a leak checker does not treat the key as a reference. */
static inline uint64_t filter_encode_key(uint64_t address) {
    return ~address;
}

static inline uint64_t *filter_find_key(struct filter_bucket *bucket, uint64_t address) {
    for (int i = 0; i < FILTER_BUCKET_KEYS; i++)
        if (__atomic_load_n(&bucket->keys[i], __ATOMIC_RELAXED) == filter_encode_key(address))
            return &bucket->keys[i];
    return 0;
}

static inline void filter_adjust_counter(const struct filter *filter, uint64_t address, int change) {
    uint8_t *count = filter_get_counter(filter, address);
    uint8_t seen = __atomic_load_n(count, __ATOMIC_RELAXED);
    while (seen != UINT8_MAX && seen + change >= 0 &&
           !__atomic_compare_exchange_n(count, &seen, (uint8_t)(seen + change), true, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
        continue;
}

static inline void filter_add(const struct filter *filter, uint64_t address) {
    struct filter_bucket *bucket = filter_get_bucket(filter, address);
    if (filter_find_key(bucket, address))
        return;
    filter_adjust_counter(filter, address, 1);
    for (int i = 0; i < FILTER_BUCKET_KEYS; i++) {
        uint64_t empty = 0;
        if (!__atomic_load_n(&bucket->keys[i], __ATOMIC_RELAXED) &&
            __atomic_compare_exchange_n(&bucket->keys[i], &empty, filter_encode_key(address), false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return;
    }
    __atomic_fetch_or(&bucket->overflowed, filter_get_overflow_bit(address), __ATOMIC_RELAXED);
}

/* Returns true only for a member stored in the table, not for an overflowed one. */
static inline bool filter_has(const struct filter *filter, uint64_t address) {
    return __atomic_load_n(filter_get_counter(filter, address), __ATOMIC_RELAXED) &&
           filter_find_key(filter_get_bucket(filter, address), address);
}

/* Returns true if `address` may have been a member. */
static inline bool filter_remove(const struct filter *filter, uint64_t address) {
    if (address == 0 || __atomic_load_n(filter_get_counter(filter, address), __ATOMIC_RELAXED) == 0)
        return false;
    struct filter_bucket *bucket = filter_get_bucket(filter, address);
    uint64_t *key = filter_find_key(bucket, address);
    if (!key)
        return __atomic_load_n(&bucket->overflowed, __ATOMIC_RELAXED) & filter_get_overflow_bit(address);
    __atomic_store_n(key, 0, __ATOMIC_RELAXED);
    filter_adjust_counter(filter, address, -1);
    return true;
}
