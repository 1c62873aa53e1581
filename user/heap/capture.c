#include "heap/capture.h"

#include <errno.h>

#include "allocator/allocator.h"
#include "base/clock.h"
#include "base/thread.h"
#include "heap/breakdown.h"
#include "heap/pointer_confidence.h"
#include "heap/reach.h"
#include "runtime/registry.h"

/* Peak memory per item. BYTES_PER_BLOCK allows for two pointers and for a shared block. */
constexpr int BYTES_PER_BLOCK = 56;
constexpr int BYTES_PER_NODE = 24;
constexpr int BYTES_PER_EDGE = 8;

void capture_clear(struct capture *capture) {
    if (capture->builder)
        graph_end(capture->builder);
    holders_free(capture->holders);
    free(capture->levels);
    graph_clear(&capture->graph);
    root_map_free(capture->roots);
    arena_free(capture->names);
    pointers_free(capture->pointers);
    types_free(capture->types);
    images_free(capture->images);
    heap_clear(&capture->heap);
    free(capture->exited_stacks.items);
    free(capture->kernel_roots.items);
    thread_list_clear(&capture->threads);
    memory_close(capture->memory);
    *capture = (struct capture){0};
}

/* The C library caches the stacks of exited threads. Their descriptors stay roots, for pthread_join(). */
static void find_exited_stacks(struct capture *capture) {
    range_list used = {0};
    for (size_t i = 0; i < capture->threads.count; i++) {
        const struct scan_thread *thread = &capture->threads.items[i];
        ranges_add(&used, thread->thread_pointer, thread->thread_pointer + 1);
        ranges_add(&used, thread->frame[REGISTER_SP], thread->frame[REGISTER_SP] + 1);
    }
    ranges_sort(&used);
    for (struct thread_stack stack = {0};
         used.count && (stack = heap_find_next_stack(&capture->heap, stack.range.end)).range.end;) {
        bool guarded = memory_find_written(capture->memory, stack.range.start).start > stack.range.start;
        if (stack.descriptor && guarded &&
            ranges_find_next(&used, stack.range.start).start >= stack.range.end)
            ranges_add(&capture->exited_stacks, stack.range.start, stack.descriptor);
    }
    free(used.items);
}

/* Inside an allocator, a block being returned or moved may be referenced only by its header. */
static void add_in_flight_chunks(struct scan_thread *thread, unsigned header_bytes) {
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        array_push(&thread->other_registers, thread->frame[i] + header_bytes);
    for (size_t i = 0; i < ALLOCATOR_STACK_WORDS; i++)
        array_push(&thread->other_registers, thread_get_stack_word(thread, i) + header_bytes);
}

static void *run_heap_walk(void *context) {
    struct capture *capture = context;
    uint64_t now_ns = clock_now_ns();
    capture->heap = (struct heap){.memory = capture->memory,
                                  .threads = &capture->threads,
                                  .blocks = &capture->graph.blocks,
                                  .max_blocks = capture->graph.blocks.words.count +
                                                MIN_OF(capture->max_memory / BYTES_PER_BLOCK, MAX_NODES / 2)};
    /* Limit the heap walk to 3/4 of the remaining time, even if some blocks are then missing. */
    if (capture->deadline_ns)
        capture->heap.deadline_ns = now_ns + (MAX_OF(capture->deadline_ns, now_ns) - now_ns) / 4 * 3;
    heap_walk(&capture->heap);
    find_exited_stacks(capture);
    allocator_foreach (allocator)
        for (size_t i = 0; allocator->header_bytes && i < capture->threads.count; i++)
            if (capture->threads.items[i].in_allocator && heap_is_recognised(&capture->heap, allocator))
                add_in_flight_chunks(&capture->threads.items[i], allocator->header_bytes);
    kernel_roots_read(memory_get_maps(capture->memory), &capture->kernel_roots);
    capture->images = images_new(capture->memory, &capture->images_options);
    capture->types =
        types_new(capture->images, capture->heap.runtime ? capture->heap.runtime->heap_ops : nullptr);
    capture->walked = true;
    return nullptr;
}

static void join_walk_thread(struct capture *capture) {
    if (capture->walking)
        (void)pthread_join(capture->walker, nullptr);
    capture->walking = false;
}

bool capture_has_heap(const struct capture *capture) {
    const struct heap *heap = &capture->heap;
    return (heap_is_recognised(heap, nullptr) || heap->runtime_totals.recognised) && !heap->truncated;
}

static void add_dead_stack(struct capture *capture, uint64_t start, uint64_t end) {
    start = start ? memory_find_written(capture->memory, start).start : end;
    if (start < end)
        block_list_add(&capture->graph.blocks, (struct block){start, end - start, BLOCK_DEAD_STACK});
}

static void add_registers(struct capture *capture, const struct scan_thread *thread) {
    struct heap_root root = {.kind = LINK_REGISTER, .tid = thread->tid};
    /* In a thread that has called exit(), only callee-saved registers are live. */
    uint64_t live_registers = thread->exiting ? CALLEE_SAVED_REGISTERS | 1ULL << REGISTER_SP : ALL_REGISTERS;
    for (size_t i = 0; i < REGISTER_COUNT; i++)
        if (live_registers >> i & 1)
            graph_add_value(capture->builder, root, thread->frame[i], EDGE_PLAIN);
    for (size_t i = 0; i < thread->other_registers.count && !thread->exiting; i++)
        graph_add_value(capture->builder, root, thread->other_registers.items[i], EDGE_WEAK);
    graph_add_value(capture->builder, root, thread->thread_pointer, EDGE_PLAIN);
}

static void begin_graph(struct capture *capture) {
    const struct maps *maps = memory_get_maps(capture->memory);
    for (size_t i = 0; i < capture->threads.count; i++) {
        struct scan_thread *thread = &capture->threads.items[i];
        images_unwind(capture->images, thread);
        add_dead_stack(capture, thread->stack.start,
                       thread->frame[REGISTER_SP] - (thread->exiting ? 0 : RED_ZONE_BYTES));
        struct range startup = thread->startup_frames;
        if (startup.start < startup.end)
            block_list_add(&capture->graph.blocks,
                           (struct block){startup.start, startup.end - startup.start, BLOCK_FREE});
    }
    for (size_t i = 0; i < capture->exited_stacks.count; i++)
        add_dead_stack(capture, capture->exited_stacks.items[i].start, capture->exited_stacks.items[i].end);
    capture->roots = root_map_new(maps, capture->images, &capture->threads);

    uint64_t used_bytes =
        MIN_OF(capture->graph.blocks.words.count * BYTES_PER_NODE, capture->max_memory / 4 * 3);
    capture->builder =
        graph_begin(&capture->graph,
                    &(struct graph_options){
                        .maps = maps,
                        .roots = capture->roots,
                        .types = capture->types,
                        .find_root = root_map_find,
                        .find_class = types_classify_block,
                        .types_in_blocks = capture->heap.runtime != nullptr,
                        .max_edges = MIN_OF((capture->max_memory - used_bytes) / BYTES_PER_EDGE, INT32_MAX)});
    for (size_t i = 0; i < capture->threads.count; i++)
        add_registers(capture, &capture->threads.items[i]);
    for (size_t i = 0; i < capture->kernel_roots.count; i++) {
        const struct kernel_root *root = &capture->kernel_roots.items[i];
        graph_add_value(capture->builder, (struct heap_root){.kind = LINK_MAPPING, .name = root->name},
                        root->value, EDGE_PLAIN);
    }
}

static void resolve_pointers(struct capture *capture) {
    join_walk_thread(capture);
    if (!capture->builder)
        begin_graph(capture);
    graph_add_pointers(capture->builder, capture->pointers);
}

static int read_chunk(void *context, uint64_t address, const uint8_t *bytes, size_t size) {
    struct capture *capture = context;
    if (capture->deadline_ns && clock_now_ns() >= capture->deadline_ns)
        return -ETIMEDOUT;
    /* Defer resolving the pointers until after the pause, unless they exceed the memory budget. */
    bool over_budget =
        pointers_get_size(capture->pointers) > capture->max_memory / (capture->builder ? 64 : 3);
    if (over_budget)
        join_walk_thread(capture);
    if (capture->needs_heap && capture->walked && !capture_has_heap(capture))
        return -ECANCELED;

    if (over_budget)
        resolve_pointers(capture);
    pointers_read(capture->pointers, address, bytes, size);
    capture->bytes_read += size;
    if (capture->on_progress)
        capture->on_progress(capture->context, capture->bytes_read,
                             memory_get_info(capture->memory)->readable_bytes);
    return 0;
}

int capture_read(struct capture *capture, struct error *error) {
    capture->pointers = pointers_new(memory_get_maps(capture->memory));
    /* Walk in parallel: the paused process leaves a CPU idle, and both tasks take about as long. */
    capture->walking = thread_start(&capture->walker, "unfreed-walk", run_heap_walk, capture) == 0;
    if (!capture->walking)
        (void)run_heap_walk(capture);
    int status = memory_visit(capture->memory, read_chunk, capture, error);
    join_walk_thread(capture);
    return status == -ECANCELED ? 0 : status;
}

void capture_compute_reachability(struct capture *capture, bool detect_lost) {
    resolve_pointers(capture);
    graph_end(take_ptr(capture->builder));
    const struct runtime_type *runtime = capture->heap.runtime;
    if (runtime)
        runtime->heap_ops->weaken_edges(&capture->graph, capture->types);
    mark_uncertain_edges(&capture->graph, capture->types);
    if (runtime) {
        capture->names = arena_new();
        runtime->heap_ops->add_roots(&capture->graph, capture->types, capture->images, capture->names);
    }
    capture->levels = reach_compute_levels(&capture->graph, detect_lost);
}

void capture_find_holders(struct capture *capture, const uint32_t *sites) {
    block_list_drop_index(&capture->graph.blocks);
    reach_prune_edges(&capture->graph, capture->levels);
    free(take_ptr(capture->levels));
    capture->holders = holders_new(&capture->graph, sites, capture->types, capture->images);
}
