/*
 * Distinguishes a signal sent to the whole process group from one sent only to the tracer, which siginfo
 * cannot. An idle observer process in the group blocks all signals, so each group signal stays pending there.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct group_signals {
    pid_t pid; /* 0 if the observer failed to start; then no signal is detected */
    int pipe_fd;
    uint64_t signals; /* bit mask of signals received but not yet consumed */
};

void group_signals_start(struct group_signals *observer);
void group_signals_stop(struct group_signals *observer);
/* Returns true once for each time that the group received signal. */
bool group_signals_consume(struct group_signals *observer, int signal);
