/* Fakes BPF, uprobe links and inline hooks, beneath a real context, collector and backend. */
#pragma once

#include "session/context_private.h"
#include "session/targets.h"

/* Above the kernel's maximum PID, so they never appear in /proc. */
enum {
    PARENT_PID = 5000001,
    CHILD_PID
};

struct fake_kernel {
    struct loss_counts losses;
    bool drops_events; /* events update the BPF maps, but are dropped and counted as lost */
    bool hook_install_fails;
    int link_count, hook_count; /* currently installed */
};

extern struct fake_kernel kernel;
extern struct context *context;

/* The options are copied. */
void fake_start(struct session_options options);
void fake_stop(void);

/* These simulate the BPF programs' handling of each process event. */
struct target *fake_add_process(pid_t pid, const char *comm);
void fake_fork(pid_t parent, pid_t child, const char *comm, uint16_t flags);
void fake_exec(pid_t pid, const char *comm);
void fake_exit(pid_t pid);
void fake_malloc(pid_t pid, uint64_t address, uint64_t size);
void fake_free(pid_t pid, uint64_t address);
struct traced_entry *fake_get_traced(pid_t pid);

/* The result is valid until the next call. */
const struct snapshot *fake_take_snapshot(void);
