/* Selects processes by name, unit, cgroup, pod or PID. A process matches if any rule matches. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"
#include "proc/cgroup.h"
#include "proc/pod.h"
#include "proc/process.h"

/* Every kind except MATCH_PID accepts the wildcards *, ? and [...]. */
enum match_kind {
    MATCH_COMM,      /* the main thread's name; a pattern longer than comm matches by prefix */
    MATCH_UNIT,      /* "nginx" means nginx.service; a slice includes its units */
    MATCH_CGROUP,    /* a path, with or without /sys/fs/cgroup, and its descendants */
    MATCH_NAMESPACE, /* a Kubernetes namespace */
    MATCH_POD,       /* NAME, or NAMESPACE/NAME */
    MATCH_PID        /* the current process with this PID, not one that reuses it */
};

struct matcher;

/* Returns an empty matcher, which matches no process. */
NEVER_NULL struct matcher *matcher_new(void);
void matcher_free(struct matcher *matcher);
DEFINE_SCOPED(struct matcher *, matcher_free)

/* -EINVAL for a pattern that could never match. */
[[nodiscard]] int matcher_add(struct matcher *matcher, enum match_kind kind, const char *pattern,
                              struct error *error);
bool matcher_is_empty(const struct matcher *matcher);
/* For session_targets.description: "processes named redis* or in unit nginx.service". */
const char *matcher_describe(const struct matcher *matcher);
bool matcher_is_equal(const struct matcher *a, const struct matcher *b);

/* For session_targets.matches. Thread-safe. Kernel threads and this process never match. */
bool matcher_match_pid(const void *matcher, pid_t pid);
/* For exclusions: also true if pod rules exist and the process's pod is not identified yet. */
bool matcher_may_match_pid(const struct matcher *matcher, pid_t pid);
bool matcher_needs_pods(const struct matcher *matcher);

/* Like matcher_match_pid(), but uses already loaded data instead of reading /proc. */
bool matcher_match_status(const struct matcher *matcher, const struct process_status *status,
                          const struct cgroup_identity *identity);
bool matcher_match_pod(const struct matcher *matcher, const struct pod *pod);
