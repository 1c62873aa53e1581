/* The inline hooks of one trace. */
#pragma once

#include "proc/command.h"

struct hooks;

NEVER_NULL struct hooks *hooks_new(void);
/* Does not modify any process. */
void hooks_free(struct hooks *hooks);
/* Restores the original code, also in untraced children that inherited a hook. Logs failures. */
void hooks_remove_all(struct hooks *hooks, struct command *command);

/*
 * Call before attaching a uprobe to the process's allocator, where it could overwrite part of a hook's jump.
 * Removes a hook left by a killed tracer, and returns -EBUSY for one that is in use.
 */
[[nodiscard]] int hooks_evict(struct command *command, pid_t pid, struct error *error);
/* Whether any process on the host has a hook that system-wide probes could overwrite. */
bool hooks_exist_on_host(void);
