/* The set of tracked processes, and the eviction of ended ones. */
#include "base/clock.h"
#include "tracker/tracker_private.h"

struct tracker *tracker_new(const struct tracker_options *options) {
    struct tracker *tracker = mem_new(struct tracker);
    tracker->options = *options;
    /* Picks a tick of 1 to 2 ms such that a generation is a power of two ticks, like the age buckets. */
    tracker->tick_ns = MAX_OF(options->generation_ns, 1);
    for (; tracker->tick_ns >= 2 * NS_PER_MS; tracker->tick_ns /= 2)
        tracker->generation_bits++;
    tracker->older_ticks = options->older_ns / tracker->tick_ns + (options->older_ns != 0);
    return tracker;
}

void tracker_free(struct tracker *tracker) {
    if (!tracker)
        return;
    struct process_allocations *allocs;
    idmap_foreach (&tracker->processes, allocs)
        allocations_free(allocs);
    idmap_clear(&tracker->processes);
    free(tracker->ended.items);
    free(tracker);
}

struct process_allocations *tracker_open_process(struct tracker *tracker, int32_t pid, uint64_t sample_bytes,
                                                 uint64_t now_ns) {
    struct process_allocations *allocs = counted_alloc(&tracker->mem_usage, 1, sizeof(*allocs));
    allocs->tracker = tracker;
    allocs->instance = ++tracker->instance_count;
    allocs->pid = pid;
    (void)allocations_set_sample_bytes(allocs, sample_bytes);
    allocs->opened_tick = allocs->latest_tick = tracker_get_tick(tracker, now_ns);
    allocs->frozen_ns = allocs->ended_ns = UINT64_MAX;
    allocs->other_threads.ended = true;
    counted_idmap_put(&tracker->mem_usage, &tracker->processes, allocs->instance, allocs);
    return allocs;
}

/* A confirmed leak outranks size; otherwise 1,000 healthy processes could hide it from --fail-on-leak. */
static bool has_lower_priority(const struct process_allocations *a, const struct process_allocations *b) {
    if (a->final_leak != b->final_leak)
        return b->final_leak;
    if (a->final_bytes != b->final_bytes)
        return a->final_bytes < b->final_bytes;
    return a->instance < b->instance;
}

static uint32_t evict_lowest_priority(struct tracker *tracker) {
    struct process_allocations **lowest = tracker->ended.items;
    for (size_t i = 1; i < tracker->ended.count; i++)
        if (has_lower_priority(tracker->ended.items[i], *lowest))
            lowest = &tracker->ended.items[i];

    struct process_allocations *allocs = *lowest;
    *lowest = tracker->ended.items[--tracker->ended.count];
    tracker->omitted_processes++;
    allocation_totals_add(&tracker->omitted_live, allocs->final_heap);
    tracker->omitted_has_rejections |= allocs->rejected.blocks != 0;
    uint32_t instance = allocs->instance;
    allocations_free(idmap_remove(&tracker->processes, instance));
    return instance;
}

uint32_t tracker_close_process(struct tracker *tracker, struct process_allocations *allocs,
                               enum process_state state, uint64_t now_ns) {
    allocations_close(allocs, state, now_ns);
    array_push(&tracker->ended, allocs);
    return tracker->ended.count > MAX_ENDED_RECORDS ? evict_lowest_priority(tracker) : 0;
}

uint64_t tracker_get_memory_bytes(const struct tracker *tracker) {
    return tracker->mem_usage.bytes;
}

void tracker_charge_memory(struct tracker *tracker, int64_t bytes) {
    tracker->mem_usage.bytes += (uint64_t)bytes;
}

static int compare_by_instance(const void *left, const void *right) {
    const struct process *a = left;
    const struct process *b = right;
    return (a->instance > b->instance) - (a->instance < b->instance);
}

static struct snapshot *build_snapshot(struct tracker *tracker, uint64_t now_ns, bool for_report) {
    struct snapshot *snapshot = snapshot_new(nullptr);
    snapshot->elapsed_s = ns_to_s(now_ns - MIN_OF(tracker->options.start_ns, now_ns));
    snapshot->generation = tracker_get_generation(tracker, tracker_get_tick(tracker, now_ns));
    snapshot->generation_s = ns_to_s(tracker->options.generation_ns);
    snapshot->omitted.processes = tracker->omitted_processes;
    snapshot->omitted.live = tracker->omitted_live;
    if (tracker->omitted_has_rejections)
        warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_EXITED_AT_MEMORY_LIMIT));

    snapshot->processes = arena_array(snapshot->arena, struct process, tracker->processes.count);
    struct process_allocations *allocs;
    idmap_foreach (&tracker->processes, allocs)
        snapshot->processes[snapshot->process_count++] =
            allocations_summarize(allocs, snapshot->arena, now_ns, for_report);
    qsort(snapshot->processes, snapshot->process_count, sizeof(struct process), compare_by_instance);
    return snapshot;
}

struct snapshot *tracker_take_snapshot(struct tracker *tracker, uint64_t now_ns) {
    return build_snapshot(tracker, now_ns, true);
}

struct snapshot *tracker_peek_snapshot(struct tracker *tracker, uint64_t now_ns) {
    return build_snapshot(tracker, now_ns, false);
}
