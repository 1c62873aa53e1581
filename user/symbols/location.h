/*
 * A code location, encoded in one word that stays valid after the code is unmapped: a module and an ELF
 * virtual address; a source position (positions.h); or, for unknown code, the raw address.
 */
#pragma once

#include <stdint.h>

#define LOCATION_IN_MODULE (1ULL << 63)
/* An instruction's address (function entry, fault or signal interruption), not a return address. */
#define LOCATION_EXACT (1ULL << 62)
#define LOCATION_IN_SOURCE (1ULL << 61) /* without LOCATION_IN_MODULE */
#define LOCATION_OFFSET_BITS 36
#define LOCATION_MODULE_MASK ((1U << (62 - LOCATION_OFFSET_BITS)) - 1)

static inline uint64_t location_make(uint32_t module_id, uint64_t offset) {
    return LOCATION_IN_MODULE | (uint64_t)module_id << LOCATION_OFFSET_BITS |
           (offset & ((1ULL << LOCATION_OFFSET_BITS) - 1));
}

static inline bool location_is_source(uint64_t location) {
    return (location & (LOCATION_IN_MODULE | LOCATION_IN_SOURCE)) == LOCATION_IN_SOURCE;
}

/* Returns 0 for a source position or a raw address. */
static inline uint32_t location_get_module(uint64_t location) {
    return location & LOCATION_IN_MODULE ? (uint32_t)(location >> LOCATION_OFFSET_BITS) & LOCATION_MODULE_MASK
                                         : 0;
}

static inline uint64_t location_get_offset(uint64_t location) {
    return location & ((location & LOCATION_IN_MODULE ? 1ULL << LOCATION_OFFSET_BITS : LOCATION_EXACT) - 1);
}
