/* Caches one plan per file. Thread-safe. */
#pragma once

#include "backend/plan.h"
#include "base/error.h"
#include "base/idmap.h"

struct plan_cache;

struct allocator_hint {
    const char *path;
    const char *prefix; /* "" for none */
};

struct plan_cache_options {
    const struct allocator_hint *hints; /* --allocator */
    size_t hint_count;
    const pid_t *pids; /* a hint's path may be that of a mapping in one of these processes */
    size_t pid_count;
    bool hints_may_be_absent;
    bool forbids_redirects; /* omits a runtime allocator that needs redirection */
};

/* Rejects a hint whose file is missing or has no matching allocator. */
[[nodiscard]] int plan_cache_new(struct modules *modules, const struct plan_cache_options *options,
                                 struct plan_cache **cache, struct error *error);
void plan_cache_free(struct plan_cache *cache);

/*
 * Returns nullptr for a file without an allocator. The module stays open until the second
 * plan_cache_retire().
 */
const struct plan *plan_cache_get(struct plan_cache *cache, struct module *module);
/* Look up by module id. Only the first analyzes an uncached file. The plan's module may be closed. */
const struct plan *plan_cache_get_by_id(struct plan_cache *cache, uint32_t module_id);
const struct plan *plan_cache_peek(struct plan_cache *cache, uint32_t module_id);

struct file_traits {
    bool is_loader, is_go;
    bool shared_libc;  /* musl's libc is also its loader */
    bool imports_rare; /* see allocator_function_is_rare() */
    bool imports_mlockall;
    const char *hidden_allocator; /* a statically linked allocator that cannot be probed, or nullptr */
    /* Imports that may be allocator functions, keyed by hash_text(). Valid until plan_cache_retire(). */
    const struct idmap *imports;
};

/* Analyzes the file if it is not cached. */
struct file_traits plan_cache_get_traits(struct plan_cache *cache, uint32_t module_id);

/* A hint that no file has matched so far, or nullptr. */
const struct allocator_hint *plan_cache_find_unused_hint(struct plan_cache *cache);

/*
 * Closes the files that plan_cache_get() has not returned since the last call, unless `is_in_use`. Evicts the
 * plans of files that no process maps and no report references.
 */
void plan_cache_retire(struct plan_cache *cache, bool (*is_in_use)(void *context, const struct plan *plan),
                       void *context);

/* Callback for names_options: returns the table name of the allocator function at `location`. */
const char *plan_cache_get_function_name(void *cache, uint64_t location);
