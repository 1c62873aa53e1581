/*
 * A test sends one line, the name of a step and its integer arguments; the workload answers with a line that
 * holds one integer. Before the first step it sends its PID.
 */
#pragma once

enum {
    /* A packet socket. Without it, as when run from a shell, a workload uses stdin and stdout. */
    WORKLOAD_CONTROL_FD = 100,
    WORKLOAD_MAX_LINE = 256,
    WORKLOAD_MAX_ARGUMENTS = 8
};
