/* A custom allocator whose calls can be interrupted at a fixed point. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "workload.h"

enum {
    SLOT_BYTES = 1024,
    SLOTS = 64,
    STACK_BYTES = 256 << 10
};

static char slots[SLOTS][SLOT_BYTES];
static char is_used[SLOTS];
/* A callback that runs once, inside the next allocator call. */
static void (*volatile interruption)(void);

static FRAME void *acquire_slot(void) {
    char *flag = memchr(is_used, 0, SLOTS);
    REQUIRE(flag);
    *flag = 1;
    return slots[flag - is_used];
}

static FRAME void release_slot(void *block) {
    if (block)
        is_used[((char *)block - slots[0]) / SLOT_BYTES] = 0;
}

static FRAME void interrupt(void) {
    void (*run)(void) = interruption;
    interruption = nullptr;
    if (run)
        run();
}

FRAME void *pool_malloc(size_t size) {
    void *block = size <= SLOT_BYTES ? acquire_slot() : nullptr;
    interrupt();
    return block;
}

FRAME void *pool_realloc(void *old, size_t size) {
    void *block = size <= SLOT_BYTES ? acquire_slot() : nullptr;
    if (block)
        release_slot(old);
    interrupt();
    return block;
}

FRAME void pool_free(void *block) {
    release_slot(block);
}

FRAME void pool_free_sized(void *block, size_t size) {
    REQUIRE(size <= SLOT_BYTES);
    release_slot(block);
}

FRAME void pool_free_aligned_sized(void *block, size_t alignment, size_t size) {
    REQUIRE(alignment + size <= SLOT_BYTES);
    release_slot(block);
}

STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        keep(pool_malloc((size_t)arg[1]));
    return 0;
}

STEP(free_each_way) {
    void *first = pool_malloc(10), *second = pool_malloc(20), *third = pool_malloc(32);
    pool_free(first);
    pool_free_sized(second, 20);
    pool_free_aligned_sized(third, 16, 32);
    return 0;
}

static void *received;

static FRAME void *receive(void *unused) {
    received = pool_malloc(222);
    return unused;
}

static void receive_in_another_thread(void) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, receive, nullptr) == 0 && pthread_join(thread, nullptr) == 0);
}

/* Another thread gets the old address before realloc() returns. */
STEP(move) {
    void *old = pool_malloc(111);
    interruption = receive_in_another_thread;
    REQUIRE(pool_realloc(old, 333) != old && received == old);
    return 0;
}

static FRAME void allocate_in_handler(int number) {
    (void)number;
    keep(pool_malloc(55));
}

static void raise_signal(void) {
    raise(SIGUSR2);
}

static FRAME void *interrupted(void *signal_stack) {
    REQUIRE(!signal_stack ||
            sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = STACK_BYTES}, nullptr) == 0);
    interruption = raise_signal;
    return keep(pool_malloc(77));
}

/* signal_inside WHERE: the handler runs on the thread's stack (0), below it (-1) or above it (1). */
STEP(signal_inside) {
    static char stacks[3][STACK_BYTES] __attribute__((aligned(4096)));
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = allocate_in_handler, .sa_flags = SA_ONSTACK},
              nullptr);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stacks[1], STACK_BYTES);
    pthread_t thread;
    void *block;
    REQUIRE(pthread_create(&thread, &attributes, interrupted, arg[0] ? stacks[1 + arg[0]] : nullptr) == 0);
    REQUIRE(pthread_join(thread, &block) == 0 && block);
    return 0;
}

int main(void) {
    return workload_serve();
}
