/* The reference path from a root to some blocks. A list or tree of any size is a single link. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum link_kind {
    LINK_GLOBAL,
    LINK_STACK,
    LINK_TLS,
    LINK_REGISTER,
    LINK_MAPPING,
    LINK_BLOCKS,
    LINK_LOST,
    LINK_CYCLE,
    LINK_KIND_COUNT
};

extern const char *const link_kind_names[LINK_KIND_COUNT];

/* Unknown or inapplicable fields are nullptr or 0. */
struct link {
    enum link_kind kind;
    int32_t tid;        /* stack, tls, register */
    const char *name;   /* of the variable, the function or the mapping */
    const char *module; /* global, tls */
    const char *type;   /* this and the following fields apply to LINK_BLOCKS */
    uint64_t blocks, bytes;
    uint64_t size; /* size of each block; 0 if they differ */
    bool linked;   /* the blocks point to each other, like list or tree nodes */
    uint64_t site; /* id of the allocating site */
};

/* Root first. Empty without a scan. */
struct path {
    struct link *links;
    size_t count;
};
