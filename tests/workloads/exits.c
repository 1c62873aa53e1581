/* Two custom allocators, with the prefixes tail_ and opaque_, whose return instructions are hard to find. */
/* flags: -foptimize-sibling-calls */
#include <pthread.h>

#include "workload.h"

enum {
    SLOT_BYTES = 1024,
    SLOTS = 64
};

static char slots[SLOTS][SLOT_BYTES];
static size_t slot_count;
static void *volatile return_address;

static FRAME void *acquire_slot(size_t size) {
    REQUIRE(size <= SLOT_BYTES && slot_count < SLOTS);
    return_address = __builtin_return_address(0);
    return slots[slot_count++];
}

static FRAME void *acquire_unlisted_slot(void) {
    return slots[slot_count++];
}

FRAME void *tail_malloc(size_t size);
static void *(*volatile malloc_hook)(size_t);

static FRAME void *run_hook_once(size_t size) {
    malloc_hook = nullptr;
    return tail_malloc(size);
}

void *tail_malloc(size_t size) {
    return malloc_hook ? malloc_hook(size) : acquire_slot(size);
}

FRAME void *tail_valloc(size_t size) {
    return memset(acquire_slot(size), 1, size);
}

FRAME void *tail_calloc(size_t count, size_t size) {
    static void *(*volatile allocate)(size_t) = tail_malloc;
    return allocate(count * size + 1);
}

/* Returns from a function that no probe covers. */
FRAME void *tail_realloc(void *, size_t) {
    static void *(*volatile allocate)(void) = acquire_unlisted_slot;
    return allocate();
}

FRAME void tail_free(void *block) {
    keep(block);
}

FRAME void *opaque_malloc(size_t size) {
    return acquire_slot(size);
}

FRAME void *opaque_realloc(void *, size_t size) {
#ifdef __x86_64__
    __asm__ volatile("jmp 1f; .byte 0x06; 1:"); /* an invalid opcode */
#endif
    return acquire_slot(size);
}

FRAME void opaque_free(void *block) {
    keep(block);
}

STEP(get_return_address) {
    keep(tail_malloc(1));
    return (long)return_address;
}

STEP(jump_directly) {
    keep(tail_malloc(10));
    return 0;
}

STEP(jump_indirectly) {
    keep(tail_calloc(3, 7));
    return 0;
}

STEP(jump_to_entry) {
    malloc_hook = run_hook_once;
    keep(tail_malloc(11));
    return 0;
}

STEP(jump_to_memset) {
    keep(tail_valloc(12));
    return 0;
}

static FRAME void *resize_unobserved(void *) {
    return keep(tail_realloc(tail_malloc(30), 40));
}

STEP(resize_then_free) {
    tail_free(resize_unobserved(nullptr));
    return 0;
}

STEP(resize_then_exit_thread) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, resize_unobserved, nullptr) == 0);
    return pthread_join(thread, nullptr);
}

STEP(resize_opaque) {
    keep(opaque_malloc(50));
    opaque_free(opaque_realloc(opaque_malloc(60), 70));
    return 0;
}

int main(void) {
    return workload_serve();
}
