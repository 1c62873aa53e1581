/*
 * Reads a thread's seccomp filters with BPF. ptrace denies them to a tracer that has a filter itself, as the
 * service does under systemd and in a pod.
 */
#pragma once

#include "proc/seccomp.h"

/* Loads the program now, so that the first copy does not lengthen a pause. */
void seccomp_copy_prepare(void);
/* Appends to filters, possibly partially on failure. tid must be stopped and have at least one filter. */
[[nodiscard]] int seccomp_copy_filters(pid_t tid, struct seccomp_filters *filters);
