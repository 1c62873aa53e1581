#include "allocator/glibc/chunks.h"

struct range glibc_get_anonymous_span(const struct heap *heap, uint64_t address) {
    const struct maps *maps = memory_get_maps(heap->memory);
    const struct mapping *first = maps_find(maps, address);
    if (!first || first->inode)
        return (struct range){address, address};
    const struct mapping *last = first;
    while (first > maps->list.items && first[-1].end == first->start && !first[-1].inode)
        first--;
    while (last + 1 < maps->list.items + maps->list.count && last[1].start == last->end && !last[1].inode)
        last++;
    return (struct range){first->start, last->end};
}

/* Tries the largest alignment first, since a smaller one than the actual one may point into user data. */
uint64_t glibc_find_heap_start(const struct heap *heap, uint64_t arena, uint64_t address) {
    for (uint64_t alignment = MAX_HEAP_ALIGNMENT; alignment >= MIN_HEAP_ALIGNMENT; alignment /= 2) {
        uint64_t start = address - address % alignment;
        if (heap_read_word(heap, start) == arena && address - start < heap_read_word(heap, start + HEAP_SIZE))
            return start;
    }
    return 0;
}

/* Every region but that of the top chunk ends with two chunks that have only a header. */
static bool are_fenceposts(const struct heap *heap, uint64_t chunk) {
    return (chunk + MIN_CHUNK) % get_page_bytes() == 0 && get_chunk_size(heap, chunk) == CHUNK_STEP &&
           get_chunk_size(heap, chunk + CHUNK_STEP) == CHUNK_STEP;
}

/* Returns the first fenceposts or top chunk in range, or 0. */
static uint64_t search_region_end(struct heap *heap, struct range range, uint64_t top) {
    bool has_top = range_has_address(range, top);
    for (uint64_t page = round_up_to_pages(range.start + MIN_CHUNK);
         page <= (has_top ? top : range.end) && heap_consume_step(heap); page += get_page_bytes())
        if (are_fenceposts(heap, page - MIN_CHUNK))
            return page - MIN_CHUNK;
    return has_top ? top : 0;
}

/* Returns the region that begins at start. Its end is 0 if there is none. */
static struct chunk_region read_region(struct heap *heap, uint64_t start, uint64_t top) {
    struct chunk_region region = {.start = start, .top_size = CHUNK_STEP};
    if (heap_read_word(heap, start) ||
        (heap_read_word(heap, start + CHUNK_SIZE) & (CHUNK_STEP - 1)) != PREVIOUS_IN_USE)
        return region;
    uint64_t limit = glibc_get_anonymous_span(heap, start).end;
    uint64_t chunk = start, count = 0;
    for (; chunk != top && heap_consume_step(heap); chunk += get_chunk_size(heap, chunk), count++)
        if (!is_valid_size(heap_read_word(heap, chunk + CHUNK_SIZE), limit - chunk))
            break;
    /* What was left of a former top chunk may be too small for a chunk. */
    if (chunk == top || (count && (are_fenceposts(heap, chunk) || are_fenceposts(heap, chunk + CHUNK_STEP))))
        region.end = chunk;
    else if (count >= CHUNKS_TO_RESUME) /* a chunk is corrupt, or is being split */
        region.end = search_region_end(heap, (struct range){chunk, limit}, top);
    if (region.end == top && top < limit)
        region.top_size = MIN_OF(MAX_OF(get_chunk_size(heap, top), CHUNK_STEP), limit - top);
    return region;
}

chunk_region_list glibc_find_main_regions(struct heap *heap, uint64_t top, uint64_t system_bytes) {
    chunk_region_list regions = {0};
    uint64_t total = 0;
    for (struct range remaining = {0}; total < system_bytes && heap_consume_step(heap);) {
        if (remaining.start >= remaining.end)
            remaining = heap_find_unclaimed(heap, round_up_to_pages(remaining.start));
        if (remaining.start == UINT64_MAX)
            break;
        struct chunk_region region = read_region(heap, remaining.start, top);
        if (!region.end) {
            remaining.start += get_page_bytes();
            continue;
        }
        array_push(&regions, region);
        remaining.start = get_region_limit(region);
        total += remaining.start - region.start;
    }
    return regions;
}
