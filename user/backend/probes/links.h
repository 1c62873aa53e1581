/* Attaches probes to one file. The probes last as long as their links. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "backend/plan.h"
#include "backend/probes/programs.h"

struct links;

struct probe_point {
    uint64_t offset; /* in the file */
    union probe_cookie cookie;
};

struct probe_set {
    int fd;
    const char *path; /* for messages */
    ARRAY(struct probe_point) points;
    uint32_t module; /* the id of a file that other processes may map too, or 0 */
};

/* Selects the processes whose calls are probed. */
struct link_scope {
    pid_t pid; /* 0 for every process */
    /*
     * The kernel finds a process's memory through one of its threads, and the probes stop when that thread
     * exits. A multi link can use only the main thread; any other needs perf events.
     */
    pid_t thread;
    uint8_t epoch;
};

/* The caller frees set->points.items. */
void probe_set_build(const struct plan *plan, bool with_rare, struct probe_set *set);
void probe_set_build_exec(const struct plan *plan, struct probe_set *set);

bool links_should_use_perf(const struct programs *programs, struct link_scope scope);
[[nodiscard]] int links_new(struct programs *programs, const struct probe_set *set, struct link_scope scope,
                            struct links **links, struct error *error);
/* Call before closing, from the thread that created `links`, while the BPF programs are loaded. */
void links_retire(struct links *links);
/* Blocks for tens of milliseconds per multi link or perf event. */
void links_free(struct links *links);
DEFINE_SCOPED(struct links *, links_free)
