/*
 * CPython's allocator for objects of up to 512 bytes. Its arenas are divided into aligned pools, each with a
 * header and blocks of one size.
 */
#include "heap/heap.h"
#include "runtime/python/python.h"

constexpr int SIZE_STEP = 16;
constexpr int SIZES = 32;
constexpr int SMALL_POOL = 4 * KIB; /* up to 3.9 */
constexpr int LARGE_POOL = 16 * KIB;

struct pool {
    uint32_t used, padding;
    uint64_t first_free, next, previous;
    uint32_t arena, size_index;
    uint32_t next_offset, max_next_offset; /* of the first never-used block, and of the last possible block */
};

static uint64_t get_block_size(const struct pool *pool) {
    return ((uint64_t)pool->size_index + 1) * SIZE_STEP;
}

/* Returns the pool's size, or 0 if the header is invalid. */
static uint64_t get_pool_size(const struct pool *pool, uint64_t start) {
    uint64_t size = pool->max_next_offset + get_block_size(pool);
    bool is_valid = pool->size_index < SIZES && (size == SMALL_POOL || size == LARGE_POOL) &&
                    start % size == 0 && pool->next_offset > sizeof(*pool) && pool->next_offset <= size &&
                    (pool->next_offset - sizeof(*pool)) % get_block_size(pool) == 0 &&
                    pool->used <= pool->next_offset / get_block_size(pool) &&
                    (!pool->first_free || pool->first_free - start < size);
    return is_valid ? size : 0;
}

static void walk_pool(struct heap *heap, const struct pool *pool, struct range range) {
    uint64_t size = get_block_size(pool);
    uint64_t first = range.start + sizeof(*pool);
    uint64_t count = (pool->next_offset - sizeof(*pool)) / size;
    bool is_free[LARGE_POOL / SIZE_STEP] = {false};
    uint64_t used = count;
    for (uint64_t block = pool->first_free; block - first < count * size && !is_free[(block - first) / size];
         block = heap_read_word(heap, block), used--)
        is_free[(block - first) / size] = true;
    /* A mismatched count means that the pool is being modified. */
    enum block_kind kind = used == pool->used ? BLOCK_WALKED : BLOCK_UNCERTAIN;
    uint64_t free_start = range.start;
    for (uint64_t i = 0; i < count; i++) {
        if (is_free[i] && kind == BLOCK_WALKED)
            continue;
        heap_add_free(heap, free_start, first + i * size);
        heap_add_block(heap, first + i * size, size, kind);
        free_start = first + (i + 1) * size;
    }
    heap_add_free(heap, free_start, range.end);
}

void python_walk_pools(struct heap *heap) {
    range_list pools = {0};

    struct range remaining = {0, 0};
    while (heap_consume_step(heap)) {
        if (remaining.start >= remaining.end)
            remaining = heap_find_unclaimed(heap, remaining.start);
        if (remaining.start == UINT64_MAX)
            break;
        struct pool pool;
        memory_read_bytes(heap->memory, remaining.start, &pool, sizeof(pool));
        uint64_t size = get_pool_size(&pool, remaining.start);
        if (size)
            walk_pool(heap, &pool, (struct range){remaining.start, remaining.start + size});
        ranges_add(&pools, remaining.start, remaining.start + size);
        remaining.start += size ? size : SMALL_POOL - remaining.start % SMALL_POOL;
    }
    heap->current->recognised = pools.count > 0;
    for (size_t i = 0; i < pools.count; i++)
        heap_claim_range(heap, pools.items[i].start, pools.items[i].end);
    free(pools.items);
}
