/*
 * Process information from /proc. Each function works after the main thread has exited, and returns -ESRCH
 * once the process has.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

typedef ARRAY(pid_t) pid_list;

constexpr int COMM_SIZE = 16;

struct process_status {
    char comm[COMM_SIZE]; /* untrusted */
    pid_t tgid;           /* differs from the requested id if that is a thread id */
    pid_t parent;
    pid_t inner_pid; /* in its own PID namespace */
    pid_t tracer;    /* its debugger, or 0 */
    uid_t uid;       /* effective */
    bool kernel_thread;
    bool stopped; /* by a signal */
    bool seccomp;
    uint64_t start_ticks; /* distinguishes processes that reuse a PID */
    uint64_t cpu_ns;      /* of all its threads, user and system */
    bool shadow_stack;
    uint64_t rss_bytes, peak_rss_bytes;
    uint64_t shared_bytes;    /* resident shared memory */
    uint64_t anonymous_bytes; /* resident anonymous memory and swap */
};

[[nodiscard]] int process_read_status(pid_t pid, struct process_status *status);
/* True for the tracer itself, and for a short-lived child that runs the same executable. */
bool process_is_tracer(const struct process_status *status);
/* Finds the main thread if it has an address space, otherwise the oldest thread that has one. */
[[nodiscard]] int process_find_live_thread(pid_t pid, pid_t *tid);
/* Each appends to the list. */
[[nodiscard]] int process_list_threads(pid_t pid, pid_list *tids);
[[nodiscard]] int process_list_all(pid_list *pids);
[[nodiscard]] int process_read_thread_name(pid_t pid, pid_t tid, char name[COMM_SIZE]);

/* Copies field `name` of /proc/TID/status to value. -ENOENT if this kernel has no such field. */
[[nodiscard]] int process_read_status_field(pid_t tid, const char *name, char *value, size_t size);
/* Returns a size from /proc/TID/status, such as "VmLck", or 0. */
uint64_t process_read_status_bytes(pid_t tid, const char *name);
/* Whether the thread has this effective capability, such as CAP_KILL, in the tracer's user namespace. */
bool process_has_capability(pid_t tid, unsigned capability);
/* Returns the auxiliary vector entry of this type, such as AT_BASE, or 0. */
uint64_t process_read_auxv(pid_t tid, uint64_t type);
