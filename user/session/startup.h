/* Starts a trace: admits the targets or starts the COMMAND, and logs them to stderr. */
#pragma once

#include "session/targets.h"

struct startup {
    struct context *context;
    bool admitted; /* the COMMAND, at its first hold */
    bool announced;
    int admission_status; /* 0, or the error from admitting the COMMAND */
    struct error error;
};

/*
 * Sets context->command if there is a COMMAND; startup must outlive it. Sets *command_status if the COMMAND
 * cannot be run.
 */
[[nodiscard]] int startup_begin_trace(struct startup *startup, struct context *context, int *command_status,
                                      struct error *error);
/* Logs the "tracing" line, once. A short trace can end before its COMMAND has an allocator. */
void startup_log_targets(struct startup *startup);
