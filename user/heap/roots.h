/* Divides memory outside blocks into roots: variables, stack frames, TLS and mappings. */
#pragma once

#include "heap/images.h"
#include "model/path.h"

struct heap_root {
    enum link_kind kind;
    pid_t tid;
    uint64_t end;
    const char *name; /* a symbol or a mapping's path, untrusted; nullptr if it has none */
    const char *module;
    uint64_t offset;  /* in the module; for a mapping, the address; for a stack, the code address */
    bool interpreted; /* a variable of the interpreted program */
};

struct root_map;

/* threads must have been unwound. maps, images and threads must outlive the result. */
NEVER_NULL struct root_map *root_map_new(const struct maps *maps, struct images *images,
                                         const thread_list *threads);
void root_map_free(struct root_map *map);

/* Returns the root that contains location. It also contains all later locations below its end. */
struct heap_root root_map_find(void *root_map, uint64_t location);
struct link root_make_link(const struct heap_root *root, struct images *images, struct arena *arena);
