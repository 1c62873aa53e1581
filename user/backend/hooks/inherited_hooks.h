/*
 * Finds the processes that have one of this trace's hooks. Children inherit the hook and may have been
 * reparented, so they are identified by their mappings.
 */
#pragma once

#include "base/cleanup.h"
#include "proc/process.h"

struct inherited_hooks;

NEVER_NULL struct inherited_hooks *inherited_hooks_new(void);
void inherited_hooks_free(struct inherited_hooks *inherited);
DEFINE_SCOPED(struct inherited_hooks *, inherited_hooks_free)

/* `identity` is from hook_get_id(). Periodically scans /proc to evict hooks that no process maps. */
void inherited_hooks_add(struct inherited_hooks *inherited, pid_t pid, uint64_t identity);
bool inherited_hooks_contain(const struct inherited_hooks *inherited, uint64_t identity);
/* Appends to `pids` the processes whose functions still jump to a hook, or that still map its state. */
void inherited_hooks_list(const struct inherited_hooks *inherited, pid_list *pids);
