/*
 * The tracer's side of the memory shared with a hook; docs/inline-hooks.md describes the layout. The target
 * can write arbitrary data there, which can corrupt only its own statistics.
 *
 * The back end's thread may set the sampling interval and read the usage at any time. All other functions are
 * for the ring reader thread.
 */
#pragma once

#include <sys/types.h>

#include "arch/frames.h"
#include "backend/image.h"

struct channel;
struct hook_layout;

/*
 * Maps the channel file `fd`, which must be sealed against shrinking, and discards its contents. Duplicates
 * `memory`, the target's /proc/PID/mem descriptor.
 */
[[nodiscard]] int channel_new(int fd, int memory, const struct hook_layout *layout, struct channel **channel);
NEVER_NULL struct channel *channel_ref(struct channel *channel);
void channel_unref(struct channel *channel);
/*
 * Call after removing the hook, and before unmapping its state. Ends all writes to the target's private
 * memory. Dropping the last reference then releases the channel's pages.
 */
void channel_retire(struct channel *channel);

/* 0 records every call. After 254 distinct intervals, further new values are ignored. */
void channel_set_sample_interval(struct channel *channel, uint64_t sample_bytes);

/* Running totals, as of the last round. */
struct channel_usage {
    double calls, bytes;      /* allocations, sampled or not; an estimate under sampling */
    uint64_t exact, sampled;  /* allocations recorded without the probe */
    uint64_t frames, records; /* frames walked, and log records written */
    uint64_t fixed_records;   /* the part of `records` that no sample interval would avoid */
    uint64_t changes;         /* stack changes between consecutive recorded calls */
    uint64_t unmatched_frees, lost;
};

struct channel_usage channel_get_usage(struct channel *channel);

struct channel_visitor {
    void (*allocate)(void *context, uint32_t stack, uint64_t address, uint64_t size, uint64_t sample_bytes);
    struct image *image; /* receives the frees and moves */
    void *context;
};

/* Each scope includes the preceding ones. */
enum round_scope {
    ROUND_LOG,
    ROUND_USAGE,
    ROUND_SHORT_LIVED, /* promotes the blocks that the previous such round marked as aged */
};

/*
 * A round delivers the hook's records to `visitor`. Some blocks arrive through the ring buffer instead, and
 * events for one address must stay ordered, so the caller must drain the ring buffer between these two calls.
 * channel_end_round() returns the number of records read.
 */
void channel_begin_round(struct channel *channel);
size_t channel_end_round(struct channel *channel, enum round_scope scope,
                         const struct channel_visitor *visitor);

/* After a round, lets a blocking hook send `count` more calls through its probe. */
void channel_set_call_budget(struct channel *channel, uint64_t count);

/* An allocation reported through the hook's probe. */
struct hook_call {
    bool defines_stack; /* later records with this stack number have the same frames and thread */
    uint32_t stack;
    uint64_t sample_bytes, thread_pointer;
};

/* Delivers the log records that precede `event` first. */
struct hook_call channel_read_call(struct channel *channel, const struct stack_event *event,
                                   const struct channel_visitor *visitor);
/* Makes the hook report the free of a block whose allocation it did not record. */
void channel_track_block(struct channel *channel, uint64_t address);

/* Returns the totals of `stack` in exact mode, excluding the call that defined it. */
struct allocation_totals channel_get_stack_total(const struct channel *channel, uint32_t stack);
/* Makes the stack number available for reuse. */
void channel_evict_stack(struct channel *channel, uint32_t stack);

/* Returns a bitmap of the frees dropped since the last call, or nullptr. The caller frees it. */
uint64_t *channel_take_lost(struct channel *channel);
bool channel_is_lost(const uint64_t *lost, uint64_t address);

struct code_traits {
    bool is_allocator;   /* calls from this code are internal to an allocator */
    bool is_interpreter; /* the code is an interpreter loop */
};

/* Returns 1 if added, 0 if already present, and -1 if `rule` is unsupported or the table is full. */
[[nodiscard]] int channel_publish_rule(struct channel *channel, uint64_t return_address,
                                       const struct rule *rule, struct code_traits traits);
/* Call when code is unmapped. Stacks get new numbers afterwards. */
void channel_clear_rules(struct channel *channel);

struct channel_thread {
    uint64_t pointer;
    int32_t id_offset; /* offset from the thread pointer of `id`, which detects pointer reuse */
    uint32_t id;
    uint64_t stack_low, stack_top; /* this range must stay readable */
};

/* Returns the thread's number, or -1 if the table is full. */
[[nodiscard]] int channel_publish_thread(struct channel *channel, const struct channel_thread *thread);
void channel_extend_stack(struct channel *channel, int number, uint64_t stack_low);
/* The chain must be the same for every thread. */
void channel_publish_chain(struct channel *channel, int number, const struct frame_chain *chain,
                           struct chain_state state);
void channel_evict_thread(struct channel *channel, int number);
