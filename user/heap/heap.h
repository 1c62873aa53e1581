/*
 * Reads allocator metadata to classify memory as allocated, free or overhead. Each walker recognizes its
 * structures by consistency checks, not by a version or a symbol, and yields plain ranges. Memory that no
 * walker recognizes is not listed.
 */
#pragma once

#include "heap/block_list.h"
#include "heap/memory.h"
#include "heap/threads.h"
#include "model/explanation.h"

constexpr int MAX_HEAP_WALKERS = 8;

/* Sizes are resident bytes. */
struct allocator_totals {
    const struct allocator *allocator; /* nullptr for a runtime, and in an unused entry */
    bool recognised;
    uint64_t bytes, used_bytes, free_bytes, trimmable_bytes;
    struct allocation_totals allocated; /* resident or not */
    uint64_t arenas;
};

/* The caller sets the first group of fields. */
struct heap {
    struct memory *memory;
    const thread_list *threads; /* nullptr unless the process is paused */
    struct block_list *blocks;  /* nullptr for totals only */
    size_t max_blocks;
    uint64_t deadline_ns; /* clock_now_ns; 0 for none */

    struct allocator_totals totals[MAX_HEAP_WALKERS], runtime_totals;
    struct block_type sizes[SIZE_CLASSES];
    range_list claimed;       /* by any allocator; sorted when a walker starts, and after the last */
    uint64_t corrupt_address; /* the first inconsistent address, or 0 */
    uint64_t skipped_bytes;
    const struct runtime_type *runtime; /* a loaded runtime that has heap_ops, or nullptr */
    bool timed_out, truncated;          /* not every block was visited; not every block was listed */

    struct allocator_totals *current;
    uint64_t steps_left;
};

void heap_run_walker(struct heap *heap, struct allocator_totals *totals, void (*walk)(struct heap *heap));
/* Whether the walk found the structures of allocator, or of any allocator if that is nullptr. */
bool heap_is_recognised(const struct heap *heap, const struct allocator *allocator);
void heap_clear(struct heap *heap);
/* Like memory_find_written(), but returns only anonymous memory that no allocator has claimed. */
struct range heap_find_unclaimed(const struct heap *heap, uint64_t address);

struct thread_stack {
    struct range range;
    uint64_t descriptor; /* the libc thread descriptor; 0 for the main thread */
};

/* Call after the walkers. Returns the next live or exited thread's stack after address, or an empty one. */
struct thread_stack heap_find_next_stack(const struct heap *heap, uint64_t address);

/* The functions below are for the walkers. */

/* Call at each step. False after the deadline, or after more steps than an intact heap could need. */
bool heap_consume_step(struct heap *heap);
/* Attributes [start, end) to the allocator. Bytes that are neither allocated nor free are overhead. */
void heap_claim_range(struct heap *heap, uint64_t start, uint64_t end);
void heap_add_block(struct heap *heap, uint64_t address, uint64_t size, enum block_kind kind);
void heap_add_free(struct heap *heap, uint64_t start, uint64_t end);
/* Counts the whole pages of a free range, which the allocator would release on a trim. */
void heap_add_trimmable(struct heap *heap, uint64_t start, uint64_t end);
/* Adds a range to the block list without updating the totals. */
void heap_mark_range(struct heap *heap, uint64_t start, uint64_t end, enum block_kind kind);

static inline uint64_t heap_read_word(const struct heap *heap, uint64_t address) {
    return memory_read_word(heap->memory, address);
}
