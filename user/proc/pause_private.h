/* The part of a pause that is the same for an attached process (seize.c) and a COMMAND (tree.c). */
#pragma once

#include "proc/pause.h"
#include "proc/stopper.h"

struct pause {
    pid_t pid;
    struct pause_options options;
    struct stopper *stopper; /* nullptr if every thread is already stopped */
    pid_list stopped, blocked;
    uint64_t request_ns; /* when the first thread was asked to stop */
    uint64_t start_ns;   /* the last time at which no thread was stopped */
    bool has_interrupted;
};

/*
 * Call whenever every thread is in `stopped` or `blocked`. Returns 0 if the job can run, 1 if the caller must
 * go on handling stops, or an error of enum pause_purpose.
 */
[[nodiscard]] int pause_check_ready(struct pause *pause, struct error *error);
/* Sleeps between two polls of the threads; *poll_count starts at 0. Returns -ETIMEDOUT after the timeout. */
[[nodiscard]] int pause_wait_for_stops(struct pause *pause, unsigned *poll_count, struct error *error);
/* Call before the threads are resumed. Frees the lists, but not the stopper. */
void pause_finish(struct pause *pause);
