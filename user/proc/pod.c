#include "proc/pod.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "base/text.h"

/* The kubelet truncates a link's name so that, with ".log", it has at most NAME_MAX bytes. */
constexpr size_t MAX_STEM_LENGTH = NAME_MAX - (sizeof(".log") - 1);
constexpr size_t MIN_UNIQUE_ID_LENGTH = 8;

/* Kubernetes names cannot contain underscores. */
static bool parse_link_name(const char *name, const char *container_id, struct pod *pod) {
    auto_free char *suffix = mem_printf("-%s.log", container_id);
    if (!text_ends_with(name, suffix))
        return false;
    auto_free char *names = mem_printf("%.*s", (int)(strlen(name) - strlen(suffix)), name);
    return sscanf(names, "%253[^_]_%63[^_]_%63[^_]", pod->name, pod->namespace, pod->container_name) == 3;
}

/* A pod's cgroup is named podUID. The systemd driver replaces the UID's hyphens with underscores. */
static bool is_in_pod_cgroup(const char *cgroup_path, const char *uid) {
    auto_free char *name = mem_printf("pod%s", uid);
    if (strstr(cgroup_path, name))
        return true;
    for (char *hyphen = name; (hyphen = strchr(hyphen, '-'));)
        *hyphen = '_';
    return strstr(cgroup_path, name);
}

/* Takes the names from the link's target, and matches what remains of the ID, or else the pod's UID. */
static bool parse_truncated_link(DIR *links, const char *name, const struct cgroup_identity *cgroup,
                                 struct pod *pod) {
    char target[PATH_MAX] = "", uid[64];
    if (strlen(name) != NAME_MAX || readlinkat(dirfd(links), name, target, sizeof(target) - 1) < 0)
        return false;
    const char *slash = target + strlen(target);
    for (int i = 0; i < 3 && slash; i++)
        slash = memrchr(target, '/', (size_t)(slash - target));
    if (!slash || sscanf(slash, "/%63[^_]_%253[^_]_%63[^/]/%63[^/]", pod->namespace, pod->name, uid,
                         pod->container_name) != 4)
        return false;
    auto_free char *stem =
        mem_printf("%s_%s_%s-%s", pod->name, pod->namespace, pod->container_name, cgroup->container);
    if (strncmp(stem, name, MAX_STEM_LENGTH) != 0)
        return false;
    if (strlen(stem) - strlen(cgroup->container) + MIN_UNIQUE_ID_LENGTH <= MAX_STEM_LENGTH)
        return true;
    pod->container_name[0] = '\0';
    return is_in_pod_cgroup(cgroup->path, uid);
}

int pod_identify_in(const char *directory, const struct cgroup_identity *cgroup, struct pod *result) {
    auto_closedir DIR *links = *cgroup->container ? opendir(directory) : nullptr;
    int status = -ENOENT;
    for (const struct dirent *entry; links && (entry = readdir(links));) {
        struct pod pod;
        if (!parse_link_name(entry->d_name, cgroup->container, &pod) &&
            !parse_truncated_link(links, entry->d_name, cgroup, &pod))
            continue;
        *result = pod;
        status = 0;
        if (*pod.container_name)
            break;
    }
    return status;
}

int pod_identify(const struct cgroup_identity *cgroup, struct pod *pod) {
    return pod_identify_in(POD_LOG_LINKS, cgroup, pod);
}
