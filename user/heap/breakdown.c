#include "heap/breakdown.h"

#include <errno.h>
#include <string.h>

#include "allocator/allocator.h"
#include "heap/heap.h"
#include "heap/summary.h"
#include "heap/types.h"
#include "runtime/registry.h"

/* Each walker examines only the memory that earlier walkers have not claimed. */
void heap_walk(struct heap *heap) {
    struct allocator_totals *totals = heap->totals;
    allocator_foreach (allocator) {
        if (!allocator->walk_heap || totals == heap->totals + MAX_HEAP_WALKERS)
            continue;
        totals->allocator = allocator;
        heap_run_walker(heap, totals++, allocator->walk_heap);
    }
    heap->runtime = runtime_find_by_maps(memory_get_maps(heap->memory), true);
    if (heap->runtime)
        heap_run_walker(heap, &heap->runtime_totals, heap->runtime->heap_ops->walk_heap);
}

/* A C library's allocator is unused if another was recognised. */
const char *heap_find_unknown_allocator(const struct heap *heap) {
    const struct maps *maps = memory_get_maps(heap->memory);
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct allocator *allocator = allocator_find_by_library(maps->list.items[i].path);
        if (allocator && !heap_is_recognised(heap, allocator->c_library ? nullptr : allocator))
            return allocator->name;
    }
    return nullptr;
}

static uint64_t count_descriptors(pid_t task) {
    auto_free char *path = mem_printf("/proc/%d/fd", task);
    auto_closedir DIR *directory = task ? opendir(path) : nullptr;
    uint64_t count = 0;
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    return directory ? count : NOT_MEASURED;
}

static uint64_t subtract_saturating(uint64_t value, uint64_t subtrahend) {
    return value - MIN_OF(value, subtrahend);
}

/* Returns the resident bytes attributed to allocators. */
static uint64_t add_allocators(const struct heap *heap, struct memory_breakdown *breakdown) {
    uint64_t attributed = 0;
    for (size_t i = 0, max_bytes = 0; i < MAX_HEAP_WALKERS; i++) {
        const struct allocator_totals *totals = &heap->totals[i];
        if (totals->recognised && (!breakdown->allocator || totals->bytes > max_bytes)) {
            max_bytes = totals->bytes;
            breakdown->allocator = totals->allocator->name;
            breakdown->arenas = totals->arenas;
        }
        breakdown->parts[PART_HEAP_USED] +=
            memory_get_info(heap->memory)->zeros_are_ambiguous ? totals->allocated.bytes : totals->used_bytes;
        breakdown->parts[PART_HEAP_FREE] += totals->free_bytes;
        breakdown->parts[PART_HEAP_OVERHEAD] +=
            subtract_saturating(totals->bytes, totals->used_bytes + totals->free_bytes);
        breakdown->trimmable_bytes += totals->trimmable_bytes;
        allocation_totals_add(&breakdown->allocated, totals->allocated);
        attributed += totals->bytes;
    }
    return attributed;
}

struct memory_breakdown memory_breakdown_compute(const struct heap *heap) {
    const struct memory_info *info = memory_get_info(heap->memory);
    const struct maps *maps = memory_get_maps(heap->memory);
    struct memory_breakdown breakdown = {.swap_bytes = info->swap_bytes,
                                         .descriptors = count_descriptors(maps->task)};
    uint64_t *parts = breakdown.parts;
    uint64_t attributed = add_allocators(heap, &breakdown);
    for (struct thread_stack stack = {0}; (stack = heap_find_next_stack(heap, stack.range.end)).range.end;) {
        parts[PART_STACKS] += memory_count_resident(heap->memory, stack.range.start, stack.range.end);
        breakdown.stacks++;
    }
    parts[PART_RUNTIME_HEAP] = heap->runtime_totals.bytes;
    uint64_t remainder = subtract_saturating(info->anonymous_bytes,
                                             attributed + parts[PART_STACKS] + parts[PART_RUNTIME_HEAP]);
    /* A garbage-collected heap makes up nearly all unattributed anonymous memory. */
    const struct runtime_type *runtime =
        heap_find_unknown_allocator(heap) ? nullptr : runtime_find_by_maps(maps, false);
    const struct runtime_type *largest =
        parts[PART_RUNTIME_HEAP] > (runtime ? remainder : 0) ? heap->runtime : runtime;
    breakdown.runtime = largest ? largest->title : nullptr;
    parts[runtime ? PART_RUNTIME_HEAP : PART_ANONYMOUS] += remainder;
    parts[PART_SHARED] = info->shared_bytes;
    parts[PART_FILES] = info->file_bytes;
    for (size_t i = 0; i < PART_COUNT; i++)
        breakdown.rss_bytes += parts[i];

    if (info->is_core)
        breakdown.swap_bytes = parts[PART_FILES] = NOT_MEASURED;
    if (!breakdown.allocator) {
        parts[PART_HEAP_USED] = parts[PART_HEAP_FREE] = parts[PART_HEAP_OVERHEAD] = NOT_MEASURED;
        breakdown.trimmable_bytes = breakdown.allocated.bytes = breakdown.allocated.blocks = NOT_MEASURED;
    }
    return breakdown;
}

int memory_breakdown_measure(pid_t pid, uint64_t deadline_ns, struct memory_breakdown *breakdown,
                             struct error *error) {
    scoped(memory_close) struct memory *memory = nullptr;
    int status = memory_open_process(pid, &memory);
    if (status < 0)
        return error_set(error, status, "cannot read the memory of process %d: %s", pid, strerror(-status));
    struct heap heap = {.memory = memory, .deadline_ns = deadline_ns};
    heap_walk(&heap);
    if (!heap.timed_out) {
        *breakdown = memory_breakdown_compute(&heap);
        summary_write(breakdown, pid, heap_find_unknown_allocator(&heap), nullptr);
    }
    heap_clear(&heap);
    return heap.timed_out ? error_set(error, -ETIMEDOUT, "timeout while reading the heap of process %d", pid)
                          : 0;
}
