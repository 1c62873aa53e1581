#include "watch/matcher.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "base/value.h"

struct rule {
    enum match_kind kind;
    char *pattern;
    pid_t pid;
    uint64_t start_ticks;
};

struct matcher {
    ARRAY(struct rule) rules;
    bool needs_cgroup, needs_pod;
    char *description;
};

struct matcher *matcher_new(void) {
    return mem_new(struct matcher);
}

void matcher_free(struct matcher *matcher) {
    if (!matcher)
        return;
    for (size_t i = 0; i < matcher->rules.count; i++)
        free(matcher->rules.items[i].pattern);
    free(matcher->rules.items);
    free(matcher->description);
    free(matcher);
}

static char *normalize_unit(const char *name) {
    static const char *const suffixes[] = {".service", ".scope", ".slice", ".socket", ".mount", ".swap", "*"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (text_ends_with(name, suffixes[i]))
            return mem_strdup(name);
    return mem_printf("%s.service", name);
}

static const char *skip_directory(const char *path, const char *directory) {
    size_t length = strlen(directory);
    return text_starts_with(path, directory) && (path[length] == '/' || !path[length]) ? path + length : path;
}

/* Returns path in the format of /proc/PID/cgroup, except that the root is "". */
static char *normalize_cgroup(const char *path) {
    static const char *const hierarchies[] = {"/unified", "/systemd", "/memory"};
    const char *relative = skip_directory(path, "/sys/fs/cgroup");
    bool is_cgroup_v1 = relative != path && access("/sys/fs/cgroup/cgroup.controllers", F_OK) != 0;
    const char *stripped = relative;
    for (size_t i = 0; is_cgroup_v1 && stripped == relative && i < COUNT_OF(hierarchies); i++)
        stripped = skip_directory(relative, hierarchies[i]);

    char *normalized = mem_printf("/%s", stripped + strspn(stripped, "/"));
    for (size_t length = strlen(normalized); length > 0 && normalized[length - 1] == '/';)
        normalized[--length] = '\0';
    return normalized;
}

static int resolve_pid(struct rule *rule, const char *text, struct error *error) {
    pid_t pid = 0;
    if (value_parse_pid(text, &pid, error) < 0)
        return -EINVAL;
    struct process_status status;
    if (process_read_status(pid, &status) == 0) {
        rule->pid = status.tgid;
        rule->start_ticks = status.start_ticks;
    } else {
        log_warning("no process has PID %s, so the entry is ignored", text);
    }
    return 0;
}

int matcher_add(struct matcher *matcher, enum match_kind kind, const char *pattern, struct error *error) {
    static const char *const labels[] = {[MATCH_COMM] = "named",       [MATCH_UNIT] = "in unit",
                                         [MATCH_CGROUP] = "in cgroup", [MATCH_NAMESPACE] = "in namespace",
                                         [MATCH_POD] = "in pod",       [MATCH_PID] = "with PID"};
    if (!*pattern)
        return error_set(error, -EINVAL, "empty pattern; expected a name, or * to match any process");
    if (kind == MATCH_UNIT && strchr(pattern, '/'))
        return error_set(error, -EINVAL,
                         "\"%s\" is a path, not a unit; expected a name such as nginx.service", pattern);
    if (kind == MATCH_COMM && pattern[0] == '/')
        return error_set(error, -EINVAL, "\"%s\" is a path, not a process name; try %s", pattern,
                         text_basename(pattern));
    if (kind == MATCH_NAMESPACE && strchr(pattern, '/'))
        return error_set(error, -EINVAL,
                         "invalid namespace \"%s\"; list NAMESPACE/POD in include_pods or exclude_pods",
                         pattern);
    struct rule rule = {.kind = kind};
    int status = kind == MATCH_PID ? resolve_pid(&rule, pattern, error) : 0;
    if (status < 0)
        return status;
    rule.pattern = kind == MATCH_UNIT     ? normalize_unit(pattern)
                   : kind == MATCH_CGROUP ? normalize_cgroup(pattern)
                                          : mem_strdup(pattern);
    array_push(&matcher->rules, rule);
    matcher->needs_cgroup |= kind != MATCH_COMM && kind != MATCH_PID;
    matcher->needs_pod |= kind == MATCH_NAMESPACE || kind == MATCH_POD;

    auto_free char *before = matcher->description;
    matcher->description = mem_printf("%s %s%s %s", before ? before : "processes", before ? "or " : "",
                                      labels[kind], *rule.pattern ? rule.pattern : "/");
    return 0;
}

bool matcher_is_empty(const struct matcher *matcher) {
    return matcher->rules.count == 0;
}

const char *matcher_describe(const struct matcher *matcher) {
    return matcher->description ? matcher->description : "no process";
}

bool matcher_is_equal(const struct matcher *a, const struct matcher *b) {
    if (a->rules.count != b->rules.count)
        return false;
    for (size_t i = 0; i < a->rules.count; i++) {
        const struct rule *left = &a->rules.items[i];
        const struct rule *right = &b->rules.items[i];
        if (left->kind != right->kind || strcmp(left->pattern, right->pattern) != 0 ||
            left->start_ticks != right->start_ticks)
            return false;
    }
    return true;
}

/* Tries a literal match too: unit names often contain backslashes, and process names brackets. */
static bool match_name(const char *pattern, const char *name) {
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, FNM_NOESCAPE) == 0;
}

static bool match_comm(const char *pattern, const char *comm) {
    bool is_truncated = strlen(comm) == COMM_SIZE - 1;
    return match_name(pattern, comm) || (is_truncated && text_starts_with(pattern, comm));
}

/* Stops at identity->unit, because units nested in a container or delegated cgroup are not the host's. */
static bool match_unit(const char *pattern, const struct cgroup_identity *identity) {
    if (!identity->unit[0])
        return false;
    auto_free char *copy = mem_strdup(identity->path);
    char *rest = nullptr;
    for (const char *name = strtok_r(copy, "/", &rest); name; name = strtok_r(nullptr, "/", &rest)) {
        name += name[0] == '_';
        if (match_name(pattern, name))
            return true;
        if (strcmp(name, identity->unit) == 0)
            break;
    }
    return false;
}

static bool match_path(const char *pattern, const char *path) {
    return !*pattern || fnmatch(pattern, path, FNM_NOESCAPE | FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}

static bool match_rule(const struct rule *rule, const struct process_status *status,
                       const struct cgroup_identity *identity) {
    switch (rule->kind) {
    case MATCH_COMM:
        return match_comm(rule->pattern, status->comm);
    case MATCH_UNIT:
        return match_unit(rule->pattern, identity);
    case MATCH_CGROUP:
        return match_path(rule->pattern, identity->path) || match_path(rule->pattern, identity->memory_path);
    case MATCH_PID:
        return rule->pid == status->tgid && rule->start_ticks == status->start_ticks;
    default:
        return false;
    }
}

bool matcher_match_status(const struct matcher *matcher, const struct process_status *status,
                          const struct cgroup_identity *identity) {
    for (size_t i = 0; i < matcher->rules.count; i++)
        if (match_rule(&matcher->rules.items[i], status, identity))
            return true;
    return false;
}

/* Matches case-insensitively, because Kubernetes names are always lower case. */
bool matcher_match_pod(const struct matcher *matcher, const struct pod *pod) {
    auto_free char *qualified_name = mem_printf("%s/%s", pod->namespace, pod->name);
    for (size_t i = 0; i < matcher->rules.count; i++) {
        const struct rule *rule = &matcher->rules.items[i];
        const char *name = rule->kind == MATCH_NAMESPACE ? pod->namespace
                           : strchr(rule->pattern, '/')  ? qualified_name
                                                         : pod->name;
        if ((rule->kind == MATCH_NAMESPACE || rule->kind == MATCH_POD) &&
            fnmatch(rule->pattern, name, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

static bool match_process(const struct matcher *matcher, pid_t pid, bool match_unknown_pod) {
    struct process_status status;
    struct cgroup_identity identity = {0};
    if (matcher_is_empty(matcher) || process_read_status(pid, &status) < 0 || status.kernel_thread ||
        process_is_tracer(&status) || (matcher->needs_cgroup && cgroup_identify(pid, &identity) < 0))
        return false;
    if (matcher_match_status(matcher, &status, &identity))
        return true;
    struct pod pod;
    return matcher->needs_pod &&
           (pod_identify(&identity, &pod) == 0 ? matcher_match_pod(matcher, &pod)
                                               : match_unknown_pod && strstr(identity.path, POD_CGROUPS));
}

bool matcher_match_pid(const void *matcher, pid_t pid) {
    return match_process(matcher, pid, false);
}

bool matcher_may_match_pid(const struct matcher *matcher, pid_t pid) {
    return match_process(matcher, pid, true);
}

bool matcher_needs_pods(const struct matcher *matcher) {
    return matcher->needs_pod;
}
