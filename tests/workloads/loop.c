/* The benchmarks' malloc and free loop, 16 frames deep. */
/* variants: glibc jemalloc */
#include <sched.h>

#include "thread_group.h"

enum {
    DEPTH = 16
};

static FRAME void recurse(int depth, long pairs) {
    if (depth > 1)
        recurse(depth - 1, pairs);
    else
        for (long i = 0; i < pairs; i++)
            free(keep(malloc(64)));
}

/*
 * Pins each thread to a separate CPU. That reduces timing variance, and prevents preemption inside another
 * tracer's BPF program, which is unsafe on some kernels.
 */
static void run_pinned(long number, const long *arg) {
    cpu_set_t allowed, pinned;
    REQUIRE(sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && number < CPU_COUNT(&allowed));
    size_t cpu = 0;
    for (long skipped = 0; !CPU_ISSET(cpu, &allowed) || skipped++ < number;)
        cpu++;
    CPU_ZERO(&pinned);
    CPU_SET(cpu, &pinned);
    REQUIRE(sched_setaffinity(0, sizeof(pinned), &pinned) == 0);
    recurse(DEPTH, arg[1]);
}

/* run_pairs THREADS COUNT: runs COUNT malloc/free pairs in each thread. */
STEP(run_pairs) {
    return thread_group_run(arg[0], run_pinned, arg);
}

int main(void) {
    return workload_serve();
}
