/* Concurrent allocation. The first argument of each step is the thread count. */
/* variants: all */
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "thread_group.h"

static FRAME void leak_own_size(long number, const long *arg) {
    for (long i = 0; i < arg[1]; i++)
        REQUIRE(keep(malloc((size_t)(100 + number))));
}

/* leak THREADS COUNT: thread N leaks blocks of 100 + N bytes. */
STEP(leak) {
    return thread_group_run(arg[0], leak_own_size, arg);
}

static void *_Atomic mailboxes[THREAD_GROUP_MAX];

static FRAME void exchange_blocks(long number, const long *arg) {
    for (long i = 0; i < arg[1]; i++)
        free(atomic_exchange(&mailboxes[(number + i) % arg[0]], malloc(200)));
}

/* exchange THREADS COUNT: each thread frees blocks that other threads allocated; none leaks. */
STEP(exchange) {
    thread_group_run(arg[0], exchange_blocks, arg);
    for (long i = 0; i < arg[0]; i++)
        free(atomic_exchange(&mailboxes[i], nullptr));
    return 0;
}

static FRAME void move_blocks(long count) {
    for (long i = 0; i < count; i++)
        free(keep(realloc(keep(malloc(2000)), 70000)));
}

static FRAME void leak_blocks(long count) {
    for (long i = 0; i < count; i++)
        REQUIRE(keep(malloc(2000)));
}

static void move_or_leak(long number, const long *arg) {
    (number % 2 ? move_blocks : leak_blocks)(arg[1]);
}

/* race THREADS COUNT: even threads leak blocks of the size that realloc() releases in odd threads. */
STEP(race) {
    return thread_group_run(arg[0], move_or_leak, arg);
}

static FRAME void recurse(long depth, long number) {
    if (depth > 0) {
        recurse(depth - 1, number);
        return;
    }
    free(keep(realloc(keep(calloc(1, 24)), 3000)));
    REQUIRE(keep(malloc((size_t)(100 + number))));
}

static FRAME void leak_and_sleep(long number, const long *arg) {
    for (long i = 0; i < arg[1]; i++) {
        recurse(number, number);
        /* A waking thread preempts the running one, most likely inside a probe. */
        if (i % 8 == 0)
            usleep(20);
    }
}

/* preempt THREADS COUNT: on one CPU, thread N leaks blocks of 100 + N bytes from N + 1 calls deep. */
STEP(preempt) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof(one), &one) == 0);
    return thread_group_run(arg[0], leak_and_sleep, arg);
}

static atomic_int is_stopping;
static atomic_long rounds;

static FRAME void churn_and_check(long number, const long *arg) {
    (void)arg;
    while (!is_stopping) {
        long *block = malloc(64);
        *block = number;
        block = realloc(keep(block), 640);
        REQUIRE(*block == number);
        free(block);
        rounds++;
    }
}

/* spin THREADS: the threads allocate and free in a busy loop until `stop_threads`. */
STEP(spin) {
    is_stopping = 0;
    thread_group_start(arg[0], churn_and_check, arg);
    return 0;
}

STEP(progress) {
    return rounds;
}

STEP(stop_threads) {
    is_stopping = 1;
    return thread_group_join();
}

/* Returns the PID of a child that allocates every 1 ms until this process exits. */
STEP(fork_child) {
    pid_t pid = fork();
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;; usleep(1000))
            free(keep(malloc(10)));
    }
    return pid;
}

STEP(address_of_malloc) {
    return (long)malloc;
}

STEP(address_of_free) {
    return (long)free;
}

STEP(address_of_realloc) {
    return (long)realloc;
}

int main(void) {
    return workload_serve();
}
