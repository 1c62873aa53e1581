/*
 * Caches the symbolized frames of every module location seen in a stack. The frames are small and stay
 * cached; the debug information is large, and stays loaded only while new locations appear.
 */
#pragma once

#include "base/idmap.h"
#include "symbols/debug_info.h"
#include "symbols/names.h"

struct symbol_cache;

struct cached_location {
    uint64_t location;
    uint64_t identity; /* stable across runs for this location in this build */
    struct frame_chain names;
    struct frame *copies; /* copies of names, in the snapshot of copied_report */
    uint64_t copied_report;
    bool callee_resolved;
};

/* The cached state of one module. */
struct cached_module {
    struct warnings warnings; /* at most one, about an unreadable file */
    bool downloading;
    struct language_traits traits; /* of the runtime that this module implements */
    const void *warned_process;    /* for the caller's use */

    uint32_t id;
    struct module *module; /* referenced during a report; nullptr if it is no longer known */
    struct arena *arena;
    const char *path, *build_id;
    uint64_t identity;
    struct idmap locations;
    struct idmap callees; /* cache for callee_get_name() */
    ARRAY(struct cached_location *) unresolved;
    struct debug_info *info;
    bool requested;
    uint64_t seen_report, copied_report; /* report numbers */
    unsigned reports_unseen, reports_without_lookup;
    const char *path_copy, *build_id_copy;
};

NEVER_NULL struct symbol_cache *symbol_cache_new(struct modules *modules,
                                                 const struct names_options *options);
void symbol_cache_free(struct symbol_cache *cache);

/* Call order in each report: request (for every location), update, get, end_report. */
NEVER_NULL struct cached_module *symbol_cache_request(struct symbol_cache *cache, uint64_t location);
void symbol_cache_update(struct symbol_cache *cache, bool final);
/* The frame copies are allocated in arena, which must be the same throughout a report. */
NEVER_NULL const struct cached_location *symbol_cache_get(struct symbol_cache *cache, uint64_t location,
                                                          struct arena *arena, struct cached_module **entry);
/* Call before the first symbol_cache_get() of a location that calls operator new. */
void symbol_cache_resolve_callee(struct symbol_cache *cache, uint64_t location);
void symbol_cache_end_report(struct symbol_cache *cache);
/* Call after a report that covers every process. */
void symbol_cache_evict_unused(struct symbol_cache *cache);
