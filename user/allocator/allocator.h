/* The registry of allocators. Each has a directory that defines its struct allocator. */
#pragma once

#include <stdint.h>

#include "base/arena.h"
#include "calls.h"

struct heap;

struct allocator_function {
    const char *symbol; /* without the allocator's prefix */
    const char *name;   /* display name of a C++ operator, whose symbol takes no prefix */
    struct call_shape shape;
    bool may_throw;
    const char *required_symbol; /* the row applies only if the file also defines this symbol; or nullptr */
};

struct allocator {
    const char *name;
    const char *markers[6];        /* a file that defines one of these symbols contains this allocator */
    const char *prefixes[4];       /* function name prefixes, in addition to the empty prefix */
    const char *prefix_markers[2]; /* a custom prefix is accepted if both of these symbols exist with it */
    /* Soname prefix of its dedicated library, if any; all mappings made there are internal. */
    const char *soname;
    const char *internals[6];  /* fnmatch() patterns of the functions that map its memory */
    const char *slow_paths[6]; /* patterns of the functions called when its fast paths are inlined */
    bool c_library;            /* C++ new and delete in the same file are wrappers around malloc */
    const char *signature;     /* a string that identifies it in a stripped program */
    const char *unused_if_exported,
        *used_if_exported; /* the allocator is unused if only the first is exported */
    /* Ends with an empty row, or is nullptr. Of several names for one address, the first is used. */
    const struct allocator_function *functions;
    const char *rare_functions[9];        /* patterns; see allocator_function_is_rare() */
    const char *startup_leaks[3];         /* functions that leak one block at startup */
    const char *startup_rule;             /* the name of the built-in suppression for them */
    bool (*is_library)(const char *path); /* for a library that soname cannot describe */

    void (*walk_heap)(struct heap *heap); /* nullptr if its heap cannot be read */
    /* How to release free heap, of which a trim would return the size `trimmable`. Required with walk_heap.
     */
    const char *(*format_free_advice)(struct arena *arena, const char *trimmable, bool can_trim,
                                      uint64_t arena_count);
    unsigned header_bytes; /* nonzero if its own code references a block by a header of this size */
};

extern const struct allocator *const allocators[]; /* ends with nullptr */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define allocator_foreach(item)                                                                              \
    for (const struct allocator *const *item##_slot = allocators, *item; (item = *item##_slot); item##_slot++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These return nullptr if nothing matches. path, which may be nullptr, is that of a dedicated library. */
const struct allocator *allocator_find_by_name(const char *name);
const struct allocator *allocator_find_by_library(const char *path);

/* A fast prefilter for symbol names, since a large program has millions. */
bool allocator_is_candidate_symbol(const char *name);
/*
 * Whether few programs call this function. Perf-event probes are slow to remove, so with those, a rare
 * function in an allocator library is probed only in a process that imports a rare function.
 */
bool allocator_function_is_rare(const char *symbol);
/* Whether `name`, without its allocator prefix, probably allocates or frees memory. */
bool allocator_is_memory_function(const char *name);
