/* Adds already running processes as targets. */
#pragma once

#include "session/targets.h"

/* Starts tracing a pid that the user specified, or returns an error. */
[[nodiscard]] int admission_add_pid(struct context *context, pid_t pid, struct error *error);
/* Starts tracing pid if the matcher or --all selects it, or if it descends from a followed target. */
void admission_add_if_matching(struct context *context, pid_t pid);
/* Calls admission_add_if_matching() for every process. */
void admission_add_all_matching(struct context *context);
