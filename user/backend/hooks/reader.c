/* Applies the hooks' records, resolving stack numbers to frames and threads. */
#include "backend/hooks/reader_private.h"

#include <string.h>

#include "base/clock.h"
#include "symbols/location.h"

constexpr uint64_t USAGE_PERIOD_NS = 10 * NS_PER_MS;
/* Each scan of the short-lived table evicts it from the target's CPU cache. */
constexpr uint64_t AGING_PERIOD_NS = 50 * NS_PER_MS;
/* During warm-up, poll quickly: calls with a new stack hit the probe until their rules are published. */
constexpr uint64_t WARMUP_NS = 20 * NS_PER_MS;

constexpr int BUSY_RECORDS = 4096;
constexpr int FIRST_EVENT_BYTES = 32768;
constexpr int ROUNDS_TO_EMPTY_SHORT_LIVED = 2;

static struct allocation build_allocation(const struct hook_reader *reader, const struct hook_stack *stack) {
    return (struct allocation){.kind = KIND_HEAP,
                               .time_ns = reader->readers->round_ns,
                               .tid = stack->thread->tid,
                               .thread_name = stack->thread->name,
                               .locations = stack->locations,
                               .location_count = stack->location_count,
                               .stack_complete = stack->complete};
}

static void on_allocate(void *context, uint32_t number, uint64_t address, uint64_t size,
                        uint64_t sample_bytes) {
    struct hook_reader *reader = context;
    const struct hook_stack *stack = idmap_get(&reader->stacks, number);
    /* The call that defined the stack was lost, and counted as lost. The next call defines it again. */
    if (!stack)
        channel_evict_stack(reader->channel, number);
    if (!stack || stack->location_count == 0)
        return;
    struct allocation allocation = build_allocation(reader, stack);
    allocation.address = address;
    allocation.size = size;
    allocation.counted = sample_bytes == 0;
    if (allocations_set_sample_bytes(reader->image->allocations, sample_bytes))
        (void)allocations_add(reader->image->allocations, &allocation);
    reader->image->last_address = address;
    reader->image->last_tid = allocation.tid;
}

static void for_each_block(struct hook_reader *reader,
                           void (*visit)(struct hook_reader *, uint64_t address)) {
    for (unsigned shard = 0; shard < BLOCK_SHARD_COUNT; shard++) {
        auto_free struct extent *blocks = nullptr;
        size_t count = allocations_list_blocks(reader->image->allocations, shard, &blocks);
        for (size_t i = 0; i < count; i++)
            visit(reader, blocks[i].address);
    }
}

/* Releases a block whose resize began under the probes, since its completion will not be reported. */
static void track_block(struct hook_reader *reader, uint64_t address) {
    if (address & REALLOC_PENDING_BIT)
        allocations_release_block(reader->image->allocations, address);
    else
        channel_track_block(reader->channel, address);
}

void hook_reader_open(struct hook_readers *readers, struct image *image, struct channel *channel) {
    struct hook_reader *reader = image->hook_reader = mem_new(struct hook_reader);
    *reader = (struct hook_reader){.readers = readers,
                                   .image = image,
                                   .channel = channel_ref(channel),
                                   .visitor = {on_allocate, image, reader},
                                   .event_bytes = FIRST_EVENT_BYTES};
    idmap_put(&readers->all, image->id, reader);
    idmap_put(&readers->active, image->id, reader);
    for_each_block(reader, track_block);
}

/* Returns true if `stack` has allocated since the last update. */
static bool update_stack_totals(struct hook_reader *reader, struct hook_stack *stack) {
    struct allocation_totals total = channel_get_stack_total(reader->channel, stack->number);
    struct allocation_totals delta = {.bytes = total.bytes - stack->counted.bytes,
                                      .blocks = total.blocks - stack->counted.blocks};
    /* Skips implausible deltas: the hook retracts nested calls, and the target can write arbitrary values. */
    if (delta.blocks == 0 || delta.blocks >> 36 || delta.bytes >> 52 || stack->location_count == 0)
        return false;
    struct allocation allocation = build_allocation(reader, stack);
    allocations_add_totals(reader->image->allocations, &allocation, delta);
    stack->counted = total;
    return true;
}

/* Includes the malloc header and the stack's share of the hash table. */
static int64_t get_stack_memory_bytes(const struct hook_stack *stack) {
    return (int64_t)(sizeof(*stack) + (stack->location_count + 2) * sizeof(uint64_t) +
                     3 * sizeof(struct idmap_slot));
}

static void drop_thread(struct hook_reader *reader, struct hook_thread *thread) {
    for (struct hook_stack *stack = thread->stacks, *next; stack; stack = next) {
        next = stack->next;
        if (idmap_get(&reader->stacks, stack->number) == stack) {
            (void)update_stack_totals(reader, stack);
            (void)idmap_remove(&reader->stacks, stack->number);
            channel_evict_stack(reader->channel, stack->number);
        }
        tracker_charge_memory(reader->image->tracker, -get_stack_memory_bytes(stack));
        free(stack);
    }
    if (thread->rounds_since_exit) {
        allocations_set_thread_name(reader->image->allocations, thread->tid, thread->name);
        allocations_end_thread(reader->image->allocations, thread->tid);
    }
    free(thread);
}

static size_t end_round(struct hook_reader *reader, enum round_scope scope) {
    bool ages = scope == ROUND_SHORT_LIVED;
    size_t count = channel_end_round(reader->channel, scope, &reader->visitor), kept = 0;
    for (size_t i = 0; ages && i < reader->ended.count; i++) {
        struct hook_thread *thread = reader->ended.items[i];
        if (thread->rounds_since_exit++ < ROUNDS_TO_EMPTY_SHORT_LIVED)
            reader->ended.items[kept++] = thread;
        else
            drop_thread(reader, thread);
    }
    if (ages)
        reader->ended.count = kept;
    return count;
}

/* Divides half of the ring buffer among the active hooks. A reservation is up to 1.5 times its event. */
static void assign_ring_budget(struct hook_reader *reader, size_t calling_hooks) {

    channel_set_call_budget(reader->channel,
                            reader->readers->ring_bytes / 3 / MAX_OF(calling_hooks, 1) / reader->event_bytes +
                                1);
    reader->has_called = false;
}

static void release_if_lost(struct hook_reader *reader, uint64_t address) {
    if (channel_is_lost(reader->lost, address))
        allocations_release_block(reader->image->allocations, address);
}

/* These blocks were recorded before the bitmap was taken, so they are already in the tracker. */
static void release_lost_blocks(struct hook_reader *reader) {
    if (reader->lost)
        for_each_block(reader, release_if_lost);
    free(take_ptr(reader->lost));
}

/* Any event of any process starts a round, so idle hooks are polled only in periodic rounds. */
static const struct idmap *get_round_readers(const struct hook_readers *readers) {
    return readers->round_scope == ROUND_LOG ? &readers->active : &readers->all;
}

void hook_readers_begin_round(struct hook_readers *readers, bool is_full_round) {
    readers->round_ns = clock_now_ns();
    readers->round_scope = ROUND_LOG;
    if (is_full_round || readers->round_ns - readers->counted_ns >= USAGE_PERIOD_NS) {
        readers->counted_ns = readers->round_ns;
        readers->round_scope = ROUND_USAGE;
    }
    if (is_full_round || readers->round_ns - readers->aged_ns >= AGING_PERIOD_NS) {
        readers->aged_ns = readers->round_ns;
        readers->round_scope = ROUND_SHORT_LIVED;
    }
    struct hook_reader *reader;
    idmap_foreach (get_round_readers(readers), reader) {
        if (is_full_round)
            reader->lost = channel_take_lost(reader->channel);
        channel_begin_round(reader->channel);
    }
}

int hook_readers_end_round(struct hook_readers *readers) {
    bool busy = (int64_t)(readers->round_ns - readers->published_ns) < (int64_t)WARMUP_NS;
    bool periodic = readers->round_scope != ROUND_LOG;
    struct hook_reader *reader;
    size_t calling_hooks = 0;
    idmap_foreach (&readers->active, reader)
        calling_hooks += reader->has_called;
    if (periodic)
        idmap_clear(&readers->active);
    idmap_foreach (get_round_readers(readers), reader) {
        size_t records = end_round(reader, readers->round_scope);
        busy |= records >= BUSY_RECORDS;
        if (periodic && (records || reader->has_called))
            idmap_put(&readers->active, reader->image->id, reader);
        release_lost_blocks(reader);
        assign_ring_budget(reader, calling_hooks);
    }
    uint64_t remaining_ns =
        USAGE_PERIOD_NS - MIN_OF(readers->round_ns - readers->counted_ns, USAGE_PERIOD_NS - 1);
    return busy ? 1 : (int)((remaining_ns + NS_PER_MS - 1) / NS_PER_MS);
}

/* Refreshes the name to match probes, which report a thread's name at its latest allocation. */
static void read_thread_name(const struct hook_reader *reader, struct hook_thread *thread) {
    auto_free char *path = mem_printf("/proc/%d/task/%d/comm", reader->image->pid, thread->tid);
    auto_fclose FILE *file = fopen(path, "re");
    char name[sizeof(thread->name) + 1] = "";
    size_t length = file ? fread(name, 1, sizeof(thread->name), file) : 0;
    if (length == 0)
        return;
    name[length - 1] = '\0';
    memcpy(thread->name, name, sizeof(thread->name));
    allocations_set_thread_name(reader->image->allocations, thread->tid, thread->name);
}

uint64_t hook_readers_update_totals(struct hook_readers *readers) {
    uint64_t lost = readers->lost_by_closed;
    struct hook_reader *reader;
    idmap_foreach (&readers->all, reader) {
        struct hook_thread *thread;
        idmap_foreach (&reader->threads, thread) {
            bool active = false;
            for (struct hook_stack *stack = thread->stacks; stack; stack = stack->next)
                active |=
                    idmap_get(&reader->stacks, stack->number) == stack && update_stack_totals(reader, stack);
            if (active)
                read_thread_name(reader, thread);
        }
        lost += channel_get_usage(reader->channel).lost;
    }
    return lost;
}

void hook_reader_close(struct hook_reader *reader) {
    if (!reader)
        return;
    reader->readers->round_ns = clock_now_ns();
    free(reader->lost);
    reader->lost = channel_take_lost(reader->channel);
    for (int round = 0; round < ROUNDS_TO_EMPTY_SHORT_LIVED; round++) {
        channel_begin_round(reader->channel);
        (void)end_round(reader, ROUND_SHORT_LIVED);
    }
    release_lost_blocks(reader);
    struct hook_thread *thread;
    idmap_foreach (&reader->threads, thread)
        drop_thread(reader, thread);
    reader->readers->lost_by_closed += channel_get_usage(reader->channel).lost;
    (void)idmap_remove(&reader->readers->all, reader->image->id);
    (void)idmap_remove(&reader->readers->active, reader->image->id);
    reader->image->hook_reader = nullptr;
    channel_unref(reader->channel);
    idmap_clear(&reader->threads);
    idmap_clear(&reader->stacks);
    idmap_clear(&reader->published_pages);
    free(reader->ended.items);
    free(reader);
}

static struct hook_call begin_call(struct hook_reader *reader, const struct stack_event *event) {
    reader->readers->round_ns = MAX_OF(reader->readers->round_ns, event->header.time_ns);
    if (!reader->has_called)
        idmap_put(&reader->readers->active, reader->image->id, reader);
    reader->has_called = true;
    reader->event_bytes =
        MAX_OF(reader->event_bytes - reader->event_bytes / 64, sizeof(*event) + event->stack_size);
    struct hook_call call = channel_read_call(reader->channel, event, &reader->visitor);
    (void)allocations_set_sample_bytes(reader->image->allocations, call.sample_bytes);
    return call;
}

static void end_call(struct hook_reader *reader, const struct stack_event *event, struct hook_call call,
                     const struct event_stack *stack) {
    struct hook_thread *thread = idmap_get(&reader->threads, (uint64_t)event->header.tid);
    if (!thread) {
        thread = mem_new(struct hook_thread);
        *thread = (struct hook_thread){.tid = event->header.tid, .number = -1};
        idmap_put(&reader->threads, (uint64_t)thread->tid, thread);
    }
    memcpy(thread->name, event->comm, sizeof(thread->name) - 1);
    if (!call.defines_stack) {
        hook_reader_publish_stack(reader, thread, event, call.thread_pointer, stack);
        return;
    }
    size_t kept = tracker_get_frame_limit(reader->image->tracker, 1 + stack->count);
    /* The stack's calls then keep hitting the probe, and the tracker counts them as rejected. */
    if (kept == 0) {
        (void)idmap_remove(&reader->stacks, call.stack);
        channel_evict_stack(reader->channel, call.stack);
        return;
    }
    size_t count = stack->is_nested ? 0 : kept;
    struct hook_stack *known = mem_alloc(1, sizeof(*known) + count * sizeof(uint64_t));
    *known = (struct hook_stack){.next = thread->stacks,
                                 .thread = thread,
                                 .number = call.stack,
                                 .location_count = count,
                                 .complete = stack->complete && kept > stack->count};
    memcpy(known->locations, stack->locations, count * sizeof(uint64_t));
    tracker_charge_memory(reader->image->tracker, get_stack_memory_bytes(known));
    thread->stacks = known;
    idmap_put(&reader->stacks, call.stack, known);
}

/* The hook identifies a function by its `entry` address. The result's module is 0 if it is unknown. */
static struct allocator_function_id find_hooked_function(struct plan_cache *plans, const struct image *image,
                                                         uint64_t entry) {
    uint64_t location = space_get_location(image->space, entry);
    const struct plan *plan = plan_cache_peek(plans, location_get_module(location));
    for (size_t i = 0; plan && i < plan->functions.count; i++)
        if (plan->functions.items[i].entry == location_get_offset(location))
            return (struct allocator_function_id){.may_throw = plan->functions.items[i].may_throw,
                                                  .index = (uint32_t)i,
                                                  .module = location_get_module(location)};
    return (struct allocator_function_id){0};
}

void hook_reader_decode_call(struct hook_reader *reader, const struct stack_event *event,
                             allocation_recorder *record, void *context) {
    struct hook_call call = begin_call(reader, event);
    struct allocator_function_id function =
        find_hooked_function(reader->readers->plans, reader->image, event->origin);
    struct event_stack stack;
    stack.is_nested = !record(context, reader->image, event, function, &stack);
    end_call(reader, event, call, &stack);
}

void image_end_thread(struct image *image, pid_t tid, const char *name) {
    struct hook_reader *reader = image->hook_reader;
    struct hook_thread *thread = reader ? idmap_remove(&reader->threads, (uint64_t)tid) : nullptr;
    if (!thread) {
        allocations_end_thread(image->allocations, tid);
        return;
    }
    if (thread->number >= 0)
        channel_evict_thread(reader->channel, thread->number);
    memcpy(thread->name, name, sizeof(thread->name) - 1);
    thread->rounds_since_exit = 1;
    array_push(&reader->ended, thread);
}
