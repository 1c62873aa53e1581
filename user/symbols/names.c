#include "symbols/names.h"

#include <string.h>

#include "base/hash.h"
#include "base/text.h"
#include "symbols/jit.h"
#include "symbols/location.h"
#include "symbols/module_private.h"
#include "symbols/positions.h"
#include "symbols/symbol_cache.h"

/* A process is registered before the first snapshot that lists it arrives. */
constexpr int UNLISTED_REPORTS = 4;
constexpr int MAX_MODULE_WARNINGS = 10;

struct known_process {
    uint32_t instance;
    struct jit *jit;
    unsigned unlisted_reports;
};

typedef ARRAY(struct known_process *) known_process_list;

struct names {
    struct modules *modules;

    pthread_mutex_t resolve_lock; /* protects the following fields */
    struct symbol_cache *cache;
    struct idmap processes; /* by instance */
    ARRAY(const struct frame *) stack;
    struct idmap source_frames; /* by location, in the current snapshot */

    pthread_mutex_t lock; /* protects pending */
    known_process_list pending;
};

struct names *names_new(struct modules *modules, const struct names_options *options) {
    struct names *names = mem_new(struct names);
    names->modules = modules;
    names->cache = symbol_cache_new(modules, options);
    (void)pthread_mutex_init(&names->resolve_lock, nullptr);
    (void)pthread_mutex_init(&names->lock, nullptr);
    return names;
}

static struct known_process *known_process_new(struct names *names, uint32_t instance, pid_t pid) {
    struct known_process *process = mem_new(struct known_process);
    *process =
        (struct known_process){.instance = instance, .jit = jit_new(modules_get_roots(names->modules), pid)};
    return process;
}

static void known_process_free(struct known_process *process) {
    if (process)
        jit_free(process->jit);
    free(process);
}

static void drain_pending(struct names *names) {
    (void)pthread_mutex_lock(&names->lock);
    known_process_list pending = names->pending;
    names->pending = (known_process_list){0};
    (void)pthread_mutex_unlock(&names->lock);
    for (size_t i = 0; i < pending.count; i++) {
        known_process_free(idmap_get(&names->processes, pending.items[i]->instance));
        idmap_put(&names->processes, pending.items[i]->instance, pending.items[i]);
    }
    free(pending.items);
}

void names_free(struct names *names) {
    if (!names)
        return;
    drain_pending(names);
    struct known_process *process;
    idmap_foreach (&names->processes, process)
        known_process_free(process);
    idmap_clear(&names->processes);
    symbol_cache_free(names->cache);
    free(names->stack.items);
    (void)pthread_mutex_destroy(&names->resolve_lock);
    (void)pthread_mutex_destroy(&names->lock);
    free(names);
}

void names_add_process(struct names *names, uint32_t instance, pid_t pid) {
    struct known_process *process = known_process_new(names, instance, pid);
    (void)pthread_mutex_lock(&names->lock);
    array_push(&names->pending, process);
    (void)pthread_mutex_unlock(&names->lock);
}

static struct jit *get_jit(struct names *names, const struct process *process) {
    struct known_process *known = idmap_get(&names->processes, process->instance);
    if (!known) {
        /* An exited process's PID may have been reused. */
        known =
            known_process_new(names, process->instance, process->state == STATE_RUNNING ? process->pid : 0);
        idmap_put(&names->processes, process->instance, known);
    }
    known->unlisted_reports = 0;
    return known->jit;
}

static void evict_unlisted(struct names *names) {
    known_process_list evicted = {0};
    struct known_process *process;
    idmap_foreach (&names->processes, process)
        if (++process->unlisted_reports > UNLISTED_REPORTS)
            array_push(&evicted, process);
    for (size_t i = 0; i < evicted.count; i++)
        known_process_free(idmap_remove(&names->processes, evicted.items[i]->instance));
    free(evicted.items);
}

static void request_locations(struct names *names, struct process *process, struct arena *arena) {
    struct jit *jit = get_jit(names, process);
    struct language_traits traits = {};
    for (const struct site *site = process->sites; site < process->sites + process->site_count; site++) {
        for (size_t i = 0; i < site->stack.location_count; i++) {
            if (location_is_source(site->stack.locations[i]))
                continue;
            if (!location_get_module(site->stack.locations[i])) {
                jit_request_location(jit, site->stack.locations[i]);
                continue;
            }
            const struct cached_module *entry = symbol_cache_request(names->cache, site->stack.locations[i]);
            traits = entry->traits.language ? entry->traits : traits;
        }
    }
    jit_update(jit, traits, process, arena);
}

/* The context for symbolizing one process's sites. */
struct job {
    struct names *names;
    struct process *process;
    const struct jit *jit;
    struct arena *arena;
    unsigned warning_count;
};

static void add_module_warning(struct job *job, struct cached_module *entry) {
    if ((!entry->warnings.count && !entry->downloading) || entry->warned_process == job->process)
        return;
    entry->warned_process = job->process;
    if (job->warning_count++ >= MAX_MODULE_WARNINGS)
        return;
    warnings_add(&job->process->warnings, job->arena,
                 entry->warnings.count ? entry->warnings.items[0]
                                       : WARNING(WARNING_DEBUGINFOD_PENDING, entry->path));
}

static const struct frame *get_source_frame(struct job *job, uint64_t location) {
    struct frame *frame = idmap_get(&job->names->source_frames, location);
    if (frame)
        return frame;
    struct position position = positions_get(modules_get_positions(job->names->modules), location);
    frame = arena_array(job->arena, struct frame, 1);
    *frame = (struct frame){.function = arena_strdup(job->arena, position.function),
                            .file = arena_strdup(job->arena, position.file),
                            .line = position.line,
                            .language = position.language};
    idmap_put(&job->names->source_frames, location, frame);
    return frame;
}

static void resolve_site(struct job *job, struct site *site) {
    struct names *names = job->names;
    uint64_t id = (uint64_t)site->kind << 1 | site->stack.complete;
    names->stack.count = 0;
    for (size_t i = 0; i < site->stack.location_count; i++) {
        uint64_t identity = site->stack.locations[i];
        if (location_get_module(site->stack.locations[i])) {
            const char *callee = i ? names->stack.items[names->stack.count - 1]->function : nullptr;
            if ((i == 1 && site->kind == KIND_HEAP) || (callee && text_starts_with(callee, "operator new(")))
                symbol_cache_resolve_callee(names->cache, site->stack.locations[i]);
            struct cached_module *entry;
            const struct cached_location *cached =
                symbol_cache_get(names->cache, site->stack.locations[i], job->arena, &entry);
            /* For a mapping site, the first frame is the called function, without its inlined frames. */
            bool called = i == 0 && kind_is_mapping(site->kind);
            for (size_t j = called ? cached->names.count - 1 : 0; j < cached->names.count; j++)
                array_push(&names->stack, &cached->copies[j]);
            add_module_warning(job, entry);
            identity = cached->identity;
        } else if (location_is_source(site->stack.locations[i])) {
            array_push(&names->stack, get_source_frame(job, site->stack.locations[i]));
        } else {
            array_push(&names->stack, jit_get_frame(job->jit, site->stack.locations[i]));
            site->stack.complete &= !jit_omits_frame_pointers(job->jit);
        }
        id = hash_bytes(&identity, sizeof(identity), id);
    }
    site->id = id;
    site->stack.frames =
        arena_copy(job->arena, names->stack.items, names->stack.count, sizeof(*site->stack.frames));
    site->stack.depth = names->stack.count;
}

/* An ordering that is stable across reports, with earlier module ids first. */
static bool is_ordered_before(const struct site *a, const struct site *b) {
    for (size_t i = 0; i < a->stack.location_count && i < b->stack.location_count; i++)
        if (a->stack.locations[i] != b->stack.locations[i])
            return a->stack.locations[i] < b->stack.locations[i];
    return a->stack.location_count < b->stack.location_count;
}

/* Two copies of one library can give two sites the same id. */
static void make_ids_unique(struct process *process) {
    struct idmap sites_by_id = {0};
    for (size_t i = 0; i < process->site_count; i++) {
        struct site *site = &process->sites[i];
        for (struct site *existing; (existing = idmap_get(&sites_by_id, site->id));) {
            if (is_ordered_before(site, existing)) {
                idmap_put(&sites_by_id, site->id, site);
                site = existing;
            }
            site->id = hash_bytes(&site->id, sizeof(site->id), 0);
        }
        idmap_put(&sites_by_id, site->id, site);
    }
    idmap_clear(&sites_by_id);
}

static void resolve_processes(struct names *names, struct process *processes, size_t count,
                              struct arena *arena, bool final) {
    drain_pending(names);
    for (size_t i = 0; i < count; i++)
        request_locations(names, &processes[i], arena);
    symbol_cache_update(names->cache, final);

    for (struct process *process = processes; process < processes + count; process++) {
        struct job job = {names, process, get_jit(names, process), arena, 0};
        for (size_t j = 0; j < process->site_count; j++)
            resolve_site(&job, &process->sites[j]);
        make_ids_unique(process);
    }
    idmap_clear(&names->source_frames);
    symbol_cache_end_report(names->cache);
}

void names_resolve(struct names *names, struct snapshot *snapshot) {
    (void)pthread_mutex_lock(&names->resolve_lock);
    resolve_processes(names, snapshot->processes, snapshot->process_count, snapshot->arena, snapshot->final);
    symbol_cache_evict_unused(names->cache);
    evict_unlisted(names);
    modules_end_report(names->modules);
    (void)pthread_mutex_unlock(&names->resolve_lock);
}

void names_resolve_process(struct names *names, struct process *process, struct arena *arena) {
    (void)pthread_mutex_lock(&names->resolve_lock);
    resolve_processes(names, process, 1, arena, false);
    (void)pthread_mutex_unlock(&names->resolve_lock);
}
