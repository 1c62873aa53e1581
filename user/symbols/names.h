/* Symbolizes locations into frames with functions, files and lines. Thread-safe; may be slow. */
#pragma once

#include "model/snapshot.h"
#include "symbols/jit.h"
#include "symbols/module.h"

struct names;

struct names_options {
    const char *const *debug_dirs; /* --debug-dir */
    size_t debug_dir_count;
    /*
     * Returns the name to use for an exact location (an allocator's entry) instead of an alias, or nullptr.
     */
    const char *(*get_preferred_name)(void *context, uint64_t location);
    void *context;
    /* Returns the traits of the runtime that module implements, or zeros. May be nullptr. */
    struct language_traits (*get_language_traits)(struct module *module);
};

NEVER_NULL struct names *names_new(struct modules *modules, const struct names_options *options);
void names_free(struct names *names);
DEFINE_SCOPED(struct names *, names_free)

/* Registers a process while it exists, so that its perf map can be found later. Thread-safe. */
void names_add_process(struct names *names, uint32_t instance, pid_t pid);

/*
 * Sets stack, depth and id of every site from its locations, and adds warnings about unreadable files and
 * unnamed JIT code to each process. Evicts the processes and modules that recent reports do not contain.
 */
void names_resolve(struct names *names, struct snapshot *snapshot);
/* Like names_resolve() for one process, allocating in arena. Evicts nothing. */
void names_resolve_process(struct names *names, struct process *process, struct arena *arena);
