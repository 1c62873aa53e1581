/* A switchable allocation load, plus blocks that are held and released on request. */
/* variants: glibc jemalloc */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "workload.h"

enum {
    MAX_HELD = 1 << 18
};

static void *held[MAX_HELD];
static long first, end;
static pthread_t churn_thread;
static atomic_bool churning;

static FRAME void *churn(void *unused) {
    while (churning)
        free(keep(malloc(64)));
    return unused;
}

/* set_busy 0|1: stops or starts a thread that allocates and frees in a busy loop. */
STEP(set_busy) {
    if (atomic_exchange(&churning, arg[0]) == (bool)arg[0])
        return 0;
    return arg[0] ? pthread_create(&churn_thread, nullptr, churn, nullptr)
                  : pthread_join(churn_thread, nullptr);
}

/* hold COUNT SIZE */
STEP(hold) {
    REQUIRE(end + arg[0] <= MAX_HELD);
    for (long i = 0; i < arg[0]; i++)
        held[end++] = malloc((size_t)arg[1]);
    return 0;
}

/* release COUNT: frees up to COUNT of the oldest held blocks. Returns the number still held. */
STEP(release) {
    for (long i = 0; i < arg[0] && first < end; i++)
        free(held[first++]);
    return end - first;
}

/* discard: erases the pointers to the held blocks without freeing them. */
STEP(discard) {
    for (; first < end; first++)
        held[first] = nullptr;
    return 0;
}

/* leak COUNT SIZE */
STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return 0;
}

static FRAME void lose(size_t size) {
    REQUIRE(keep(malloc(size)));
}

/*
 * serve SECONDS SIZE: every 1 ms, allocates and frees 1,000 blocks of 16 to 2048 bytes, and leaks one block
 * of SIZE bytes.
 */
STEP(serve) {
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    for (long round = 0; round < arg[0] * 1000; round++) {
        for (int i = 0; i < 1000; i++)
            free(keep(malloc((size_t)16 << i % 8)));
        lose((size_t)arg[1]);
        deadline.tv_nsec += 1000000;
        deadline =
            (struct timespec){deadline.tv_sec + deadline.tv_nsec / 1000000000, deadline.tv_nsec % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, nullptr);
    }
    return 0;
}

int main(void) {
    return workload_serve();
}
