/*
 * A table of recently allocated blocks, used in exact mode. A block freed while in it is never sent to the
 * tracer.
 *
 * Cache misses dominate the cost, so a slot is one word, and adjacent heap addresses map to adjacent sets.
 * The middle bits of an address select the set. The remaining bits form the tag, in the slot's low half;
 * above it are the aged bit, the stack number and the size.
 */
#pragma once

#include <stddef.h>

#include "backend/hooks/injected/channel.h"

constexpr int SHORT_LIVED_ALIGNMENT_BITS = 3;
constexpr int SHORT_LIVED_LOW_BITS = 7; /* address bits below the set index */
constexpr int SHORT_LIVED_HIGH_SHIFT = SHORT_LIVED_LOW_BITS + SHORT_LIVED_SET_BITS;
constexpr int SHORT_LIVED_TAG_SHIFT = SHORT_LIVED_LOW_BITS - SHORT_LIVED_ALIGNMENT_BITS;
constexpr int SHORT_LIVED_STACK_SHIFT = 33;
constexpr int SHORT_LIVED_SIZE_SHIFT = SHORT_LIVED_STACK_SHIFT + STACK_BITS;

#define SHORT_LIVED_AGED (1ULL << 32) /* set by the tracer's first scan of the block */

/* Returns 0 for an address that cannot be encoded. */
static inline uint32_t short_lived_get_tag(uint64_t address) {
    uint64_t tag = address >> SHORT_LIVED_HIGH_SHIFT << SHORT_LIVED_TAG_SHIFT |
                   address % (1 << SHORT_LIVED_LOW_BITS) >> SHORT_LIVED_ALIGNMENT_BITS;
    return tag >> 32 || address % (1 << SHORT_LIVED_ALIGNMENT_BITS) ? 0 : (uint32_t)tag;
}

static inline uint64_t *short_lived_get_set(struct channel_memory *channel, uint64_t address) {
    uint64_t set = (address >> SHORT_LIVED_LOW_BITS) +
                   table_get_slot(address >> SHORT_LIVED_HIGH_SHIFT, SHORT_LIVED_SET_BITS, 0);
    return &channel->short_lived[set * SHORT_LIVED_WAYS % SHORT_LIVED_SLOTS];
}

/* Prefetches at `lines` cache lines from the set of `address`, since heap access is mostly sequential. */
static inline void short_lived_prefetch(struct channel_memory *channel, uint64_t address, ptrdiff_t lines) {
    __builtin_prefetch((char *)short_lived_get_set(channel, address) + lines * CACHE_LINE_BYTES, 1);
}

/* Returns the address of the block that `word` encodes in `slot`. */
static inline uint64_t short_lived_decode_address(uint32_t slot, uint64_t word) {
    uint64_t high = (uint32_t)word >> SHORT_LIVED_TAG_SHIFT;
    uint64_t middle = (slot / SHORT_LIVED_WAYS - table_get_slot(high, SHORT_LIVED_SET_BITS, 0)) %
                      (1U << SHORT_LIVED_SET_BITS);
    return high << SHORT_LIVED_HIGH_SHIFT | middle << SHORT_LIVED_LOW_BITS |
           word % (1 << SHORT_LIVED_TAG_SHIFT) << SHORT_LIVED_ALIGNMENT_BITS;
}

static inline uint64_t short_lived_decode_body(uint64_t word) {
    return record_encode_body(word >> SHORT_LIVED_SIZE_SHIFT,
                              word >> SHORT_LIVED_STACK_SHIFT & (NO_STACK - 1), 0);
}

/* Returns the slot in `set` that has `tag`, or nullptr. Branchless, because the way is unpredictable. */
static inline uint64_t *short_lived_find_slot(uint64_t *set, uint32_t tag) {
    unsigned found = 0;
#pragma GCC unroll 4
    for (unsigned way = 0; way < SHORT_LIVED_WAYS; way++)
        found |= (unsigned)((uint32_t)shared_load(&set[way]) == tag) << way;
    return found ? set + __builtin_ctz(found) : 0;
}

/* Returns the slot's word, or 0 if the tracer has already removed it. */
static inline uint64_t short_lived_clear_slot(uint64_t *slot, uint32_t tag) {
    uint64_t word = shared_load(slot);
    while ((uint32_t)word == tag)
        if (__atomic_compare_exchange_n(slot, &word, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
            return word;
    return 0;
}

/* Returns the block's record body, with 1 as its mean code, or 0 if the block is absent. */
static inline uint64_t short_lived_remove(struct channel_memory *channel, uint64_t address) {
    uint32_t tag =
        shared_load(&channel->sampling) & SAMPLING_CHECK_ALL_FREES ? short_lived_get_tag(address) : 0;
    uint64_t *slot = tag ? short_lived_find_slot(short_lived_get_set(channel, address), tag) : 0;
    uint64_t word = slot ? short_lived_clear_slot(slot, tag) : 0;
    return word ? short_lived_decode_body(word) | 1 : 0;
}

/* Rechecks the mode after inserting: the tracer leaves exact mode first, then drains the table. */
static inline bool short_lived_insert(struct channel_memory *channel, uint64_t address, uint64_t body) {
    uint32_t tag = short_lived_get_tag(address);
    uint64_t size = body >> RECORD_SIZE_SHIFT;
    uint64_t *slot = tag && size >> (64 - SHORT_LIVED_SIZE_SHIFT) == 0
                         ? short_lived_find_slot(short_lived_get_set(channel, address), 0)
                         : 0;
    uint64_t word =
        size << SHORT_LIVED_SIZE_SHIFT | (uint64_t)record_get_stack(body) << SHORT_LIVED_STACK_SHIFT | tag;
    if (!slot || !__sync_bool_compare_and_swap(slot, 0, word))
        return false;
    uint8_t *used =
        &channel->short_lived_used[(size_t)(slot - channel->short_lived) / SHORT_LIVED_PARTITION_SLOTS];
    if (!shared_load(used))
        __atomic_store_n(used, true, __ATOMIC_SEQ_CST);
    return (uint8_t)__atomic_load_n(&channel->sampling, __ATOMIC_SEQ_CST) == 0 ||
           !short_lived_clear_slot(slot, tag);
}
