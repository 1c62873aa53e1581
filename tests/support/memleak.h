/*
 * bcc's memleak, the baseline for benchmarks. Its uretprobe programs use at least 64 bytes of BPF stack,
 * which is per-CPU from Linux 6.13, so two tasks on one CPU must never run one of them concurrently. Each
 * target thread therefore needs its own CPU, and no other process may map the target's libc: any tracer's
 * return probe in that file would run these programs too.
 */
#pragma once

#include "support/child.h"

/* Finds the kernel headers, and gives every program started from now on a private copy of libc. */
void memleak_prepare(void);
/* Returns after memleak has attached to the libc of pid. It prints no report during the measurement. */
struct child *memleak_attach(pid_t pid);
void memleak_stop(struct child *memleak);
