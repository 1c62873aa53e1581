/* Workload for the inline hook benchmark: a large live heap, self-timed loops, and many threads. */
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "thread_group.h"

enum {
    LARGE_BLOCK_BYTES = 100000, /* below glibc's threshold for mmap */
    SLOTS = 4096,
};

static atomic_long cpu_time_ns, max_gap_ns;

static long get_time_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* grow_heap GIB: allocates blocks without touching them, so that most pages stay non-resident. */
STEP(grow_heap) {
    for (long bytes = 0; bytes < arg[0] << 30; bytes += LARGE_BLOCK_BYTES)
        REQUIRE(keep(malloc(LARGE_BLOCK_BYTES)));
    return 0;
}

/* hold COUNT SIZE */
STEP(hold) {
    for (long i = 0; i < arg[0]; i++)
        REQUIRE(keep(malloc((size_t)arg[1])));
    return 0;
}

static FRAME void use_one_block(long pairs) {
    for (long i = 0; i < pairs; i++)
        free(keep(malloc(64)));
}

/* A single address always hits or always misses the filter, so these span a few hundred KiB. */
static FRAME void use_many_blocks(long pairs, void **slots) {
    uint32_t random = 1;
    for (long i = 0; i < pairs; i++) {
        random = random * 1664525 + 1013904223;
        void **slot = &slots[(random >> 16) % SLOTS];
        free(*slot);
        *slot = malloc(64);
    }
}

static void time_pairs(long number, const long *arg) {
    static void *slots[2][SLOTS];
    for (int i = 0; arg[2] && i < SLOTS; i++)
        slots[number][i] = slots[number][i] ?: malloc(64);
    long start_ns = get_time_ns(CLOCK_THREAD_CPUTIME_ID);
    if (arg[2])
        use_many_blocks(arg[1], slots[number]);
    else
        use_one_block(arg[1]);
    cpu_time_ns += get_time_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
}

/* run_pairs THREADS COUNT SCATTERED: returns the CPU time of 1 or 2 threads, in nanoseconds. */
STEP(run_pairs) {
    REQUIRE(arg[0] <= 2);
    cpu_time_ns = 0;
    thread_group_run(arg[0], time_pairs, arg);
    return cpu_time_ns;
}

static void idle_or_measure_gap(long number, const long *arg) {
    (void)arg;
    for (long last_ns = get_time_ns(CLOCK_MONOTONIC);;) {
        free(keep(malloc(64)));
        usleep(number == 0 ? 100 : 50000);
        long time_ns = get_time_ns(CLOCK_MONOTONIC);
        if (number == 0 && time_ns - last_ns > max_gap_ns)
            max_gap_ns = time_ns - last_ns;
        last_ns = time_ns;
    }
}

/* start_threads THREADS: each thread wakes periodically; thread 0 measures the gaps between its wakeups. */
STEP(start_threads) {
    thread_group_start(arg[0], idle_or_measure_gap, arg);
    return 0;
}

/* Returns the maximum gap between wakeups of thread 0 since the previous call, in nanoseconds. */
STEP(get_max_gap) {
    usleep(2000);
    return atomic_exchange(&max_gap_ns, 0);
}

int main(void) {
    _exit(workload_serve());
}
