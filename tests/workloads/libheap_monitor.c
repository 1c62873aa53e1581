/* An LD_PRELOAD library that answers each line on the control socket with the allocated heap bytes. */
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "protocol.h"

static void *serve_requests(void *unused) {
    char line[WORKLOAD_MAX_LINE];
    while (read(WORKLOAD_CONTROL_FD, line, sizeof(line)) > 0) {
        struct mallinfo2 heap = mallinfo2();
        dprintf(WORKLOAD_CONTROL_FD, "%zu\n", heap.uordblks + heap.hblkhd);
    }
    return unused;
}

/* The monitor thread blocks all signals, so that they reach the program's own threads. */
__attribute__((constructor)) static void start_monitor(void) {
    unsetenv("LD_PRELOAD");
    sigset_t all;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &all);
    if (pthread_create(&thread, &attributes, serve_requests, nullptr) != 0)
        abort();
}
