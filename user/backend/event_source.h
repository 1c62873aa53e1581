/*
 * The allocations, frees, mappings and lifecycle events of the traced processes, whichever back end produces
 * them. Events go to a visitor in order. Frees, and allocations with a known stack, may instead be applied
 * directly to their image's tracker.
 */
#pragma once

#include "backend/image.h"
#include "backend/plan_cache.h"

struct event_source;
/* Carries one process's allocator calls separately from the other events. */
struct channel;

struct event_source_options {
    struct plan_cache *plans;
    struct settings settings; /* host-specific fields are filled in; ring_bytes is a power of two */
    uint32_t max_blocks;
};

/* Fails, with a suggested fix, if tracing is impossible. A process is ignored until it is added. */
[[nodiscard]] int event_source_new(const struct event_source_options *options, struct event_source **source,
                                   struct error *error);
void event_source_free(struct event_source *source);
/* Page fault events are off until a process needs them. Not thread-safe. */
[[nodiscard]] int event_source_enable_faults(struct event_source *source, struct error *error);

/* Processes and counters: thread-safe. The process table stays correct when events are lost. */

/* Returns -EEXIST if `pid` is already traced. */
[[nodiscard]] int event_source_add_process(struct event_source *source, pid_t pid,
                                           const struct traced_entry *traced);
void event_source_remove_process(struct event_source *source, pid_t pid);
[[nodiscard]] int event_source_read_process(const struct event_source *source, pid_t pid,
                                            struct traced_entry *traced);
/* Iterates: pass 0 first. Returns 0 at the end. */
pid_t event_source_get_next_process(const struct event_source *source, pid_t after);
void event_source_change_flags(struct event_source *source, pid_t pid, unsigned clear, unsigned set);
/* Whether the source sent `signal` to stop thread `tid`. Returns true once per signal. */
bool event_source_consume_hold(struct event_source *source, pid_t tid, int signal);
/* See mapping_calls.h. A `key` of 0 clears the slot. */
void event_source_set_short_stack_call(struct event_source *source, size_t slot, uint64_t key);
/* For runtime_new(). */
runtime_layout_publisher event_source_publish_layout;
/* Stops events from all processes. */
void event_source_stop(struct event_source *source);

struct loss_counts event_source_get_losses(const struct event_source *source);
/*
 * While a tracepoint's program is preempted, which Linux 7.0 allows, the kernel skips it for every other task
 * on that CPU. These count such skips in any process, traced or not.
 */
uint64_t event_source_count_skipped_syscalls(const struct event_source *source);
uint64_t event_source_count_skipped_lifecycle(const struct event_source *source);
/* Returns the number of blocks above which allocations count as loss_counts.table_full. */
uint32_t event_source_get_block_capacity(const struct event_source *source);

/* Makes event_source_poll() return. */
void event_source_interrupt(struct event_source *source);
/* Whether enough state of closed images has accumulated for a sweep. */
bool event_source_needs_sweep(const struct event_source *source);
/* Releases the state of `image_ids`, from event_source_take_garbage(). Linear in the number of blocks. */
void event_source_sweep(struct event_source *source, struct idmap image_ids);

/* Reading: for the reader thread, or a caller that has paused it. */

typedef void event_visitor(void *context, const struct event_header *event);

/* Delivers a batch of events, and then waits unless more are queued. */
void event_source_poll(struct event_source *source, event_visitor *visit, void *context);
/* Delivers every event sent so far. The newest blocks may be deferred, unless `needs_blocks` is true. */
void event_source_drain(struct event_source *source, bool needs_blocks, event_visitor *visit, void *context);
/* Updates the images' allocation totals, and returns the number of records that their channels dropped. */
uint64_t event_source_update_totals(struct event_source *source);

struct allocator_function_id {
    uint32_t module, index; /* index into the functions of the module's plan */
    bool may_throw;
};

/* Returns false if the allocation is nested, or if `function.module` has no such function. */
typedef bool allocation_recorder(void *context, struct image *image, const struct stack_event *event,
                                 struct allocator_function_id function, struct event_stack *stack);
/* Decodes EVENT_ALLOCATE and passes it to `record`, which must unwind it into `stack`. Skips obsolete events.
 */
void event_source_decode_allocation(struct event_source *source, struct image *image,
                                    const struct stack_event *event, allocation_recorder *record,
                                    void *context);
/* Call for each EVENT_RELEASE. */
void event_source_count_release(struct event_source *source, struct image *image);
/* Releases the blocks in `shard` whose EVENT_RELEASE was lost, so that they are not reported as leaks. */
void event_source_recover_blocks(const struct event_source *source, struct image *image, unsigned shard);

/* Switches the image and its live blocks to `channel`. The process must be paused. */
void event_source_open_channel(struct event_source *source, struct image *image, struct channel *channel);
/* Applies the image's remaining records, and stops tracking its blocks. Idempotent. */
void event_source_close_heap(struct event_source *source, struct image *image);
/* Returns the set of the images that were closed since the last call. */
struct idmap event_source_take_garbage(struct event_source *source);
