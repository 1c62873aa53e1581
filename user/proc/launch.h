/* Forks the process that execs a COMMAND, with the state that it would inherit from a shell. */
#pragma once

#include "proc/command.h"

struct launch {
    pid_t pid;
    int channel;
};

/* The child does nothing until launch_release(), and exits if the channel closes first. */
[[nodiscard]] int launch_fork(const struct command_options *options, struct launch *launch,
                              struct error *error);
void launch_release(const struct launch *launch);
/* Reports why the child exited before exec, with the error codes of command_start(). */
[[nodiscard]] int launch_get_error(const struct launch *launch, const struct command_options *options,
                                   struct error *error);
