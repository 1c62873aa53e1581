/* Many short-lived processes. */
#include <sys/wait.h>

#include "workload.h"

/*
 * fork_children COUNT EXEC_INTERVAL: forks COUNT children sequentially. Each leaks a block, and every
 * EXEC_INTERVAL-th child then calls exec.
 */
STEP(fork_children) {
    for (long i = 0; i < arg[0]; i++) {
        pid_t child = fork();
        REQUIRE(child >= 0);
        if (child == 0) {
            keep(malloc(300));
            if (i % arg[1] == 0)
                execl("/proc/self/exe", "fork_loop", "brief", nullptr);
            _exit(0);
        }
        REQUIRE(waitpid(child, nullptr, 0) == child);
    }
    return 0;
}

int main(int argc, char **argv) {
    (void)argv;
    return argc > 1 ? !keep(malloc(300)) : workload_serve();
}
