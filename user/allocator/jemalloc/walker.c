/*
 * jemalloc 5. Its metadata has a record for each extent, and a radix tree whose entries point to the current
 * ones. An extent is free, one large block, or a slab of small blocks with a bitmap.
 */
#include "allocator/jemalloc/walker.h"
#include "base/sorted.h"

/* Metadata mappings are aligned, and start with a size, a link, and an extent for the unused space. */
constexpr int METADATA_ALIGNMENT = 2 * MIB;
constexpr int METADATA_EXTENT = 2 * WORD;

/* Extent layout: packed fields, address, size, and later a slab's bitmap of free regions. */
constexpr int EXTENT_ALIGNMENT = 64;
constexpr int EXTENT_ADDRESS = WORD;
constexpr int EXTENT_SIZE = 2 * WORD;
constexpr int EXTENT_BITMAP = 8 * WORD;
constexpr int EXTENT_IS_SLAB = 1 << 12;
constexpr int EXTENT_IS_HPA = 1 << 14; /* in 5.3: it is part of a huge page, with hpa:true */
constexpr int MAX_SIZE_CLASS = 191;    /* exceeds the address space; a cached extent has a higher one */
constexpr int STATE_ACTIVE = 0;
constexpr int STATE_DIRTY = 1;
constexpr int STATE_RETAINED = 3; /* the muzzy state is 2 */

/* A radix tree entry: a size class, an extent pointer, and flags whose lowest bit marks a slab. */
constexpr int ENTRY_CLASS_SHIFT = 48;
constexpr int LEAF_SPAN = GIB; /* a leaf of the tree covers this, or a multiple of it */

constexpr int CACHE_BIN_SIZE = 3 * WORD;
constexpr int MIN_CACHE_BINS = 32;
constexpr int MAX_CACHE_HEADER = 2 * WORD; /* the fields of a tcache before its bins */
constexpr int MAX_BETWEEN_BINS = 256;
constexpr int MAX_CACHED = 8 * KIB;

/* Parameters that depend on the jemalloc version and build configuration. */
struct layout {
    unsigned state_shift, class_shift;
    bool fine_classes; /* 8-byte size steps, as in Redis, instead of 16 */
    uint64_t page;     /* jemalloc's page size, which may exceed the kernel's */
};

static const struct layout layouts[] = {{17, 20, false, 0}, {17, 20, true, 0},  /* 5.3 */
                                        {16, 18, false, 0}, {16, 18, true, 0},  /* 5.1 and 5.2 */
                                        {15, 17, false, 0}, {15, 17, true, 0}}; /* 5.0 */

struct extent {
    uint64_t start, size; /* a large block may start anywhere in the first page */
    uint64_t fields, record;
};

struct walk {
    struct heap *heap;
    range_list metadata;
    word_list metadata_pointers; /* aligned words of the metadata that point outside it */
    ARRAY(struct extent) extents;
    const struct layout *layout; /* nullptr, or points to chosen */
    struct layout chosen;
};

/* Linear steps up to 64 bytes, then four classes per power of two. */
static uint64_t get_class_size(const struct layout *layout, unsigned size_class) {
    unsigned linear_count = layout->fine_classes ? 8 : 5;
    if (size_class < linear_count)
        return layout->fine_classes ? 8ULL * (size_class + 1) : MAX_OF(16ULL * size_class, 8);
    return (uint64_t)(5 + (size_class - linear_count) % 4) << (4 + (size_class - linear_count) / 4) % 60;
}

static uint64_t get_block_size(const struct layout *layout, const struct extent *extent) {
    return get_class_size(layout, extent->fields >> layout->class_shift & UINT8_MAX);
}

/* A free extent in the small extent cache is still active, but has no size class. */
static uint64_t get_state(const struct layout *layout, const struct extent *extent) {
    uint64_t state = (extent->fields & ((1U << layout->class_shift) - 1)) >> layout->state_shift;
    bool has_class = (extent->fields >> layout->class_shift & UINT8_MAX) <= MAX_SIZE_CLASS;
    return state == STATE_ACTIVE && !has_class ? STATE_DIRTY : state;
}

/* A slab's size is the least common multiple of the page size and its region size. */
static bool is_valid_slab(const struct layout *layout, const struct extent *extent) {
    uint64_t size = get_block_size(layout, extent);
    return extent->fields & EXTENT_IS_SLAB && get_state(layout, extent) == STATE_ACTIVE &&
           size < 4 * layout->page &&
           extent->size == layout->page / MIN_OF(size & -size, layout->page) * size;
}

static void find_metadata(struct walk *walk) {
    struct heap *heap = walk->heap;
    for (uint64_t start = 0; heap_consume_step(heap);) {
        start = heap_find_unclaimed(heap, start).start;
        if (start == UINT64_MAX)
            return;
        uint64_t size = start % METADATA_ALIGNMENT ? 0 : heap_read_word(heap, start);
        uint64_t unused = size ? heap_read_word(heap, start + METADATA_EXTENT + EXTENT_ADDRESS) : 0;
        bool found = size && size < start && size % METADATA_ALIGNMENT == 0 && unused - start <= size &&
                     unused + heap_read_word(heap, start + METADATA_EXTENT + EXTENT_SIZE) == start + size;
        if (found)
            ranges_add(&walk->metadata, start, start + size);
        start += found ? size : METADATA_ALIGNMENT - start % METADATA_ALIGNMENT;
    }
}

static struct extent read_extent(const struct heap *heap, uint64_t record) {
    struct extent extent = {.start = heap_read_word(heap, record + EXTENT_ADDRESS),
                            .size = heap_read_word(heap, record + EXTENT_SIZE) & -(uint64_t)get_page_bytes(),
                            .fields = heap_read_word(heap, record),
                            .record = record};
    if (extent.size >= extent.start || extent.start >= BLOCK_ADDRESS_LIMIT)
        extent.size = 0;
    return extent;
}

static bool is_metadata(const struct walk *walk, uint64_t address) {
    return range_has_address(ranges_find_next(&walk->metadata, address), address);
}

/*
 * Lists the records that the radix tree references. Marks block addresses in all records, current or not, and
 * their copies in arenas as non-references. The first page is exempt: it may point to the program's extent
 * hooks.
 */
static void read_metadata(struct walk *walk, struct range range, word_list *records) {
    struct heap *heap = walk->heap;
    uint64_t previous = 0;
    for (uint64_t line = memory_find_written(heap->memory, range.start).start;
         line < range.end && heap_consume_step(heap);
         line = memory_find_written(heap->memory, line + EXTENT_ALIGNMENT).start) {
        uint64_t entries[EXTENT_ALIGNMENT / WORD];
        memory_read_bytes(heap->memory, line, entries, sizeof(entries));
        for (size_t i = 0; i < COUNT_OF(entries); i++) {
            if (!entries[i])
                continue;
            bool is_page =
                entries[i] % get_page_bytes() == 0 && line % METADATA_ALIGNMENT >= get_page_bytes();
            if (heap->blocks && (is_page || (i * WORD == EXTENT_ADDRESS && read_extent(heap, line).size)) &&
                !is_metadata(walk, entries[i]))
                heap_mark_range(heap, line + i * WORD, line + (i + 1) * WORD, BLOCK_FREE);
            if (heap->blocks && entries[i] % WORD == 0 && entries[i] < BLOCK_ADDRESS_LIMIT &&
                !is_metadata(walk, entries[i]) &&
                (i * WORD != EXTENT_ADDRESS || !read_extent(heap, line).size))
                array_push(&walk->metadata_pointers, entries[i]);
            uint64_t record = entries[i] & ((1ULL << ENTRY_CLASS_SHIFT) - EXTENT_ALIGNMENT);
            uint64_t size_class = entries[i] >> ENTRY_CLASS_SHIFT;
            if (record != previous && size_class <= UINT8_MAX && (size_class || entries[i] & 1) &&
                is_metadata(walk, record))
                array_push(records, previous = record);
        }
    }
}

static void list_extents(struct walk *walk) {
    word_list records = {0};
    for (size_t i = 0; i < walk->metadata.count; i++)
        read_metadata(walk, walk->metadata.items[i], &records);
    words_sort(&records);
    for (size_t i = 0; i < records.count && heap_consume_step(walk->heap); i++) {
        struct extent extent = read_extent(walk->heap, records.items[i]);
        if (extent.size && (!i || records.items[i] != records.items[i - 1]))
            array_push(&walk->extents, extent);
    }
    free(records.items);
    array_sort(&walk->extents, start);
}

/* Counts active extents whose size matches their class. A large extent may have one extra page. */
static size_t count_valid_extents(const struct walk *walk, const struct layout *layout) {
    size_t count = 0;
    for (size_t i = 0; i < walk->extents.count; i++) {
        const struct extent *extent = &walk->extents.items[i];
        count += is_valid_slab(layout, extent) ||
                 (!(extent->fields & EXTENT_IS_SLAB) && get_state(layout, extent) == STATE_ACTIVE &&
                  extent->size >= 4 * layout->page &&
                  extent->size - get_block_size(layout, extent) <= layout->page);
    }
    return count;
}

static void choose_layout(struct walk *walk) {
    size_t best = 0;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        struct layout layout = layouts[i];
        for (layout.page = get_page_bytes(); layout.page <= MAX_PAGE_BYTES; layout.page *= 4) {
            size_t count = count_valid_extents(walk, &layout);
            walk->chosen = count > best ? layout : walk->chosen;
            best = MAX_OF(count, best);
        }
    }
    walk->layout = best ? &walk->chosen : nullptr;
    size_t invalid_count = 0;
    for (size_t i = 0; walk->layout && i < walk->extents.count; i++) {
        const struct extent *extent = &walk->extents.items[i];
        invalid_count += extent->fields & EXTENT_IS_SLAB && get_state(walk->layout, extent) == STATE_ACTIVE &&
                         !is_valid_slab(walk->layout, extent);
    }
    /* With a wrong layout, some sizes match by coincidence. */
    if (invalid_count * 8 > best)
        walk->layout = nullptr;
}

static void add_slab(const struct walk *walk, const struct extent *extent) {
    struct heap *heap = walk->heap;
    uint64_t size = get_block_size(walk->layout, extent);
    uint64_t free_start = extent->start;
    uint64_t bitmap = 0;
    for (uint64_t i = 0, region = extent->start; region < extent->start + extent->size; i++, region += size) {
        bitmap = i % 64 ? bitmap >> 1 : heap_read_word(heap, extent->record + EXTENT_BITMAP + i / 64 * WORD);
        if (bitmap & 1)
            continue;
        if (free_start < region)
            heap_add_free(heap, free_start, region);
        heap_add_block(heap, region, size, BLOCK_WALKED);
        free_start = region + size;
    }
    heap_add_free(heap, free_start, extent->start + extent->size);
}

static void add_large_extent(const struct walk *walk, const struct extent *extent, struct range pages) {
    uint64_t size = get_block_size(walk->layout, extent);
    /* After 5.3.0, a large size need not be that of a class. */
    if (extent->size - size > walk->layout->page)
        size = extent->size - (extent->start > pages.start ? walk->layout->page : 0);
    size = MIN_OF(size, pages.end - extent->start);
    heap_mark_range(walk->heap, pages.start, extent->start, BLOCK_FREE);
    if (size)
        heap_add_block(walk->heap, extent->start, size, BLOCK_WALKED);
    heap_mark_range(walk->heap, extent->start + size, pages.end, BLOCK_FREE);
}

static struct range get_pages(const struct walk *walk, const struct extent *extent) {
    uint64_t start = extent->start - extent->start % walk->layout->page;
    return (struct range){start, start + extent->size};
}

/* Extents being split or merged overlap or have a transient state. Their memory is not listed. */
static void add_extents(const struct walk *walk) {
    struct heap *heap = walk->heap;
    uint64_t end = 0;
    /* Each busy thread may have one partly initialized slab. */
    size_t unfinished = 0;
    for (size_t i = 0; heap->threads && i < heap->threads->count; i++)
        unfinished += heap->threads->items[i].in_allocator;
    for (size_t i = 0; i < walk->extents.count && heap_consume_step(heap); i++) {
        const struct extent *extent = &walk->extents.items[i];
        struct range pages = get_pages(walk, extent);
        uint64_t state = get_state(walk->layout, extent);
        if (pages.start < end || state > STATE_RETAINED ||
            (i + 1 < walk->extents.count && extent[1].start < pages.end))
            continue;
        end = pages.end;
        heap_claim_range(heap, pages.start, pages.end);
        if (state != STATE_ACTIVE) {
            heap_add_free(heap, pages.start, pages.end);
            heap_add_trimmable(heap, pages.start, pages.end);
        } else if (!(extent->fields & EXTENT_IS_SLAB)) {
            add_large_extent(walk, extent, pages);
        } else if (is_valid_slab(walk->layout, extent)) {
            add_slab(walk, extent);
        } else if (unfinished) {
            unfinished--;
        } else {
            heap->corrupt_address = extent->start;
            heap->skipped_bytes += extent->size;
        }
    }
}

static void add_free_pages(struct heap *heap, uint64_t start, uint64_t end) {
    if (start >= end)
        return;
    heap_claim_range(heap, start, end);
    heap_add_free(heap, start, end);
    heap_add_trimmable(heap, start, end);
}

/* The huge page allocator has no extents for the free parts of its pages. */
static void add_huge_page_gaps(const struct walk *walk) {
    constexpr uint64_t HUGE_PAGE_BYTES = 2 * MIB;
    struct range gap = {0};
    for (size_t i = 0; i < walk->extents.count && walk->layout->class_shift == layouts[0].class_shift; i++) {
        if (!(walk->extents.items[i].fields & EXTENT_IS_HPA))
            continue;
        struct range pages = get_pages(walk, &walk->extents.items[i]);
        if (pages.start >= gap.end) {
            add_free_pages(walk->heap, gap.start, gap.end);
            gap.start = pages.start - pages.start % HUGE_PAGE_BYTES;
            gap.end = gap.start + HUGE_PAGE_BYTES;
        }
        add_free_pages(walk->heap, gap.start, pages.start);
        gap.start = MAX_OF(gap.start, pages.end);
    }
    add_free_pages(walk->heap, gap.start, gap.end);
}

/* A tcache bin is a stack that grows down from `empty` to `full`. Cached blocks are [top, empty). */
struct cache_bin {
    uint64_t full, top, empty;
};

static bool has_low_bits(const struct walk *walk) {
    return walk->layout->class_shift == layouts[0].class_shift;
}

/*
 * In 5.3 a bin has the top, a counter, and the low 16 bits of three stack addresses. Earlier versions have
 * two counts, a counter and the empty end.
 */
static struct cache_bin read_cache_bin(const struct walk *walk, uint64_t bin) {
    uint64_t first = heap_read_word(walk->heap, bin);
    uint64_t third = heap_read_word(walk->heap, bin + 2 * WORD);
    if (has_low_bits(walk))
        return (struct cache_bin){first - (uint16_t)(first - (third >> 16)), first,
                                  first + (uint16_t)((third >> 32) - first)};
    return (struct cache_bin){third, third - (first >> 32) * WORD, third};
}

/* From 5.3, a bin that tcache_max or tcache_ncached_max disables has a dummy stack of capacity 0. */
static bool is_disabled_bin(const struct walk *walk, struct cache_bin bin) {
    return has_low_bits(walk) && bin.top && bin.top % WORD == 0 && bin.full == bin.top &&
           bin.empty == bin.top;
}

/*
 * Counts consecutive bins that are disabled or have adjacent stacks. Unless end is 0, the first stack must
 * follow it.
 */
static uint64_t count_cache_bins(const struct walk *walk, uint64_t bins, uint64_t end) {
    uint64_t count = 0;
    for (; count <= UINT8_MAX; count++) {
        struct cache_bin bin = read_cache_bin(walk, bins + count * CACHE_BIN_SIZE);
        if (is_disabled_bin(walk, bin))
            continue;
        if (!bin.top || (bin.top | bin.empty) % WORD || bin.empty - bin.top > MAX_CACHED * WORD ||
            (end && (bin.top < end || bin.empty - end - 1 >= MAX_CACHED * WORD)))
            break;
        end = bin.empty;
    }
    return count;
}

/*
 * Blocks in a tcache appear allocated, and its stacks keep stale pointers to blocks already returned. Unless
 * is_stable, blocks being flushed stay on a stack, and another thread may already have allocated them.
 */
static void add_bins(const struct walk *walk, uint64_t bins, uint64_t count, bool is_stable) {
    struct heap *heap = walk->heap;
    for (uint64_t i = 0, full = 0; i < count; i++) {
        struct cache_bin bin = read_cache_bin(walk, bins + i * CACHE_BIN_SIZE);
        if (is_disabled_bin(walk, bin))
            continue;
        /* An empty stack may be partly refilled. */
        if (!is_stable && bin.top == bin.empty)
            bin.top = full ? full : bin.full;
        /* The stacks are in a block, or after 5.3.0 in the metadata. */
        if (!full)
            heap_mark_range(heap, bin.empty, bin.empty + 1, BLOCK_CACHED);
        full = bin.empty;
        heap_mark_range(heap, bin.full, bin.empty, BLOCK_FREE);
        for (uint64_t slot = bin.top; slot < bin.empty && heap_consume_step(heap); slot += WORD) {
            uint64_t block = heap_read_word(heap, slot);
            heap_mark_range(heap, block, block + 1, is_stable ? BLOCK_CACHED : BLOCK_UNCERTAIN);
        }
    }
}

/* Adds the tcache whose bin array includes `bins`. Returns false if fewer than MIN_CACHE_BINS start there. */
static bool add_tcache(const struct walk *walk, uint64_t bins, bool is_stable) {
    uint64_t count = count_cache_bins(walk, bins, 0);
    if (count < MIN_CACHE_BINS)
        return false;
    for (; count_cache_bins(walk, bins - CACHE_BIN_SIZE, 0) > count; count++)
        bins -= CACHE_BIN_SIZE;
    add_bins(walk, bins, count, is_stable);
    /* Before 5.3, the bins of large blocks come after some other fields. */
    bins += count * CACHE_BIN_SIZE;
    uint64_t end = read_cache_bin(walk, bins - CACHE_BIN_SIZE).empty;
    for (uint64_t large = bins; large < bins + MAX_BETWEEN_BINS && !has_low_bits(walk); large += WORD)
        add_bins(walk, large, count_cache_bins(walk, large, end), is_stable);
    return true;
}

static bool is_in_active_extent(const struct walk *walk, uint64_t address) {
    size_t rank = array_upper_bound(&walk->extents, start, address);
    return rank && range_has_address(get_pages(walk, &walk->extents.items[rank - 1]), address) &&
           get_state(walk->layout, &walk->extents.items[rank - 1]) == STATE_ACTIVE;
}

/* A tcache from "tcache.create" is in a block, and a table in the metadata points to it. */
static void add_explicit_tcaches(struct walk *walk) {
    struct heap *heap = walk->heap;
    range_list thread_caches = {0};
    bool is_stable = true;
    for (size_t i = 0; heap->threads && i < heap->threads->count; i++) {
        const struct scan_thread *thread = &heap->threads->items[i];
        struct range tls = thread_get_tls_range(thread, memory_get_maps(heap->memory), MAX_STATIC_TLS);
        ranges_add(&thread_caches, tls.start, tls.end);
        is_stable &= !thread->in_allocator;
    }
    ranges_sort(&thread_caches);
    words_sort(&walk->metadata_pointers);
    const uint64_t *pointers = walk->metadata_pointers.items;
    for (size_t i = 0; i < walk->metadata_pointers.count && heap_consume_step(heap); i++) {
        if ((i && pointers[i] == pointers[i - 1]) || !is_in_active_extent(walk, pointers[i]) ||
            range_has_address(ranges_find_next(&thread_caches, pointers[i]), pointers[i]))
            continue;
        for (uint64_t offset = 0; offset <= MAX_CACHE_HEADER; offset += WORD)
            if (add_tcache(walk, pointers[i] + offset, is_stable))
                break;
    }
    free(thread_caches.items);
}

/* A large block in transit is referenced only by its extent, and a new slab has no bitmap yet. */
static void mark_in_flight_extent(const struct walk *walk, uint64_t record) {
    struct extent extent = record % EXTENT_ALIGNMENT == 0 && is_metadata(walk, record)
                               ? read_extent(walk->heap, record)
                               : (struct extent){0};
    uint64_t step =
        is_valid_slab(walk->layout, &extent) ? get_block_size(walk->layout, &extent) : extent.size;
    for (uint64_t address = extent.start;
         address < extent.start + extent.size && heap_consume_step(walk->heap); address += step)
        heap_mark_range(walk->heap, address, address + 1, BLOCK_UNCERTAIN);
}

/* A thread's rtree cache stores each leaf's base address, which may coincide with a block. */
static void hide_leaf_keys(const struct walk *walk, struct range tls) {
    for (uint64_t address = tls.start - tls.start % WORD; address < tls.end && heap_consume_step(walk->heap);
         address += WORD) {
        uint64_t key = heap_read_word(walk->heap, address);
        if (key && key % LEAF_SPAN == 0 && is_metadata(walk, heap_read_word(walk->heap, address + WORD)))
            heap_mark_range(walk->heap, address, address + WORD, BLOCK_FREE);
    }
}

/* The thread may be deep in a purge, so keep scanning while its stack points into the metadata. */
static void mark_in_flight_extents(const struct walk *walk, const struct scan_thread *thread) {
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        mark_in_flight_extent(walk, thread->frame[i]);
    for (size_t i = 0, end = ALLOCATOR_STACK_WORDS; i < end && heap_consume_step(walk->heap); i++) {
        uint64_t word = thread_get_stack_word(thread, i);
        end = is_metadata(walk, word) ? i + ALLOCATOR_STACK_WORDS : end;
        mark_in_flight_extent(walk, word);
    }
}

static void add_thread(const struct walk *walk, const struct scan_thread *thread) {
    if (thread->in_allocator)
        mark_in_flight_extents(walk, thread);
    struct range tls = thread_get_tls_range(thread, memory_get_maps(walk->heap->memory), MAX_STATIC_TLS);
    hide_leaf_keys(walk, tls);
    /* Search downwards from the thread pointer, since a stack lies below the TLS. */
    for (uint64_t bins = tls.end - tls.end % WORD; bins > tls.start && heap_consume_step(walk->heap);
         bins -= WORD)
        if (add_tcache(walk, bins, !thread->in_allocator))
            return;
}

void jemalloc_walk_heap(struct heap *heap) {
    struct walk walk = {.heap = heap};
    find_metadata(&walk);
    list_extents(&walk);
    choose_layout(&walk);
    if (walk.layout) {
        heap->current->recognised = true;
        for (size_t i = 0; i < walk.metadata.count; i++)
            heap_claim_range(heap, walk.metadata.items[i].start, walk.metadata.items[i].end);
        add_extents(&walk);
        add_huge_page_gaps(&walk);
        for (size_t i = 0; heap->blocks && heap->threads && i < heap->threads->count; i++)
            add_thread(&walk, &heap->threads->items[i]);
        add_explicit_tcaches(&walk);
    }
    free(walk.metadata_pointers.items);
    free(walk.metadata.items);
    free(walk.extents.items);
}
