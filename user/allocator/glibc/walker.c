/*
 * glibc's malloc. Each arena's heaps are walked chunk by chunk. A block has its chunk's size, as mallinfo2()
 * counts it, and starts at the user pointer, so it ends with the next chunk's size field.
 */
#include <string.h>

#include "allocator/glibc/chunks.h"
#include "allocator/glibc/walker.h"
#include "base/libc.h"
#include "base/sorted.h"

/* Arena layout, as offsets from its bins. Each bin is the fd and bk links of a dummy chunk. */
constexpr int BINS = 127;
constexpr int BIN_SIZE = 2 * WORD;
constexpr int FAST_BINS = 10;
constexpr int BEFORE_BINS_TOP = 2 * WORD;
constexpr int BEFORE_BINS_FAST = BEFORE_BINS_TOP + FAST_BINS * WORD;
constexpr int AFTER_BINS_NEXT = BINS * BIN_SIZE + 2 * WORD;
constexpr int AFTER_BINS_SYSTEM_BYTES = AFTER_BINS_NEXT + 3 * WORD;
constexpr int AFTER_BINS_END = AFTER_BINS_SYSTEM_BYTES + 2 * WORD;
constexpr int MAX_ARENA_HEADER = 128;

/* An arena starts with a 32-bit lock and 32-bit flags. */
constexpr uint64_t ARENA_IS_NONCONTIGUOUS = 2ULL << 32;

/* The estimated size of a heap whose header is corrupt. */
constexpr int DEFAULT_HEAP_BYTES = 64 * MIB;

/* A tcache is a chunk of 16-bit counts and list heads. From 2.42 it also has size-range bins. */
constexpr int EXACT_CACHE_BINS = 64;
constexpr int ALL_CACHE_BINS = 76;

/* After corruption, the walk resumes at CHUNKS_TO_RESUME consecutive valid small chunks. */
constexpr int MAX_RESUMING_CHUNK = MIB;

struct walk {
    struct heap *heap;
    struct range data;        /* the mapping that contains the main arena */
    word_list fast;           /* the current arena's chunks in fast bins, sorted */
    struct idmap heaps;       /* the set of visited heaps and arenas */
    struct idmap main_starts; /* the set of start addresses of the main arena's regions */
    struct range main_arena;
};

static uint64_t round_up(uint64_t address) {
    return (address + CHUNK_STEP - 1) & -(uint64_t)CHUNK_STEP;
}

/* Since 2.32, safe-linking XORs a link with its own address. The caller validates the result. */
static uint64_t follow_link(const struct heap *heap, uint64_t location) {
    uint64_t link = heap_read_word(heap, location);
    uint64_t decoded = link ^ location >> 12;
    bool is_unmangled =
        link == 0 ||
        (decoded && (decoded % CHUNK_STEP || !maps_find(memory_get_maps(heap->memory), decoded)));
    return is_unmangled ? link : decoded;
}

/* Returns the list's length, or -1 unless every chunk has the bin's size and the same key. */
static int get_tcache_list_length(struct heap *heap, uint64_t entry, uint64_t bin, uint64_t *key) {
    int length = 0;
    for (; entry && length < UINT16_MAX && heap_consume_step(heap);
         entry = follow_link(heap, entry), length++) {
        uint64_t size = get_chunk_size(heap, entry - CHUNK_DATA);
        *key = *key ? *key : heap_read_word(heap, entry + WORD);
        if ((bin < EXACT_CACHE_BINS ? size != MIN_CHUNK + bin * CHUNK_STEP : !size) || !*key ||
            heap_read_word(heap, entry + WORD) != *key)
            return -1;
    }
    return entry ? -1 : length;
}

/* A count is the list's length or, from 2.42, its free capacity. One list may be mid-update. */
static bool is_tcache(struct heap *heap, uint64_t cache, uint64_t bins) {
    uint16_t counts[ALL_CACHE_BINS];
    memory_read_bytes(heap->memory, cache, counts, bins * sizeof(*counts));
    uint64_t heads = cache + bins * sizeof(*counts);
    int capacity = bins == ALL_CACHE_BINS ? counts[bins - 1] : 0;
    if (bins == ALL_CACHE_BINS && !capacity)
        return false;
    uint64_t key = 0;
    unsigned changing = 0;
    bool counted = false; /* rejects a single pointer among zeros */
    for (uint64_t bin = 0; bin < bins && changing <= 1; bin++) {
        int length = get_tcache_list_length(heap, heap_read_word(heap, heads + bin * WORD), bin, &key);
        int error = abs(abs(capacity - counts[bin]) - length);
        if (length < 0 || error > 1)
            return false;
        changing += (unsigned)error;
        counted |= length && counts[bin];
    }
    return counted && changing <= 1;
}

/* Chunks in a tcache have the in-use bit set, and mallinfo2() counts them as allocated. */
static void add_if_tcache(struct heap *heap, uint64_t cache, uint64_t size) {
    static const uint64_t bin_counts[] = {EXACT_CACHE_BINS, ALL_CACHE_BINS};
    for (size_t i = 0; i < COUNT_OF(bin_counts); i++) {
        uint64_t bins = bin_counts[i];
        if (size - round_up(bins * (sizeof(uint16_t) + WORD) + WORD) > CHUNK_STEP ||
            !is_tcache(heap, cache, bins))
            continue;
        for (uint64_t bin = 0; bin < bins; bin++)
            for (uint64_t entry = heap_read_word(heap, cache + bins * sizeof(uint16_t) + bin * WORD),
                          count = 0;
                 entry && count++ < UINT16_MAX && heap_consume_step(heap); entry = follow_link(heap, entry))
                heap_mark_range(heap, entry, entry + 1, BLOCK_CACHED);
    }
}

static bool can_resume_at(const struct heap *heap, uint64_t chunk, uint64_t end, uint64_t largest) {
    for (int i = 0; i < CHUNKS_TO_RESUME && chunk != end; i++) {
        uint64_t header = heap_read_word(heap, chunk + CHUNK_SIZE);
        if (!is_valid_size(header, MIN_OF(end - chunk, largest)))
            return false;
        chunk += header & ~(uint64_t)SIZE_FLAGS;
    }
    return true;
}

/* Returns the next valid chunk. The skipped bytes count as allocated. */
static uint64_t skip_corruption(struct heap *heap, uint64_t corrupt, uint64_t end) {
    uint64_t chunk = corrupt;
    do
        chunk = MIN_OF(memory_find_written(heap->memory, chunk + CHUNK_STEP).start, end);
    while (heap_consume_step(heap) && !can_resume_at(heap, chunk, end, MAX_RESUMING_CHUNK));
    heap->corrupt_address = heap->corrupt_address ? heap->corrupt_address : corrupt;
    heap->skipped_bytes += chunk - corrupt;
    heap->current->used_bytes += memory_count_resident(heap->memory, corrupt, chunk);
    return chunk;
}

static void add_remainders(const struct heap *heap, const struct scan_thread *thread,
                           struct chunk_region region, range_list *remainders) {
    for (size_t i = 0; i < REGISTER_COUNT; i++) {
        uint64_t chunk = thread->frame[i];
        if (chunk % CHUNK_STEP || !range_has_address((struct range){region.start, region.end}, chunk) ||
            !is_valid_size(heap_read_word(heap, chunk + CHUNK_SIZE), region.end - chunk))
            continue;
        uint64_t remainder = chunk + get_chunk_size(heap, chunk);
        for (size_t j = 0; j < REGISTER_COUNT; j++) {
            uint64_t end = remainder + (thread->frame[j] & ~(uint64_t)SIZE_FLAGS);
            if (is_valid_size(thread->frame[j], region.end - remainder) &&
                can_resume_at(heap, end, region.end, UINT64_MAX))
                ranges_add(remainders, remainder, end);
        }
    }
}

/*
 * A thread that splits a chunk shrinks it first, and then writes the remainder's header. In between, the
 * remainder holds stale data that may resemble chunks, and the thread's registers hold the chunk's address
 * and the remainder's size.
 */
static range_list find_remainders(const struct heap *heap, struct chunk_region region) {
    range_list remainders = {0};
    for (size_t i = 0; heap->threads && i < heap->threads->count; i++)
        if (heap->threads->items[i].running)
            add_remainders(heap, &heap->threads->items[i], region, &remainders);
    ranges_sort(&remainders);
    return remainders;
}

/* malloc_trim() first coalesces free chunks. It shrinks only the main arena's top chunk. */
static void add_free_chunks(struct heap *heap, struct range chunks, bool is_certain, bool trimmed) {
    if (chunks.start == chunks.end)
        return;
    if (is_certain)
        heap_add_free(heap, chunks.start + CHUNK_DATA, chunks.end + CHUNK_DATA);
    else
        heap->current->free_bytes += memory_count_resident(heap->memory, chunks.start, chunks.end);
    if (trimmed && chunks.end - chunks.start > get_page_bytes())
        heap_add_trimmable(heap, chunks.start + CHUNK_LINKS_END, chunks.end + CHUNK_DATA);
}

static bool is_in_fast_bin(const struct walk *walk, size_t *cursor, uint64_t chunk) {
    while (*cursor < walk->fast.count && walk->fast.items[*cursor] < chunk)
        ++*cursor;
    return *cursor < walk->fast.count && walk->fast.items[*cursor] == chunk;
}

/* Walks from chunk to limit or just past it. Returns where it stopped: below limit on corruption. */
static uint64_t walk_run(struct walk *walk, struct chunk_region region, uint64_t chunk, uint64_t limit,
                         bool is_certain) {
    struct heap *heap = walk->heap;
    size_t fast = sorted_upper_bound(walk->fast.items, walk->fast.count, WORD, 0, chunk - 1);
    uint64_t free_start = chunk;
    for (uint64_t header = heap_read_word(heap, chunk + CHUNK_SIZE);
         chunk < limit && heap_consume_step(heap);) {
        uint64_t size = header & ~(uint64_t)SIZE_FLAGS;
        /* The top chunk is being split or merged, or this is a heap's final fragment. */
        if (chunk + size == region.end + region.top_size && size > region.end - chunk) {
            chunk = region.end;
            break;
        }
        if (!is_valid_size(header, region.end - chunk) ||
            (size > limit - chunk && !can_resume_at(heap, chunk + size, region.end, UINT64_MAX)))
            break;
        header = heap_read_word(heap, chunk + size + CHUNK_SIZE);
        bool is_free = !(header & PREVIOUS_IN_USE) && heap_read_word(heap, chunk + size) == size;
        if (!is_free && !is_in_fast_bin(walk, &fast, chunk)) {
            add_free_chunks(heap, (struct range){free_start, chunk}, is_certain, true);
            heap_add_block(heap, chunk + CHUNK_DATA, size, is_certain ? BLOCK_WALKED : BLOCK_UNCERTAIN);
            if (heap->blocks)
                add_if_tcache(heap, chunk + CHUNK_DATA, size);
            free_start = chunk + size;
        }
        chunk += size;
    }
    if (chunk == region.end)
        add_free_chunks(heap, (struct range){free_start, region.end + region.top_size - CHUNK_DATA},
                        is_certain, region.main || region.top_size == CHUNK_STEP);
    else
        add_free_chunks(heap, (struct range){free_start, chunk}, is_certain, true);
    return chunk;
}

static void walk_chunks(struct walk *walk, struct chunk_region region) {
    struct heap *heap = walk->heap;
    range_list remainders = find_remainders(heap, region);
    bool is_certain = true;
    for (uint64_t chunk = region.start; heap_consume_step(heap);) {
        struct range remainder = ranges_find_next(&remainders, chunk);
        bool in_remainder = range_has_address(remainder, chunk);
        uint64_t limit = in_remainder ? remainder.end : MIN_OF(remainder.start, region.end);
        chunk = walk_run(walk, region, chunk, limit, is_certain && !in_remainder);
        if (chunk == region.end || heap->timed_out)
            break;
        if (chunk < limit && in_remainder) {
            add_free_chunks(heap, (struct range){chunk, limit}, false, true);
            chunk = limit;
        } else if (chunk < limit) {
            chunk = skip_corruption(heap, chunk, region.end);
            is_certain = false;
        }
    }
    free(remainders.items);
}

static void list_fast_chunks(struct heap *heap, uint64_t chunk, uint64_t size, word_list *chunks) {
    /* A double free creates a cycle, which Brent's algorithm detects. */
    for (uint64_t checkpoint = 0, steps = 1;
         chunk != checkpoint && get_chunk_size(heap, chunk) == size && heap_consume_step(heap); steps++) {
        array_push(chunks, chunk);
        if ((steps & (steps - 1)) == 0)
            checkpoint = chunk;
        chunk = follow_link(heap, chunk + CHUNK_DATA);
    }
}

static void list_fast_bins(struct walk *walk, uint64_t bins) {
    for (uint64_t i = 0; i < FAST_BINS; i++)
        list_fast_chunks(walk->heap, heap_read_word(walk->heap, bins - BEFORE_BINS_FAST + i * WORD),
                         MIN_CHUNK + i * CHUNK_STEP, &walk->fast);
    words_sort(&walk->fast);
}

/* Consolidation detaches a fast bin's whole list, so its unprocessed chunks appear allocated. */
static void mark_detached_fast_bin(struct heap *heap, const struct scan_thread *thread) {
    word_list chunks = {0};
    for (size_t i = 0; i < REGISTER_COUNT + ALLOCATOR_STACK_WORDS; i++) {
        uint64_t chunk =
            i < REGISTER_COUNT ? thread->frame[i] : thread_get_stack_word(thread, i - REGISTER_COUNT);
        uint64_t size = get_chunk_size(heap, chunk);
        if (size - MIN_CHUNK < FAST_BINS * CHUNK_STEP)
            list_fast_chunks(heap, chunk, size, &chunks);
        while (chunks.count) {
            uint64_t block = chunks.items[--chunks.count] + CHUNK_DATA;
            heap_mark_range(heap, block, block + 1, BLOCK_UNCERTAIN);
        }
    }
    free(chunks.items);
}

static void add_unreadable(struct heap *heap, uint64_t address, uint64_t size) {
    heap->corrupt_address = address;
    heap->skipped_bytes += size;
}

/* A running process can move its top chunk past the mappings that were listed. Walks the listed part. */
static void walk_extended_main_heap(struct walk *walk, uint64_t top) {
    const struct maps *maps = memory_get_maps(walk->heap->memory);
    struct range listed = {};
    for (size_t i = 0; i < maps->list.count; i++)
        if (strcmp(maps->list.items[i].path, "[heap]") == 0)
            listed = (struct range){listed.start ?: maps->list.items[i].start, maps->list.items[i].end};
    if (!listed.start || top < listed.end)
        return;
    idmap_put(&walk->main_starts, listed.start, walk);
    heap_claim_range(walk->heap, listed.start, listed.end);
    walk_chunks(walk, (struct chunk_region){listed.start, listed.end - CHUNK_STEP, CHUNK_STEP, true});
}

static void walk_main_heap(struct walk *walk, uint64_t bins, uint64_t top) {
    struct heap *heap = walk->heap;
    struct range span = glibc_get_anonymous_span(heap, top);
    uint64_t system_bytes = heap_read_word(heap, bins + AFTER_BINS_SYSTEM_BYTES);
    if (!system_bytes || top % CHUNK_STEP)
        return;
    if (span.start == span.end) {
        walk_extended_main_heap(walk, top);
        return;
    }
    uint64_t end = top + get_chunk_size(heap, top);
    /* While the heap is resized, its mapping, system_mem and top chunk are updated non-atomically. */
    uint64_t mapped_size = MAX_OF(end, span.end) - span.start;
    if (end <= top || end > span.end || end % get_page_bytes())
        end = maps_find(memory_get_maps(heap->memory), top)->end;
    uint64_t start = round_up(end - MIN_OF(system_bytes, end - span.start));
    idmap_put(&walk->main_starts, start, walk);
    heap_claim_range(heap, start, end);
    if (system_bytes > mapped_size)
        add_unreadable(heap, span.start, system_bytes - mapped_size);
    walk_chunks(walk, (struct chunk_region){MIN_OF(start, top), top, end - top, true});
}

/* With glibc.malloc.hugetlb, or after brk has failed, the main arena maps regions and does not list them. */
static void walk_main_regions(struct walk *walk, uint64_t bins, uint64_t top) {
    struct heap *heap = walk->heap;
    uint64_t remaining_bytes = heap_read_word(heap, bins + AFTER_BINS_SYSTEM_BYTES);
    ranges_sort(&heap->claimed);
    chunk_region_list regions = glibc_find_main_regions(heap, top, remaining_bytes);
    for (size_t i = 0; i < regions.count; i++) {
        uint64_t start = regions.items[i].start, end = get_region_limit(regions.items[i]);
        remaining_bytes -= MIN_OF(end - start, remaining_bytes);
        idmap_put(&walk->main_starts, start, walk);
        heap_claim_range(heap, start, end);
        walk_chunks(walk, regions.items[i]);
    }
    if (remaining_bytes && !heap->timed_out)
        add_unreadable(heap, top, remaining_bytes);
    free(regions.items);
}

static void walk_other_heaps(struct walk *walk, uint64_t arena, uint64_t bins, uint64_t top) {
    struct heap *heap = walk->heap;
    uint64_t header_size = arena % MIN_HEAP_ALIGNMENT;
    uint64_t start = glibc_find_heap_start(heap, arena, top);
    if (!start)
        add_unreadable(heap, top ?: arena, DEFAULT_HEAP_BYTES);
    for (; start; start = heap_read_word(heap, start + HEAP_PREVIOUS)) {
        uint64_t size = heap_read_word(heap, start + HEAP_SIZE);
        uint64_t max_size = MIN_OF(glibc_get_anonymous_span(heap, start).end - start, start & -start);
        bool first = start == arena - header_size;
        uint64_t chunks = round_up(first ? bins + AFTER_BINS_END : start + header_size);
        if (start % MIN_HEAP_ALIGNMENT || header_size > MAX_HEAP_HEADER ||
            heap_read_word(heap, start) != arena || size - 1 >= max_size || size % get_page_bytes() ||
            idmap_get(&walk->heaps, start)) {
            add_unreadable(heap, start, DEFAULT_HEAP_BYTES);
            return;
        }
        idmap_put(&walk->heaps, start, walk);
        /* Pages beyond size may stay resident after the heap shrinks. */
        uint64_t accessible_size = MAX_OF(heap_read_word(heap, start + HEAP_ACCESSIBLE_SIZE), size);
        uint64_t end = start + MIN_OF(accessible_size, max_size);
        heap_claim_range(heap, start, end);
        if (start + size < end)
            heap_add_free(heap, start + size, end);
        if (top >= chunks && top < start + size && top % CHUNK_STEP == 0)
            walk_chunks(walk, (struct chunk_region){chunks, top, start + size - top, false});
        else
            walk_chunks(walk, (struct chunk_region){chunks, start + size - MIN_CHUNK, CHUNK_STEP, false});
    }
}

static bool is_empty_bin(const struct heap *heap, uint64_t bin) {
    return heap_read_word(heap, bin) == bin - CHUNK_DATA &&
           heap_read_word(heap, bin + WORD) == bin - CHUNK_DATA;
}

/* The last bin is always empty, and the words after it are not a bin. */
static bool is_bin_array(const struct heap *heap, uint64_t bins) {
    return is_empty_bin(heap, bins + (BINS - 1) * BIN_SIZE) && !is_empty_bin(heap, bins + BINS * BIN_SIZE);
}

/* The main arena's next pointer refers to itself or to the start of a heap. */
static bool is_main_bin_array(const struct heap *heap, uint64_t bins) {
    if (!is_bin_array(heap, bins))
        return false;
    uint64_t next = heap_read_word(heap, bins + AFTER_BINS_NEXT);
    return bins - next <= MAX_ARENA_HEADER ||
           (next > MIN_HEAP_ALIGNMENT && next % MIN_HEAP_ALIGNMENT <= MAX_HEAP_HEADER);
}

/* Lists the arena's fast bins and marks its pointers to free chunks. Returns its top chunk. */
static uint64_t begin_arena(struct walk *walk, uint64_t bins) {
    walk->fast.count = 0;
    list_fast_bins(walk, bins);
    heap_mark_range(walk->heap, bins - (walk->fast.count ? BEFORE_BINS_FAST : BEFORE_BINS_TOP),
                    bins + BINS * BIN_SIZE, BLOCK_FREE);
    walk->heap->current->arenas++;
    return heap_read_word(walk->heap, bins - BEFORE_BINS_TOP);
}

/*
 * Arenas form a circular list. The offset of the bins depends on the version: 2.43 has no fast bins. Returns
 * the address of the main arena, or 0 if the list does not lead back to it.
 */
static uint64_t walk_other_arenas(struct walk *walk, uint64_t main_bins) {
    struct heap *heap = walk->heap;
    for (uint64_t bins = main_bins; heap_consume_step(heap);) {
        uint64_t arena = heap_read_word(heap, bins + AFTER_BINS_NEXT);
        if (main_bins - arena <= MAX_ARENA_HEADER)
            return arena;
        /* Search downwards, since an empty bin before a non-empty one resembles the last bin. */
        for (bins = arena + MAX_ARENA_HEADER; bins - arena <= MAX_ARENA_HEADER && !is_bin_array(heap, bins);)
            bins -= WORD;
        if (bins - arena > MAX_ARENA_HEADER || idmap_get(&walk->heaps, arena)) {
            add_unreadable(heap, arena, DEFAULT_HEAP_BYTES);
            break;
        }
        idmap_put(&walk->heaps, arena, walk);
        walk_other_heaps(walk, arena, bins, begin_arena(walk, bins));
    }
    return 0;
}

static void walk_arenas(struct walk *walk, uint64_t main_bins) {
    uint64_t arena = walk_other_arenas(walk, main_bins);
    uint64_t top = begin_arena(walk, main_bins);
    walk->main_arena = (struct range){arena ?: main_bins, main_bins + AFTER_BINS_END};
    if (arena && heap_read_word(walk->heap, arena) & ARENA_IS_NONCONTIGUOUS)
        walk_main_regions(walk, main_bins, top);
    else
        walk_main_heap(walk, main_bins, top);
}

/* main_arena is not exported, so search the data of the C library, or of a static program. */
static void find_arenas(struct walk *walk) {
    struct heap *heap = walk->heap;
    const struct maps *maps = memory_get_maps(heap->memory);
    bool dynamic = false;
    bool named = false;
    for (size_t i = 0; i < maps->list.count; i++) {
        dynamic |= libc_is_glibc(maps->list.items[i].path);
        named |= maps->list.items[i].inode != 0;
    }
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *data = &maps->list.items[i];
        /* A truncated core may lack its file names. */
        bool is_data = named ? data->inode != 0 : data->end - data->start <= MIB;
        if (!is_data || !data->writable || data->shared || (dynamic && !libc_is_glibc(data->path)))
            continue;
        for (uint64_t last = memory_find_written(heap->memory, data->start).start;
             last < data->end && heap_consume_step(heap);
             last = memory_find_written(heap->memory, last + WORD).start) {
            if (is_main_bin_array(heap, last - (BINS - 1) * BIN_SIZE)) {
                walk->data = walk->data.end ? walk->data : (struct range){data->start, data->end};
                walk_arenas(walk, last - (BINS - 1) * BIN_SIZE);
            }
        }
    }
}

/* In struct malloc_par, mmapped_mem and max_mmapped_mem precede sbrk_base, the first region's start. */
static uint64_t read_mapped_bytes(const struct walk *walk) {
    for (uint64_t address = walk->data.start; address < walk->data.end && heap_consume_step(walk->heap);
         address += WORD) {
        uint64_t base = round_up(heap_read_word(walk->heap, address));
        if (!idmap_get(&walk->main_starts, base) || range_has_address(walk->main_arena, address))
            continue;
        uint64_t bytes = heap_read_word(walk->heap, address - 2 * WORD);
        uint64_t peak = heap_read_word(walk->heap, address - WORD);
        if (bytes <= peak && (bytes | peak) % get_page_bytes() == 0)
            return bytes;
    }
    return NOT_MEASURED;
}

/* Returns 0 unless an mmapped chunk is at start. From 2.43 its size field excludes the header. */
static uint64_t get_mapped_chunk_size(const struct heap *heap, uint64_t start) {
    uint64_t header = heap_read_word(heap, start + CHUNK_SIZE);
    uint64_t size = round_up_to_pages(header - IS_MAPPED);
    if ((header + CHUNK_DATA - IS_MAPPED) % get_page_bytes() & ~(uint64_t)CHUNK_DATA ||
        heap_read_word(heap, start) > 1)
        return 0;
    return size && size <= glibc_get_anonymous_span(heap, start).end - start ? size : 0;
}

/* No list references mmapped chunks, so match their headers, and trust them if their total is expected. */
static void find_mapped_chunks(const struct walk *walk) {
    struct heap *heap = walk->heap;
    uint64_t expected = read_mapped_bytes(walk);
    uint64_t total = 0;
    ARRAY(struct range) chunks = {0};
    for (struct range remaining = {0}; total != expected && heap_consume_step(heap);) {
        if (remaining.start >= remaining.end)
            remaining = heap_find_unclaimed(heap, round_up_to_pages(remaining.start));
        if (remaining.start == UINT64_MAX)
            break;
        uint64_t size = get_mapped_chunk_size(heap, remaining.start);
        if (size)
            array_push(&chunks, (struct range){remaining.start, remaining.start + size});
        total += size;
        remaining.start += size ? size : get_page_bytes();
    }
    for (size_t i = 0; i < chunks.count; i++) {
        struct range chunk = chunks.items[i];
        heap_claim_range(heap, chunk.start, chunk.end);
        heap_add_block(heap, chunk.start + CHUNK_DATA, chunk.end - chunk.start - CHUNK_DATA,
                       total == expected ? BLOCK_WALKED : BLOCK_UNCERTAIN);
    }
    free(chunks.items);
}

void glibc_walk_heap(struct heap *heap) {
    struct walk walk = {.heap = heap};
    find_arenas(&walk);
    heap->current->recognised = heap->current->arenas > 0;
    ranges_sort(&heap->claimed);
    if (heap->current->recognised)
        find_mapped_chunks(&walk);
    for (size_t i = 0; heap->current->recognised && heap->blocks && heap->threads && i < heap->threads->count;
         i++)
        if (heap->threads->items[i].running)
            mark_detached_fast_bin(heap, &heap->threads->items[i]);
    free(walk.fast.items);
    idmap_clear(&walk.main_starts);
    idmap_clear(&walk.heaps);
}
