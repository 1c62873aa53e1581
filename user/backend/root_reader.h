/* Reads the kernel-held pointers of a process that /proc does not show, through BPF. */
#pragma once

#include "proc/kernel_roots.h"

struct root_reader;

/* Logs a warning and returns nullptr if the BPF program cannot be loaded. */
struct root_reader *root_reader_new(void);
void root_reader_free(struct root_reader *reader);

/* Appends the roots of process `pid`, which should be paused. Does nothing if `reader` is nullptr. */
void root_reader_read(struct root_reader *reader, pid_t pid, kernel_root_list *roots);
