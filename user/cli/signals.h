/* Signal handling for a trace. A dedicated thread receives the signals, so no system call is interrupted. */
#pragma once

#include "session/session.h"

struct signals;

/* Ignores SIGPIPE and SIGXFSZ, so that write() fails with an errno that can be reported. */
void signals_ignore_write_errors(void);

/*
 * Saves the inherited signal mask and ignored signals in targets, for a COMMAND. Permanently blocks the
 * handled signals in this thread and threads that it creates. They stay pending until signals_start().
 */
void signals_block(struct session_targets *targets);

/* If may_quit is set, a stop signal at least 2 s after the first exits the program immediately. */
[[nodiscard]] int signals_start(struct session *session, const struct session_targets *targets, bool may_quit,
                                struct signals **signals, struct error *error);
void signals_stop(struct signals *signals);

bool signals_is_stop_requested(const struct signals *signals);
