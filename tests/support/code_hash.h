/* Detects probes in a process without timing it: a breakpoint changes the hash of its code. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Returns a hash of the in-memory contents of every file-backed executable mapping of pid. */
uint64_t hash_process_code(pid_t pid);
