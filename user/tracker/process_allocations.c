/* Applies allocation events to the state of one program image. */
#include <string.h>

#include "base/hash.h"
#include "tracker/tracker_private.h"

constexpr int TRUNCATED_FRAME_COUNT = 6;

uint32_t allocations_get_instance(const struct process_allocations *allocs) {
    return allocs->instance;
}

bool allocations_set_sample_bytes(struct process_allocations *allocs, uint64_t sample_bytes) {
    if (allocs->sample_size_count && allocs->sample_sizes[allocs->sample_index] == sample_bytes)
        return true;
    unsigned index = 0;
    while (index < allocs->sample_size_count && allocs->sample_sizes[index] != sample_bytes)
        index++;
    if (index == MAX_SAMPLE_SIZES)
        return false;
    allocs->sample_sizes[index] = sample_bytes;
    allocs->sample_index = index;
    allocs->sample_size_count = MAX_OF(allocs->sample_size_count, index + 1);
    return true;
}

static bool matches_origin(const struct origin *origin, const struct allocation *allocation) {
    return origin->kind == allocation->kind && origin->complete == allocation->stack_complete &&
           origin->location_count == allocation->location_count &&
           (!origin->location_count ||
            memcmp(origin->locations, allocation->locations, origin->location_count * sizeof(uint64_t)) == 0);
}

static bool has_reached_limit(const struct tracker *tracker, unsigned quarters) {
    return tracker->options.max_memory &&
           tracker->mem_usage.bytes >= tracker->options.max_memory / 4 * quarters;
}

/* Keeps one extra frame so that each allocation is still counted as truncated. */
size_t tracker_get_frame_limit(const struct tracker *tracker, size_t location_count) {
    if (has_reached_limit(tracker, 4))
        return 0;
    return has_reached_limit(tracker, 3) ? MIN_OF(location_count, TRUNCATED_FRAME_COUNT + 1) : location_count;
}

static struct origin *intern_origin(struct process_allocations *allocs, const struct allocation *allocation) {
    size_t stack_size = allocation->location_count * sizeof(uint64_t);
    uint64_t hash = hash_bytes(allocation->locations, stack_size, 0);
    struct origin *first = idmap_get(&allocs->origins_by_hash, hash);
    for (struct origin *origin = first; origin; origin = origin->next_in_bucket)
        if (matches_origin(origin, allocation))
            return origin;

    /* Merges stacks that differ only in outer frames, which saves memory for tracking blocks. */
    struct tracker *tracker = allocs->tracker;
    if (allocation->location_count > TRUNCATED_FRAME_COUNT && has_reached_limit(tracker, 3)) {
        struct allocation truncated = *allocation;
        truncated.location_count = TRUNCATED_FRAME_COUNT;
        truncated.stack_complete = false;
        allocs->truncated_stack_count++;
        return intern_origin(allocs, &truncated);
    }

    struct memory_usage *mem_usage = &tracker->mem_usage;
    struct origin *origin = counted_alloc(mem_usage, 1, sizeof(*origin) + stack_size);
    origin->next_in_bucket = first;
    origin->resident_bytes = UINT64_MAX;
    origin->number = (uint32_t)allocs->origins.count + 1;
    origin->kind = allocation->kind;
    origin->complete = allocation->stack_complete;
    origin->location_count = allocation->location_count;
    if (stack_size)
        memcpy(origin->locations, allocation->locations, stack_size);
    counted_idmap_put(mem_usage, &allocs->origins_by_hash, hash, origin);
    mem_usage->bytes -= counted_get_size(allocs->origins.items);
    array_push(&allocs->origins, origin);
    uint64_t reserve = tracker->options.report_bytes_per_site +
                       tracker->options.report_bytes_per_frame * allocation->location_count;
    allocs->reserved_bytes += reserve;
    mem_usage->bytes += counted_get_size(allocs->origins.items) + reserve;
    return origin;
}

static struct estimate estimate_tracked_block(const struct process_allocations *allocs,
                                              const struct block *block) {
    return estimate_block(block->size, allocs->sample_sizes[block->sample_index]);
}

static struct estimate estimate_unsampled(uint64_t size) {
    return estimate_block(MIN_OF(size, BLOCK_SIZE_MAX), 0);
}

static void add_live_usage(struct process_allocations *allocs, uint32_t handle, uint64_t alloc_tick,
                           struct estimate estimate) {
    struct thread_usage *usage = allocs->handles[handle].usage;
    allocs->handles[handle].ref_count++;
    ages_add(&usage->ages, &allocs->tracker->mem_usage,
             tracker_get_age_clock(allocs->tracker, allocs->latest_tick), alloc_tick, estimate.weight);
    usage->origin->variance += estimate.variance;
    usage->thread->live_bytes += estimate.weight.bytes;
    if (usage->origin->kind == KIND_HEAP)
        weight_add(&usage->thread->heap, estimate.weight);
}

static void subtract_live_usage(struct process_allocations *allocs, uint32_t handle, uint64_t alloc_tick,
                                struct estimate estimate) {
    struct thread_usage *usage = allocs->handles[handle].usage;
    ages_remove(&usage->ages, alloc_tick, estimate.weight);
    usage->origin->variance -= estimate.variance;
    usage->thread->live_bytes -= estimate.weight.bytes;
    if (usage->origin->kind == KIND_HEAP)
        weight_subtract(&usage->thread->heap, estimate.weight);
    usage_handle_release(allocs, handle);
}

static void invalidate_scan(struct process_allocations *allocs) {
    if (allocs->scan == SCAN_REPORTED)
        allocs->scan = SCAN_NONE;
}

static void subtract_block(struct process_allocations *allocs, const struct block *block) {
    subtract_live_usage(allocs, block->handle, block->alloc_tick, estimate_tracked_block(allocs, block));
    invalidate_scan(allocs);
}

static void insert_block(struct process_allocations *allocs, const struct block *block) {
    struct block replaced;
    if (blocks_insert(&allocs->blocks, &allocs->tracker->mem_usage, block, &replaced))
        subtract_block(allocs, &replaced);
    invalidate_scan(allocs);
}

static void add_mapping(struct process_allocations *allocs, struct range range) {
    if (range.start >= range.end)
        return;
    add_live_usage(allocs, range.handle, tracker_get_tick(allocs->tracker, range.time_ns),
                   estimate_unsampled(range.end - range.start));
    ranges_insert(&allocs->mappings, &allocs->tracker->mem_usage, range);
}

static uint64_t get_end_address(const struct allocation *allocation) {
    return allocation->address + MIN_OF(allocation->size, UINT64_MAX - allocation->address);
}

static struct thread_usage *get_usage(struct process_allocations *allocs,
                                      const struct allocation *allocation) {
    struct thread_record *thread = thread_records_get(allocs, allocation->tid);
    thread_record_set_name(thread, allocation->thread_name);
    return thread_record_get_usage(allocs, thread, intern_origin(allocs, allocation));
}

void allocations_add_totals(struct process_allocations *allocs, const struct allocation *allocation,
                            struct allocation_totals totals) {
    if (allocs->frozen_ns == UINT64_MAX && !has_reached_limit(allocs->tracker, 4))
        weight_total_add(&get_usage(allocs, allocation)->allocated,
                         (struct weight_total){(__uint128_t)totals.bytes << WEIGHT_BYTE_BITS,
                                               (__uint128_t)totals.blocks << WEIGHT_BLOCK_BITS});
}

bool allocations_add(struct process_allocations *allocs, const struct allocation *allocation) {
    bool is_heap = allocation->kind == KIND_HEAP;
    if (is_heap && (!allocation->address || allocs->frozen_ns != UINT64_MAX))
        return true;
    if (kind_is_mapping(allocation->kind))
        allocations_unmap_range(allocs, allocation->address, get_end_address(allocation), UINT64_MAX);

    uint64_t alloc_tick = tracker_get_tick(allocs->tracker, allocation->time_ns);
    struct block block = {.address = allocation->address,
                          .size = MIN_OF(allocation->size, BLOCK_SIZE_MAX) & BLOCK_SIZE_MAX,
                          .alloc_tick = alloc_tick & BLOCK_TICK_MAX,
                          .sample_index = allocs->sample_index % MAX_SAMPLE_SIZES};
    struct estimate estimate =
        is_heap ? estimate_tracked_block(allocs, &block) : estimate_unsampled(allocation->size);
    if (has_reached_limit(allocs->tracker, 4)) {
        /* The previous block at this address was freed regardless, and must not be reported as a leak. */
        if (is_heap)
            allocations_release_block(allocs, allocation->address);
        allocation_totals_add(&allocs->rejected, weight_round(estimate.weight));
        return false;
    }

    struct thread_usage *usage = get_usage(allocs, allocation);
    if (!allocation->counted)
        weight_total_add(&usage->allocated, weight_widen(estimate.weight));

    allocs->latest_tick = MAX_OF(allocs->latest_tick, alloc_tick);
    if (is_heap) {
        add_live_usage(allocs, usage->handle, alloc_tick, estimate);
        block.handle = usage->handle;
        insert_block(allocs, &block);
    } else if (kind_is_mapping(allocation->kind)) {
        add_mapping(allocs, (struct range){allocation->address, get_end_address(allocation),
                                           allocation->time_ns, usage->handle});
    }
    return true;
}

void allocations_release_block(struct process_allocations *allocs, uint64_t address) {
    struct block block;
    if (blocks_remove(&allocs->blocks, &allocs->tracker->mem_usage, address, &block))
        subtract_block(allocs, &block);
}

void allocations_move_block(struct process_allocations *allocs, uint64_t from, uint64_t to) {
    struct block block;
    if (!to || !blocks_remove(&allocs->blocks, &allocs->tracker->mem_usage, from, &block))
        return;
    block.address = to;
    insert_block(allocs, &block);
}

void allocations_retract_block(struct process_allocations *allocs, uint64_t address) {
    struct block block;
    if (!blocks_remove(&allocs->blocks, &allocs->tracker->mem_usage, address, &block))
        return;
    struct weight weight = estimate_tracked_block(allocs, &block).weight;
    struct weight_total *allocated = &allocs->handles[block.handle].usage->allocated;
    allocated->bytes -= weight.bytes;
    allocated->blocks -= weight.blocks;
    subtract_block(allocs, &block);
}

static void split_mapping(struct process_allocations *allocs, struct range *range, uint64_t start,
                          uint64_t end) {
    struct range original = *range;
    ranges_delete(&allocs->mappings, &allocs->tracker->mem_usage, range);
    /* Adds the remainders first: the original range may hold the last reference to their handle. */
    add_mapping(allocs, (struct range){original.start, start, original.time_ns, original.handle});
    add_mapping(allocs, (struct range){end, original.end, original.time_ns, original.handle});
    subtract_live_usage(allocs, original.handle, tracker_get_tick(allocs->tracker, original.time_ns),
                        estimate_unsampled(original.end - original.start));
}

void allocations_unmap_range(struct process_allocations *allocs, uint64_t start, uint64_t end,
                             uint64_t began_ns) {
    range_list found = {0};
    ranges_collect(&allocs->mappings, start, end, &found);
    for (size_t i = 0; i < found.count; i++)
        if (found.items[i]->time_ns <= began_ns)
            split_mapping(allocs, found.items[i], start, end);
    free(found.items);
}

void allocations_freeze_heap(struct process_allocations *allocs, uint64_t now_ns) {
    allocs->frozen_ns = MIN_OF(allocs->frozen_ns, now_ns);
    blocks_clear(&allocs->blocks, &allocs->tracker->mem_usage);
}

static struct origin *get_handle_origin(const struct process_allocations *allocs, uint32_t handle) {
    return allocs->handles[handle].usage->origin;
}

enum site_kind allocations_get_mapping_kind(const struct process_allocations *allocs, uint64_t address) {
    const struct range *range = ranges_find(&allocs->mappings, address, address + 1);
    return range ? get_handle_origin(allocs, range->handle)->kind : KIND_COUNT;
}

size_t allocations_list_blocks(const struct process_allocations *allocs, unsigned shard,
                               struct extent **blocks) {
    size_t count = blocks_list(&allocs->blocks, shard, blocks);
    for (size_t i = 0; i < count; i++) {
        struct extent *extent = &(*blocks)[i];
        const struct origin *origin = get_handle_origin(allocs, extent->site);
        extent->site = origin->number;
        extent->is_estimate = origin->variance != 0;
    }
    return count;
}

size_t allocations_list_mappings(const struct process_allocations *allocs, struct extent **ranges) {
    range_list found = {0};
    ranges_collect(&allocs->mappings, 0, UINT64_MAX, &found);
    *ranges = mem_alloc(found.count, sizeof(**ranges));
    for (size_t i = 0; i < found.count; i++) {
        const struct range *range = found.items[i];
        (*ranges)[i] = (struct extent){range->start, range->end - range->start,
                                       get_handle_origin(allocs, range->handle)->number, false};
    }
    free(found.items);
    return found.count;
}

void allocations_set_resident(struct process_allocations *allocs, const struct extent *ranges, size_t count) {
    for (size_t i = 0; i < count; i++)
        allocs->origins.items[ranges[i].site - 1]->resident_bytes = 0;
    for (size_t i = 0; i < count; i++)
        allocs->origins.items[ranges[i].site - 1]->resident_bytes += ranges[i].size;
}

/* Replaces the previous scan's totals. They are one entry, whatever the block count. */
static void set_unsampled_blocks(struct process_allocations *allocs, struct allocation_totals totals) {
    auto unsampled = &allocs->unsampled;
    if (unsampled->live.blocks)
        subtract_live_usage(allocs, unsampled->handle, unsampled->tick,
                            (struct estimate){.weight = unsampled->live});
    unsampled->live = (struct weight){totals.bytes << WEIGHT_BYTE_BITS, totals.blocks << WEIGHT_BLOCK_BITS};
    if (!totals.blocks)
        return;
    struct thread_usage *usage = get_usage(
        allocs, &(struct allocation){.kind = KIND_HEAP, .tid = UNKNOWN_TID, .thread_name = "unknown"});
    usage->allocated = weight_widen(unsampled->live);
    usage->origin->unreachable = unsampled->live;
    unsampled->handle = usage->handle;
    unsampled->tick = allocs->latest_tick;
    add_live_usage(allocs, unsampled->handle, unsampled->tick, (struct estimate){.weight = unsampled->live});
}

void allocations_set_reachability(struct process_allocations *allocs, const struct reachability *found) {
    arena_free(allocs->paths_arena);
    allocs->paths_arena = found->arena;
    allocs->paths = found->paths;
    allocs->path_count = found->path_count;
    /* A frozen heap has no tracked blocks, so the scan result does not apply to its totals. */
    if (allocs->frozen_ns != UINT64_MAX)
        return;
    allocs->scan = found->at_exit ? SCAN_AT_EXIT : SCAN_PENDING;
    for (size_t i = 0; i < allocs->origins.count; i++)
        allocs->origins.items[i]->unreachable = (struct weight){0};
    uint64_t pause_tick = found->time_ns ? tracker_get_tick(allocs->tracker, found->time_ns) : UINT64_MAX;
    for (size_t i = 0; i < found->count; i++) {
        const struct block *block = blocks_find(&allocs->blocks, found->unreachable[i]);
        if (block && block->alloc_tick <= pause_tick)
            weight_add(&get_handle_origin(allocs, block->handle)->unreachable,
                       estimate_tracked_block(allocs, block).weight);
    }
    set_unsampled_blocks(allocs, found->unsampled);
}

void allocations_close(struct process_allocations *allocs, enum process_state state, uint64_t now_ns) {
    allocs->state = state;
    allocs->ended_ns = now_ns;
    allocations_freeze_heap(allocs, now_ns);
    ranges_clear(&allocs->mappings, &allocs->tracker->mem_usage);
    counted_idmap_clear(&allocs->tracker->mem_usage, &allocs->origins_by_hash);
    thread_records_end_all(allocs);

    struct weight heap = allocs->other_threads.heap;
    allocs->final_bytes = allocs->other_threads.live_bytes;
    for (size_t i = 0; i < allocs->ended.count; i++) {
        weight_add(&heap, allocs->ended.items[i]->heap);
        allocs->final_bytes += allocs->ended.items[i]->live_bytes;
    }
    allocs->final_heap = weight_round(heap);
    if (allocs->scan != SCAN_NONE)
        for (size_t i = 0; i < allocs->origins.count; i++)
            allocs->final_leak |= allocs->origins.items[i]->unreachable.blocks != 0;
}

void allocations_free(struct process_allocations *allocs) {
    struct memory_usage *mem_usage = &allocs->tracker->mem_usage;
    blocks_clear(&allocs->blocks, mem_usage);
    ranges_clear(&allocs->mappings, mem_usage);
    thread_records_clear(allocs);
    arena_free(allocs->paths_arena);
    mem_usage->bytes -= allocs->reserved_bytes;
    for (size_t i = 0; i < allocs->origins.count; i++)
        counted_free(mem_usage, allocs->origins.items[i]);
    counted_free(mem_usage, allocs->origins.items);
    counted_idmap_clear(mem_usage, &allocs->origins_by_hash);
    counted_free(mem_usage, allocs);
}
