/* A list of memory blocks, encoded in eight bytes each, with lookup by address. */
#pragma once

#include "base/idmap.h"
#include "heap/ranges.h"

/* Blocks with the same address sort in this order. */
enum block_kind {
    BLOCK_WALKED,    /* allocated, according to the allocator's metadata */
    BLOCK_UNCERTAIN, /* probably allocated; not reported as lost unless tracked */
    BLOCK_CACHED,    /* marks the enclosing walked block as free (thread cache) */
    BLOCK_FREE,      /* free memory or allocator metadata: contains no references */
    BLOCK_TRACKED,   /* allocated, according to the trace */
    BLOCK_DEAD_STACK /* scanned only if a suspended context points into it */
};

constexpr int BLOCK_SIZE_BITS = 13;
constexpr int BLOCK_LARGE = (1 << BLOCK_SIZE_BITS) - 1;
constexpr int BLOCK_ADDRESS_SHIFT = 16;
constexpr uint32_t NO_BLOCK = UINT32_MAX;

#define BLOCK_ADDRESS_LIMIT (1ULL << (64 - BLOCK_ADDRESS_SHIFT))

/* An address range that contains blocks, divided into equal buckets. */
struct zone {
    uint64_t start, length;
    unsigned shift;
    uint32_t *bucket_starts; /* for each bucket, plus one: the number of blocks that start before it */
};

/* A zeroed struct is an empty list. */
struct block_list {
    word_list words;    /* address, kind and size, so that words_sort() sorts them */
    struct idmap large; /* sizes of at least BLOCK_LARGE, by word */
    ARRAY(struct zone) zones;
};

struct block {
    uint64_t address, size;
    enum block_kind kind;
};

void block_list_clear(struct block_list *blocks);

/* Encodes block, which must end below BLOCK_ADDRESS_LIMIT, as one word. */
static inline uint64_t block_list_encode(struct block_list *blocks, struct block block) {
    uint64_t word = block.address << BLOCK_ADDRESS_SHIFT | (uint64_t)block.kind << BLOCK_SIZE_BITS |
                    MIN_OF(block.size, BLOCK_LARGE);
    if (block.size >= BLOCK_LARGE)
        idmap_put(&blocks->large, word, (void *)block.size);
    return word;
}

static inline struct block block_list_get(const struct block_list *blocks, size_t index) {
    uint64_t word = blocks->words.items[index];
    uint64_t size = word & BLOCK_LARGE;
    return (struct block){word >> BLOCK_ADDRESS_SHIFT,
                          size == BLOCK_LARGE ? (uintptr_t)idmap_get(&blocks->large, word) : size,
                          (enum block_kind)((uint16_t)word >> BLOCK_SIZE_BITS)};
}

/* Ignores a block that is empty or outside the address space. */
static inline void block_list_add(struct block_list *blocks, struct block block) {
    if (block.size && block.address - 1 < BLOCK_ADDRESS_LIMIT &&
        block.size < BLOCK_ADDRESS_LIMIT - block.address)
        array_push(&blocks->words, block_list_encode(blocks, block));
}

/* The blocks must be sorted and disjoint, and must not change until the index is dropped. */
void block_list_build_index(struct block_list *blocks);
void block_list_drop_index(struct block_list *blocks);
/* Sets found[i] to the block containing addresses[i], or NO_BLOCK. Batching overlaps cache misses. */
void block_list_find_all(const struct block_list *blocks, const uint64_t *addresses, size_t count,
                         uint32_t *found);
uint32_t block_list_find(const struct block_list *blocks, uint64_t address);

constexpr int SIZE_CLASSES = 192;

/* Returns a class below SIZE_CLASSES: one per word up to 1 KiB, then one per power of two. */
static inline unsigned get_size_class(uint64_t size) {
    constexpr int EXACT_BITS = 10;
    if (size <= 1 << EXACT_BITS)
        return (unsigned)(size + WORD - 1) / WORD;
    return (1 << EXACT_BITS) / WORD + 64 - EXACT_BITS - (unsigned)__builtin_clzll(size - 1);
}
