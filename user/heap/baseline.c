#include "heap/baseline.h"

#include <errno.h>
#include <string.h>

#include "base/sorted.h"
#include "heap/breakdown.h"
#include "heap/heap.h"

/* A word, the array's spare capacity, and the buffer that sorts it. */
constexpr int BYTES_PER_BLOCK = 24;

struct baseline {
    struct block_list blocks; /* allocated; sorted by baseline_build_index() */
    range_list unclaimed;     /* written memory that no walker recognised */
};

void baseline_free(struct baseline *baseline) {
    if (!baseline)
        return;
    block_list_clear(&baseline->blocks);
    free(baseline->unclaimed.items);
    free(baseline);
}

/* Drops free memory and blocks in thread caches, whose addresses the next allocations receive. */
static void keep_allocated_blocks(struct block_list *blocks) {
    words_sort(&blocks->words);
    size_t kept_count = 0;
    for (size_t i = 0; i < blocks->words.count; i++) {
        struct block block = block_list_get(blocks, i);
        struct block last = kept_count ? block_list_get(blocks, kept_count - 1) : (struct block){0};
        if (block.kind == BLOCK_CACHED && last.kind == BLOCK_WALKED &&
            block.address < last.address + last.size)
            kept_count--;
        else if (block.kind == BLOCK_WALKED || block.kind == BLOCK_UNCERTAIN)
            blocks->words.items[kept_count++] = blocks->words.items[i];
    }
    blocks->words.count = blocks->words.capacity = kept_count;
    blocks->words.items = mem_resize(blocks->words.items, kept_count, WORD);
}

static int walk_blocks(struct baseline *baseline, struct heap *heap, struct error *error) {
    heap_walk(heap);
    if (heap->timed_out)
        return error_set(error, -ETIME, "the heap walk exceeded --max-pause");
    if (heap->truncated)
        return error_set(error, -ENOMEM, "the block list exceeded --max-memory");
    if (heap->corrupt_address)
        return error_set(error, -EAGAIN, "the heap was corrupt or being modified");
    for (struct range range = {0}; (range = heap_find_unclaimed(heap, range.end)).start != UINT64_MAX;)
        ranges_add(&baseline->unclaimed, range.start, range.end);
    return 0;
}

int baseline_read(const struct pause *pause, uint64_t max_memory, struct baseline **result,
                  struct error *error) {
    scoped(memory_close) struct memory *memory = nullptr;
    int status = memory_open_process(pause_get_tid(pause, 0), &memory);
    if (status < 0)
        return error_set(error, status, "cannot open the process memory: %s", strerror(-status));
    scoped(baseline_free) struct baseline *baseline = mem_new(struct baseline);
    thread_list threads = {0};
    struct heap heap = {.memory = memory,
                        .threads = &threads,
                        .blocks = &baseline->blocks,
                        .max_blocks = max_memory / BYTES_PER_BLOCK,
                        .deadline_ns = pause_get_deadline_ns(pause)};
    status = thread_list_read(&threads, pause);
    if (status == 0) {
        thread_list_copy_stacks(&threads, memory);
        status = walk_blocks(baseline, &heap, error);
    } else {
        error_format(error, "cannot read the registers: %s", strerror(-status));
    }
    heap_clear(&heap);
    thread_list_clear(&threads);
    if (status == 0)
        status = pause_check_consistency(pause, error);
    if (status == 0)
        *result = take_ptr(baseline);
    return status;
}

void baseline_build_index(struct baseline *baseline) {
    keep_allocated_blocks(&baseline->blocks);
}

bool baseline_may_contain(const struct baseline *baseline, struct block block) {
    if (ranges_find_next(&baseline->unclaimed, block.address).start <= block.address)
        return true;
    const struct block_list *blocks = &baseline->blocks;
    size_t index = sorted_upper_bound(blocks->words.items, blocks->words.count, WORD, 0,
                                      (block.address << BLOCK_ADDRESS_SHIFT) - 1);
    struct block found = index < blocks->words.count ? block_list_get(blocks, index) : (struct block){0};
    return found.address == block.address && found.size == block.size;
}
