/* Inspects a process before tracing: finds its allocators and any obstacles to tracing. */
#pragma once

#include "backend/plan_cache.h"
#include "proc/process.h"
#include "runtime/runtime.h"

struct found_allocator {
    const struct plan *plan;
    uint64_t bias; /* run-time address minus ELF virtual address */
    uint64_t inode;
    uint64_t code_start, end; /* the start of the file's code, and the end of its mappings */
    bool moved;               /* the code was copied to other memory, which cannot be probed */
};

struct inspection {
    struct process_status status;
    pid_t task;                               /* a live thread */
    ARRAY(struct found_allocator) allocators; /* a file that is mapped twice is here twice */
    struct runtime_mapping runtime;           /* holds a module reference */
    bool is_foreign_arch;                     /* not a native 64-bit program */
    bool is_go, imports_rare, imports_mlockall;
    const char *hidden_allocator; /* as in struct file_traits */
    const char *unknown_call;     /* a called allocator function that is missing from the table, or nullptr */
    bool loading;                 /* the dynamic loader has not yet mapped the libraries */
    bool has_hook;
    char *unreadable_file; /* a code file that could not be opened, or nullptr */
};

/* Fails if `pid` does not exist or cannot be traced. Call inspection_clear() in either case. */
[[nodiscard]] int inspect_process(struct modules *modules, struct plan_cache *plans, pid_t pid,
                                  struct inspection *inspection, struct error *error);
void inspection_clear(struct inspection *inspection);

/* Returns why allocator coverage is incomplete, or a warning without a code. */
struct warning inspection_get_gap(const struct inspection *inspection);
/* Fails, with a suggested fix, if there is no allocator to trace. */
[[nodiscard]] int inspection_check_allocator(const struct inspection *inspection, struct error *error);
