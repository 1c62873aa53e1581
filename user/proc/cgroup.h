/* A process's cgroup identity and available memory. Supports cgroup v1, v2 and hybrid. */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

/* The strings are untrusted, and "" if not applicable. */
struct cgroup_identity {
    char path[PATH_MAX];        /* in the first hierarchy where it is not the root: v2, systemd, memory */
    char unit[256];             /* the systemd unit */
    char container[65];         /* the id given by Docker, containerd, CRI-O, Podman, LXC or systemd-nspawn */
    char memory_path[PATH_MAX]; /* in the memory controller's hierarchy, which under v1 may differ */
};

[[nodiscard]] int cgroup_identify(pid_t pid, struct cgroup_identity *identity);
/*
 * Gets the bytes available under the tightest limit: pid's cgroup (v1 or v2), an ancestor, or the machine.
 * Reclaimable cache counts as available; swap does not.
 */
[[nodiscard]] int cgroup_get_available_memory(pid_t pid, uint64_t *bytes);

/* Parses text in the format of /proc/PID/cgroup. */
void cgroup_parse(FILE *membership, struct cgroup_identity *identity);
/* Checks only memory_path and its ancestors; mounts is mountinfo text. UINT64_MAX if none has a limit. */
uint64_t cgroup_read_available_bytes(FILE *mounts, const char *memory_path);
