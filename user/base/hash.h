/* Hashes for tables and identifiers. hash_bytes() is the same in every release: site ids depend on it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
/* nullptr and "" hash differently. To combine strings, pass one result as the next seed. */
uint64_t hash_text(const char *text, uint64_t seed);

static inline uint64_t hash_word(uint64_t word) {
    __uint128_t product = (__uint128_t)word * 0x9e3779b97f4a7c15ULL;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}
