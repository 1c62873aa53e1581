#include "heap/heap.h"

#include <string.h>

#include "base/clock.h"

constexpr int STEPS_PER_CLOCK_CHECK = 1024;
constexpr int EXTRA_STEPS = 1 << 20;

bool heap_is_recognised(const struct heap *heap, const struct allocator *allocator) {
    for (size_t i = 0; i < MAX_HEAP_WALKERS; i++)
        if (heap->totals[i].recognised && (!allocator || heap->totals[i].allocator == allocator))
            return true;
    return false;
}

void heap_run_walker(struct heap *heap, struct allocator_totals *totals, void (*walk)(struct heap *heap)) {
    heap->current = totals;
    heap->steps_left = memory_get_info(heap->memory)->readable_bytes + EXTRA_STEPS;
    walk(heap);
    ranges_sort(&heap->claimed);
}

void heap_clear(struct heap *heap) {
    free(heap->claimed.items);
    heap->claimed = (range_list){0};
}

struct range heap_find_unclaimed(const struct heap *heap, uint64_t address) {
    for (;;) {
        struct range written = memory_find_written(heap->memory, address);
        const struct mapping *mapping = maps_find(memory_get_maps(heap->memory), written.start);
        struct range claimed = ranges_find_next(&heap->claimed, written.start);
        if (!mapping)
            return (struct range){UINT64_MAX, UINT64_MAX};
        if (claimed.start > written.start && !mapping->inode && !mapping->shared)
            return (struct range){written.start, MIN_OF(MIN_OF(written.end, mapping->end), claimed.start)};
        address = claimed.start <= written.start ? claimed.end : mapping->end;
    }
}

struct thread_stack heap_find_next_stack(const struct heap *heap, uint64_t address) {
    for (struct range remaining = heap_find_unclaimed(heap, address); remaining.start != UINT64_MAX;
         remaining = heap_find_unclaimed(heap, remaining.end)) {
        const struct mapping *mapping = maps_find(memory_get_maps(heap->memory), remaining.start);
        struct thread_stack stack = {{mapping->start, mapping->end}, 0};
        if (strcmp(mapping->path, "[stack]") != 0)
            stack.range = thread_find_stack_by_end(heap->memory, remaining.end, &stack.descriptor);
        if (stack.range.end && stack.range.start >= address)
            return stack;
    }
    return (struct thread_stack){0};
}

bool heap_consume_step(struct heap *heap) {
    if (heap->steps_left % STEPS_PER_CLOCK_CHECK == 0)
        heap->timed_out |= !heap->steps_left || (heap->deadline_ns && clock_now_ns() >= heap->deadline_ns);
    heap->steps_left -= !heap->timed_out;
    return !heap->timed_out;
}

void heap_claim_range(struct heap *heap, uint64_t start, uint64_t end) {
    heap->current->bytes += memory_count_resident(heap->memory, start, end);
    ranges_add(&heap->claimed, start, end);
}

void heap_mark_range(struct heap *heap, uint64_t start, uint64_t end, enum block_kind kind) {
    if (!heap->blocks)
        return;
    /* BLOCK_CACHED ignores max_blocks, since an unmarked cached block would appear lost. */
    if (heap->blocks->words.count < heap->max_blocks || kind == BLOCK_CACHED)
        block_list_add(heap->blocks, (struct block){start, end - start, kind});
    else
        heap->truncated = true;
}

void heap_add_block(struct heap *heap, uint64_t address, uint64_t size, enum block_kind kind) {
    heap->current->used_bytes += memory_count_resident(heap->memory, address, address + size);
    allocation_totals_add(&heap->current->allocated, (struct allocation_totals){size, 1});
    block_type_add_block(&heap->sizes[get_size_class(size)], size);
    heap_mark_range(heap, address, address + size, kind);
}

void heap_add_free(struct heap *heap, uint64_t start, uint64_t end) {
    heap->current->free_bytes += memory_count_resident(heap->memory, start, end);
    heap_mark_range(heap, start, end, BLOCK_FREE);
}

void heap_add_trimmable(struct heap *heap, uint64_t start, uint64_t end) {
    heap->current->trimmable_bytes +=
        memory_count_resident(heap->memory, round_up_to_pages(start), end - end % get_page_bytes());
}
