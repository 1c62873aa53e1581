/* The threads of a paused process: their registers and stack ranges. */
#pragma once

#include "heap/memory.h"
#include "proc/pause.h"

constexpr int MAX_STATIC_TLS = 64 * KIB;
constexpr int ALLOCATOR_STACK_WORDS = 96; /* the maximum depth of an allocator's own frames */

struct stack_frame {
    uint64_t start; /* the frame's stack pointer */
    uint64_t code;  /* an address within its current instruction */
};

struct scan_thread {
    pid_t tid;
    uint64_t frame[REGISTER_COUNT], thread_pointer;
    word_list other_registers; /* nonzero values only */
    bool exiting;
    bool in_allocator; /* conservative: it may be outside */
    bool running;      /* not in a system call */

    struct range stack;          /* start is 0 if the extent is unknown, as for a coroutine */
    struct range startup_frames; /* of the C library, below main(); empty if not recognized */
    uint8_t *copy;               /* from the stack pointer up */
    uint32_t copy_size;
    ARRAY(struct stack_frame) frames; /* ascending */
};

typedef ARRAY(struct scan_thread) thread_list;

/* A memory_thread_visitor for a thread_list. */
void thread_list_add(void *threads, pid_t tid, const struct registers *registers);
[[nodiscard]] int thread_list_read(thread_list *threads, const struct pause *pause);
void thread_list_clear(thread_list *threads);
/* Sets each thread's stack range, and copies the range in use. */
void thread_list_copy_stacks(thread_list *threads, struct memory *memory);

/* Returns the word at index above the stack pointer, or 0 beyond the copy. */
uint64_t thread_get_stack_word(const struct scan_thread *thread, size_t index);
/* Returns the range of the thread's static TLS of `size` bytes, plus its libc thread descriptor. */
struct range thread_get_tls_range(const struct scan_thread *thread, const struct maps *maps, uint64_t size);
/* Returns the live or exited thread's stack that ends at end and sets *descriptor; else an empty range. */
struct range thread_find_stack_by_end(struct memory *memory, uint64_t end, uint64_t *descriptor);
