/* An image is one program run by one process. Only the reader thread, or a caller that has paused it, uses
 * one. */
#pragma once

#include "runtime/runtime.h"
#include "settings.h"
#include "tracker/tracker.h"

struct image {
    uint32_t id; /* event_header.instance */
    pid_t pid;
    struct tracker *tracker;
    struct process_allocations *allocations;
    struct space *space;
    struct runtime *runtime; /* may be nullptr */
    bool space_is_stale;     /* the reader must reload `space` from /proc */
    bool frozen;
    ARRAY(struct extent) hidden_ranges; /* the tracer's code and data in the process */
    ARRAY(uint32_t) allocator_modules;  /* those already reported in a process event */
    struct loss_counts checked;         /* the counts of lost frees and unmaps when it was last checked */
    uint64_t last_address;              /* of the latest allocation, while that block is live */
    pid_t last_tid;

    /* Private to the event source. */
    struct hook_reader *hook_reader; /* or nullptr */
    uint64_t kernel_blocks;          /* approximate number of its entries in the BPF block set */
};

/* locations[0] is reserved for the allocator function, which is not in the copied stack. */
struct event_stack {
    uint64_t locations[1 + STACK_MAX_FRAMES];
    size_t count;
    bool complete;
    bool is_nested; /* called by an allocator, not by the program */
};

static inline void image_release_block(struct image *image, uint64_t address) {
    if (image->last_address == address)
        image->last_address = 0;
    allocations_release_block(image->allocations, address);
}

bool image_is_hidden_address(const struct image *image, uint64_t address);
/* Removes the frames in hidden ranges, except at index 0, and returns the remaining count. */
size_t image_remove_hidden_frames(const struct image *image, uint64_t *locations, size_t count);
/* Evicts the unwind rules that the process caches, if any is for code in [start, end). */
void image_invalidate_code(struct image *image, uint64_t start, uint64_t end);
/* Ends thread `tid` in the tracker, once its last blocks have been delivered. */
void image_end_thread(struct image *image, pid_t tid, const char *name);
