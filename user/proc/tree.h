/* The traced threads of a COMMAND and its descendants: turns their ptrace stops into holds. */
#pragma once

#include "proc/command.h"

struct tree;

/* Seizes root, a child of the calling thread. Uses only the callbacks and `follow` from options. */
[[nodiscard]] int tree_new(pid_t root, const struct command_options *options, struct tree **tree);
void tree_free(struct tree *tree);

/* Runs the root to its first exec without delivering that hold. Returns false if it exited instead. */
bool tree_wait_for_exec(struct tree *tree);
/* Handles a bounded number of stops. True if more may be waiting. */
bool tree_dispatch(struct tree *tree);
/* As pause_run_job(), on the calling thread. -EINPROGRESS while the process is in exec. */
[[nodiscard]] int tree_run_paused(struct tree *tree, pid_t pid, struct pause_options options, pause_job *job,
                                  void *context, struct error *error);
/* Detaches every thread; one that is blocked or slow to stop is detached by a later tree_dispatch(). */
void tree_detach(struct tree *tree);
/* Kills the root, and waits for it. */
void tree_kill(struct tree *tree);

bool tree_is_tracing(const struct tree *tree, pid_t pid);
bool tree_has_root_ended(const struct tree *tree, int *status);
/* Returns the job control signal that stopped the root, once per stop; otherwise 0. */
[[nodiscard]] int tree_take_root_stop(struct tree *tree);
bool tree_root_is_stopped(const struct tree *tree);
