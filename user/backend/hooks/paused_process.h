/* The state of a paused process that hook installation needs. Reading it modifies no target memory. */
#pragma once

#include "backend/hooks/installed.h"
#include "backend/hooks/threads.h"

struct paused_process {
    pid_t pid;
    struct maps *maps;
    int memory;
    struct paused_threads threads;
    struct installed_code installed;
};

[[nodiscard]] int paused_process_read(pid_t pid, const struct pause *pause, struct paused_process **process,
                                      struct error *error);
void paused_process_free(struct paused_process *process);
DEFINE_SCOPED(struct paused_process *, paused_process_free)
