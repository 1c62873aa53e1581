/*
 * Controls the terminal while the live view is active. Other output, from the log or a COMMAND, is captured
 * as messages and printed afterwards. The state is global because there is only one terminal.
 */
#pragma once

#include "base/error.h"
#include "top/top.h"

/* Call before starting any thread. Does not modify the screen. */
[[nodiscard]] int terminal_check_tty(struct error *error);
/* A COMMAND started afterwards reads /dev/null, and both its output streams go to our stderr. */
[[nodiscard]] int terminal_open(struct top *top, bool has_command, struct error *error);
/* Maps SIGINT, SIGTERM, SIGHUP and SIGQUIT to TOP_QUIT, for when no trace handles them. */
void terminal_handle_stop_signals(void);

/* Draws and handles keys until one produces a request. Returns TOP_NOTHING after terminal_wake(). */
enum top_request terminal_run_event_loop(void);
/* Thread-safe. */
void terminal_wake(void);

/* Restores the terminal and the standard streams, and prints the captured messages. */
void terminal_close(void);
/*
 * After terminal_close(), copies a COMMAND's output to stderr until *done. Call terminal_wake() after setting
 * it.
 */
void terminal_relay_output(const atomic_bool *done);
