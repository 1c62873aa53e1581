/* Calls free() while its idle children have probes on the same C library. */
#include <signal.h>
#include <sys/prctl.h>

#include "workload.h"

STEP(fork_idle) {
    for (long i = 0; i < arg[0]; i++) {
        if (fork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            _exit(pause());
        }
    }
    return 0;
}

STEP(free_null) {
    for (long i = 0; i < arg[0]; i++)
        free(keep(nullptr));
    return 0;
}

int main(void) {
    return workload_serve();
}
