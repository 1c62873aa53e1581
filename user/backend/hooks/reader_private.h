/* The reader's state for one image's hook. */
#pragma once

#include "backend/hooks/reader.h"

struct hook_thread {
    pid_t tid;
    char name[EVENT_COMM_SIZE];
    struct hook_stack *stacks;
    struct channel_thread published;
    uint64_t state, next_chain_ns; /* the interpreter's thread state, and the time of the next search */
    int number;                    /* the slot in the channel, or -1 */
    bool is_unsupported; /* its id was not found in its control block, or the thread table was full */
    unsigned rounds_since_exit;
};

struct hook_stack {
    struct hook_stack *next; /* the thread's next stack */
    struct hook_thread *thread;
    uint32_t number;
    bool complete;
    struct allocation_totals counted;
    size_t location_count; /* 0 for calls nested in an allocator */
    uint64_t locations[];
};

struct hook_reader {
    struct hook_readers *readers;
    struct image *image;
    struct channel *channel;
    struct channel_visitor visitor;
    struct idmap threads;              /* running threads, by TID */
    ARRAY(struct hook_thread *) ended; /* exited threads whose blocks may still be in the short-lived table */
    struct idmap stacks;               /* by number */
    struct idmap published_pages; /* set of the pages that contain a return address with a published rule */
    uint64_t next_chain_ns;       /* the earliest time of the next interpreter state search, for any thread */
    uint64_t event_bytes;         /* ring buffer bytes of the largest recent call */
    bool has_called;              /* hit the probe in this round */
    uint64_t *lost;
};

/* publish.c: publishes the unwind data for a call that the hook had to send through its probe. */
void hook_reader_publish_stack(struct hook_reader *reader, struct hook_thread *thread,
                               const struct stack_event *event, uint64_t thread_pointer,
                               const struct event_stack *stack);
