/* Basic heap operations, shared by many tests. */
/* variants: all */
#include <pthread.h>
#include <sys/prctl.h>

#include "workload.h"

static void *held[1 << 16];
static long held_count;

/* leak COUNT SIZE: allocates unreachable blocks. */
STEP(leak) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return 0;
}

/* hold COUNT SIZE: allocates blocks that stay reachable until `release`. */
STEP(hold) {
    REQUIRE(held_count + arg[0] <= (long)(sizeof(held) / sizeof(held[0])));
    for (long i = 0; i < arg[0]; i++)
        held[held_count++] = malloc((size_t)arg[1]);
    return 0;
}

/* release COUNT: frees the COUNT most recently held blocks. */
STEP(release) {
    REQUIRE(arg[0] <= held_count);
    for (long i = 0; i < arg[0]; i++)
        free(held[--held_count]);
    return 0;
}

/* churn COUNT SIZE: frees each block immediately after allocating it. */
STEP(churn) {
    for (long i = 0; i < arg[0]; i++)
        free(keep(malloc((size_t)arg[1])));
    return 0;
}

static FRAME void *leak_in_worker(void *argument) {
    const long *arg = argument;
    char name[16];
    snprintf(name, sizeof(name), "worker-%d", (int)arg[2]);
    prctl(PR_SET_NAME, name);
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return (void *)(long)gettid();
}

/* run_worker COUNT SIZE N: leaks in a thread named worker-N, which then exits. Returns its TID. */
STEP(run_worker) {
    pthread_t thread;
    void *tid;
    REQUIRE(pthread_create(&thread, nullptr, leak_in_worker, (void *)arg) == 0);
    REQUIRE(pthread_join(thread, &tid) == 0);
    return (long)tid;
}

int main(void) {
    return workload_serve();
}
