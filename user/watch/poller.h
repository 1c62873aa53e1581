/* Reads the memory usage of processes from /proc only, without probes or locks that could block a target. */
#pragma once

#include "proc/process.h"

/* Distinguishes a process from a later one that reuses its PID. */
struct identity {
    pid_t pid;
    uint64_t start_ticks;
};

struct reading {
    struct identity identity;
    uint64_t bytes;        /* resident anonymous memory and swap */
    uint64_t shared_bytes; /* mapped resident shared memory and tmpfs */
    uint64_t name, statm;  /* hashes */
    pid_t parent;
};

struct machine_reading {
    uint64_t shared_bytes, oom_kills;
};

typedef ARRAY(struct reading) reading_list;

/*
 * Replaces readings, reusing the previous reading of each process whose statm is unchanged. Omits kernel
 * threads, this process and exited processes.
 */
void poller_read(const pid_t *pids, size_t count, reading_list *readings);
struct machine_reading poller_read_machine(void);
/* Hashes the process's name and its unit, pod or cgroup. Restarts and sibling workers get the same value. */
uint64_t poller_get_workload(pid_t pid);

static inline bool identity_is_equal(struct identity a, struct identity b) {
    return a.pid == b.pid && a.start_ticks == b.start_ticks;
}
