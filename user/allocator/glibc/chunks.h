/* The chunks of glibc's malloc, and the regions that they lie in. */
#pragma once

#include "heap/heap.h"

/* Chunk layout: the previous chunk's size or last word, size and flags, then links or data. */
constexpr int CHUNK_SIZE = WORD;
constexpr int CHUNK_DATA = 2 * WORD;
constexpr int CHUNK_LINKS_END = CHUNK_DATA + 4 * WORD;
constexpr int CHUNK_STEP = 16;
constexpr int MIN_CHUNK = 32;
constexpr int PREVIOUS_IN_USE = 1;
constexpr int IS_MAPPED = 2;
constexpr int SIZE_FLAGS = 7;

/*
 * Non-main arenas have aligned heaps, whose header is the arena, the previous heap, the size and the
 * accessible size. The alignment is 64 MiB, or four huge pages with glibc.malloc.hugetlb.
 */
constexpr uint64_t MIN_HEAP_ALIGNMENT = 256 * KIB;
constexpr uint64_t MAX_HEAP_ALIGNMENT = 64 * GIB;
constexpr int HEAP_PREVIOUS = WORD;
constexpr int HEAP_SIZE = 2 * WORD;
constexpr int HEAP_ACCESSIBLE_SIZE = 3 * WORD;
constexpr int MAX_HEAP_HEADER = 64;

/* This many consecutive valid chunks are not a coincidence. */
constexpr int CHUNKS_TO_RESUME = 6;

/* A contiguous sequence of chunks. */
struct chunk_region {
    uint64_t start, end; /* end is the top chunk, or the heap's fenceposts */
    uint64_t top_size;
    bool main;
};

typedef ARRAY(struct chunk_region) chunk_region_list;

static inline uint64_t get_chunk_size(const struct heap *heap, uint64_t chunk) {
    return chunk % CHUNK_STEP ? 0 : heap_read_word(heap, chunk + CHUNK_SIZE) & ~(uint64_t)SIZE_FLAGS;
}

static inline bool is_valid_size(uint64_t header, uint64_t max_size) {
    uint64_t size = header & ~(uint64_t)SIZE_FLAGS;
    return !(header & (IS_MAPPED | WORD)) && size >= MIN_CHUNK && size <= max_size;
}

/* Returns the end of a region's pages. */
static inline uint64_t get_region_limit(struct chunk_region region) {
    return round_up_to_pages(region.end + region.top_size);
}

/* Returns the contiguous anonymous range around address. A heap may span mappings, as after fork. */
struct range glibc_get_anonymous_span(const struct heap *heap, uint64_t address);

/* Returns the start of the non-main heap of arena that contains address, or 0. */
uint64_t glibc_find_heap_start(const struct heap *heap, uint64_t arena, uint64_t address);

/*
 * Searches unclaimed memory for the regions of a main arena that is not contiguous, until they total
 * system_bytes. top is the arena's top chunk. The result is sorted, and the caller frees it.
 */
chunk_region_list glibc_find_main_regions(struct heap *heap, uint64_t top, uint64_t system_bytes);
