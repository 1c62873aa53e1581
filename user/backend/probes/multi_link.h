/* Creates multi-uprobe links with the raw system call, since libbpf 1.1 does not support them. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct multi_link {
    int program;
    const char *path;
    const uint64_t *offsets, *cookies;
    uint32_t count;
    pid_t pid; /* 0 for every process */
};

/* Returns the link's descriptor, for unkillable_close(). */
[[nodiscard]] int multi_link_create(const struct multi_link *request);
