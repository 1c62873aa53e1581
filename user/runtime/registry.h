/*
 * The registry of runtimes. Each has a directory that defines its struct runtime_type. A runtime is
 * identified by the contents of a mapped file, never by the name of a process.
 */
#pragma once

#include "base/text.h"
#include "symbols/jit.h"
#include "symbols/module.h"

/* Only name and title are required. Lists end with nullptr. */
struct runtime_type {
    const char *name;  /* as in struct process, without the version: "java" */
    const char *title; /* as in struct memory_breakdown: "Java" */
    struct language_traits traits;
    const struct language_ops *ops;
    const struct heap_ops *heap_ops;

    /* Detection. A program with another name that links the runtime statically also has its own code. */
    const char *file_pattern; /* extended fnmatch() pattern for the base names of its own files */
    const char *marker;       /* a symbol that only this runtime defines */
    const char *launchers[4]; /* its executable imports one of these functions from its library */
    const char *sections[3];  /* identify a file of any name */
    const char *path_part;    /* in the path of a mapped file, makes heap_ops look for its heap */
    uint64_t heap_address;    /* identifies it if mapped */

    /* Frame classification. */
    const char *libraries[3];           /* prefixes of the base names of its shared libraries */
    const char *directories[3];         /* parts of the paths of its bundled extensions */
    const char *functions[4];           /* prefixes of its native functions, in any file */
    const char *container_functions[4]; /* parts of the names of functions that grow a container */
    bool (*is_standard_library)(const struct frame *frame); /* for a frame of its language */
    bool (*uses_free_list)(const struct site *site);        /* the site's objects are reused without a call */
    const char *allocator;                                  /* the name of its own allocator */
    enum remedy_id allocator_remedy;                        /* for when that is not traced */

    /* Its garbage-collected heap. A site maps that heap if it meets each condition that is set. */
    struct runtime_gc {
        const char *name;         /* as in struct finding: "JVM" */
        enum remedy_id remedy;    /* how to profile it; its parameters are name and the PID */
        const char *functions[6]; /* a part of the name of a function near the top of the stack */
        bool maps_from_own_file;
        uint64_t max_mapping_bytes;
    } gc;
};

extern const struct runtime_type *const runtime_types[]; /* ends with nullptr */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define runtime_foreach(item)                                                                                \
    for (const struct runtime_type *const *item##_slot = runtime_types, *item; (item = *item##_slot);        \
         item##_slot++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* These return nullptr for native code. */
const struct runtime_type *runtime_find_by_module(struct module *module);
/* Considers only the runtimes that have heap_ops if has_heap_ops is set, and otherwise only the others. */
const struct runtime_type *runtime_find_by_maps(const struct maps *maps, bool has_heap_ops);
/* A guess from the base name alone, for a file that cannot be read. */
const struct runtime_type *runtime_find_by_path(const char *path);
/* These need no file and no live process. name is a name with an optional version, a title or a gc.name. */
const struct runtime_type *runtime_find_by_name(const char *name);
const struct runtime_type *runtime_find_by_process(const struct process *process);
const struct runtime_type *runtime_find_by_frame(const struct frame *frame); /* by the frame's module */

/* Whether path, which may be nullptr, is in a package manager's directory. */
static inline bool runtime_is_package_path(const char *path) {
    return text_contains_any(path,
                             STRING_LIST("/site-packages/", "/dist-packages/", "/gems/", "/node_modules/"));
}

/* For struct names_options. */
struct language_traits runtime_get_language_traits(struct module *module);
/* Returns the gc.name of the process's runtime, or nullptr. */
const char *runtime_get_gc_name(const struct process *process);
