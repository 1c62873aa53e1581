/*
 * A cache of recently walked stacks, each stored as the stack words that its walk read. The loads of a walk
 * depend on each other, but those that verify a cached entry can run in parallel.
 */
#pragma once

#include "backend/hooks/injected/channel.h"

constexpr int RECENT_BITS = 11;
constexpr int RECENT_WORDS = 60;
constexpr int RECENT_HOPS = 6;
constexpr int RECENT_GROUP = 4; /* words are compared in groups of this size, padded by repeating the last */

/* Shared by all threads, so a reader bounds-checks indices and validates `version`, as in a seqlock. */
struct cached_stack {
    alignas(CACHE_LINE_BYTES) uint32_t version; /* odd while it is being written */
    uint16_t count;
    bool needs_fp;
    uint64_t tag, key, fp;
    struct cached_words {
        uint16_t indices[RECENT_GROUP]; /* word indices into the stack */
        uint64_t values[RECENT_GROUP];
    } groups[RECENT_WORDS / RECENT_GROUP]; /* innermost first */
};

struct stack_cache {
    struct cached_stack *entries;
    uint64_t bits; /* 64 bits wide, because struct hook_tables must have no padding */
};

/* A thread's stack, from the innermost return address up. */
struct stack_words {
    const uint64_t *items;
    uint64_t count, fp;
};

#define relaxed_load(member) __atomic_load_n(member, __ATOMIC_RELAXED)

/* Returns false if a word differs, and stores that word in *mismatch. */
static inline bool stack_cache_is_match(const struct cached_stack *entry, struct stack_words stack,
                                        uint64_t *mismatch) {
    *mismatch = stack.fp;
    if (relaxed_load(&entry->needs_fp) && relaxed_load(&entry->fp) != stack.fp)
        return false;
    const struct cached_words *group = entry->groups,
                              *end = group + (relaxed_load(&entry->count) + RECENT_GROUP - 1U) / RECENT_GROUP;
    for (; group < end; group++) {
#pragma GCC unroll 4
        for (unsigned i = 0; i < RECENT_GROUP; i++) {
            uint64_t index = relaxed_load(&group->indices[i]);
            if (index >= stack.count)
                return false;
            *mismatch = stack.items[index];
            if (*mismatch != group->values[i])
                return false;
        }
    }
    return true;
}

/*
 * Returns the stack's key, or 0. On input, *tag identifies the thread and the depth; on output, it is the tag
 * to insert the stack under. Stacks that share a tag are chained by rehashing with the first differing word.
 */
static inline uint64_t stack_cache_find(struct stack_cache cache, struct stack_words stack, uint64_t *tag) {
    for (unsigned hop = 0; hop < RECENT_HOPS; hop++) {
        const struct cached_stack *entry = &cache.entries[table_get_slot(*tag, (unsigned)cache.bits, 0)];
        uint32_t version = shared_load(&entry->version);
        uint64_t key = relaxed_load(&entry->key), mismatch;
        if (relaxed_load(&entry->tag) != *tag || version % 2)
            break;
        if (stack_cache_is_match(entry, stack, &mismatch)) {
            __atomic_thread_fence(__ATOMIC_ACQUIRE);
            return relaxed_load(&entry->version) == version ? key : 0;
        }
        if (hop + 1 < RECENT_HOPS)
            *tag = mix_key(*tag, mismatch);
    }
    return 0;
}

/* Returns nullptr if another writer has the entry, or if it is occupied and `may_replace` is false. */
static inline struct cached_stack *stack_cache_begin_write(struct stack_cache cache, uint64_t tag,
                                                           bool may_replace) {
    struct cached_stack *entry = &cache.entries[table_get_slot(tag, (unsigned)cache.bits, 0)];
    uint32_t version = relaxed_load(&entry->version);
    if (version % 2 || (version && !may_replace) ||
        !__sync_bool_compare_and_swap(&entry->version, version, version + 1))
        return 0;
    entry->tag = tag;
    entry->count = 0;
    return entry;
}

/* Returns false if the entry is full or `index` is too large. */
static inline bool stack_cache_add_word(struct cached_stack *entry, uint64_t index, uint64_t value) {
    if (entry->count >= RECENT_WORDS || index > UINT16_MAX)
        return false;
    struct cached_words *group = &entry->groups[entry->count / RECENT_GROUP];
    for (unsigned i = entry->count++ % RECENT_GROUP; i < RECENT_GROUP; i++) {
        group->indices[i] = (uint16_t)index;
        group->values[i] = value;
    }
    return true;
}

/* With a `key` of 0, the entry still distinguishes other stacks, but matching stacks are walked. */
static inline void stack_cache_end_write(struct cached_stack *entry, uint64_t key, bool needs_fp,
                                         uint64_t fp) {
    entry->key = key;
    entry->needs_fp = needs_fp;
    entry->fp = fp;
    shared_store(&entry->version, entry->version + 1);
}
