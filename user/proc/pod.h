/*
 * Finds a container's Kubernetes pod without the API server: the kubelet creates a link to each container's
 * log, named POD_NAMESPACE_CONTAINER-ID.log, whose target is .../NAMESPACE_POD_UID/CONTAINER/RESTARTS.log.
 */
#pragma once

#include "proc/cgroup.h"

#define POD_LOG_LINKS "/var/log/containers"
/* The cgroup of every pod has this in its path. */
#define POD_CGROUPS "kubepods"

/* Untrusted. The sizes are Kubernetes's own limits. */
struct pod {
    char name[254], namespace[64], container_name[64];
};

/*
 * Returns -ENOENT if cgroup's container is in no pod, or has only just started. container_name is "" if the
 * names are so long that the link keeps too little of the ID to distinguish the pod's containers.
 */
[[nodiscard]] int pod_identify(const struct cgroup_identity *cgroup, struct pod *pod);
[[nodiscard]] int pod_identify_in(const char *directory, const struct cgroup_identity *cgroup,
                                  struct pod *pod);
