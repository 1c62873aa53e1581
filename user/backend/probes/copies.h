/*
 * Removes breakpoints from copies that a program makes of its code. BPF stops such a program, and a dedicated
 * thread repairs and resumes it. Call these functions from one thread.
 */
#pragma once

#include "backend/inspect.h"

struct copy_guard;

/* BPF map descriptors, owned by the caller. */
struct copy_guard_maps {
    int processes, inodes, ring;
};

[[nodiscard]] int copy_guard_new(struct copy_guard_maps maps, struct copy_guard **guard, struct error *error);
void copy_guard_free(struct copy_guard *guard);

/* Returns -EPERM for a process that the guard could not continue, which therefore must not be probed. */
[[nodiscard]] int copy_guard_check_process(const struct process_status *status, struct error *error);
/*
 * Call before attaching an allocator's probes to `pid`. The guard lasts until the process unloads the file,
 * execs or exits, and its children inherit it.
 */
void copy_guard_add(struct copy_guard *guard, pid_t pid, const struct found_allocator *allocator);
/* Waits until no process is stopped for a repair. */
void copy_guard_wait(struct copy_guard *guard);
