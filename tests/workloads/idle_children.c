/* Measures the allocation cost in a process with many idle children. */
#include <sys/wait.h>
#include <time.h>

#include "workload.h"

static int exit_pipe[2];

/* fork_children COUNT: each child leaks a block and blocks until the parent exits. */
STEP(fork_children) {
    int ready[2];
    char byte = 0;
    REQUIRE(pipe(ready) == 0 && (exit_pipe[1] || pipe(exit_pipe) == 0));
    for (long i = 0; i < arg[0]; i++) {
        pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            close(exit_pipe[1]);
            keep(malloc(300));
            _exit(write(ready[1], &byte, 1) != 1 || read(exit_pipe[0], &byte, 1) != 0);
        }
        REQUIRE(read(ready[0], &byte, 1) == 1);
    }
    return 0;
}

/* run_pairs COUNT: returns the CPU time of COUNT malloc/free pairs, in nanoseconds. */
STEP(run_pairs) {
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    for (long i = 0; i < arg[0]; i++)
        free(keep(malloc(64)));
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
}

int main(void) {
    int status = workload_serve();
    if (exit_pipe[1])
        close(exit_pipe[1]);
    while (wait(nullptr) > 0)
        continue;
    return status;
}
