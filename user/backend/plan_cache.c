#include "backend/plan_cache.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "backend/discover.h"
#include "base/hash.h"
#include "base/idmap.h"
#include "base/libc.h"
#include "runtime/registry.h"
#include "symbols/location.h"

constexpr int MAX_PLAIN_FILES = 4096;

struct entry {
    uint32_t id;
    struct plan *plan; /* nullptr for a file without an allocator */
    struct file_traits traits;
    struct idmap *imports;
    bool recent;
};

static void entry_clear(struct entry *entry) {
    plan_free(entry->plan);
    idmap_clear(entry->imports);
    free(entry->imports);
}

struct plan_cache {
    struct modules *modules;
    const struct allocator_hint *hints;
    size_t hint_count;

    pthread_mutex_t lock;
    bool forbids_redirects;
    bool *hint_used;
    struct idmap entries; /* by module id */
};

/* `path` may also be inside a target's container. */
static int open_hinted_module(struct modules *modules, const struct plan_cache_options *options,
                              const char *path, struct module **module) {
    int status = modules_open_path(modules, path, module);
    for (size_t i = 0; status == -ENOENT && i < options->pid_count; i++) {
        scoped(maps_free) struct maps *maps = nullptr;
        for (size_t k = 0; (maps || maps_read(options->pids[i], &maps) == 0) && k < maps->list.count; k++)
            if (strcmp(maps->list.items[k].path, path) == 0)
                return modules_open_mapping(modules, maps->task, &maps->list.items[k], module);
    }
    return status;
}

static int check_hint(const struct plan_cache_options *options, const struct allocator_hint *hint,
                      struct error *error) {
    /* Use a scratch cache: a module keeps its first path, and reports should show the target's path. */
    scoped(modules_free) struct modules *scratch = modules_new();
    scoped(module_unref) struct module *module = nullptr;
    scoped(plan_free) struct plan *plan = nullptr;
    int status = open_hinted_module(scratch, options, hint->path, &module);
    if (status == -ENOENT && options->hints_may_be_absent)
        return 0;
    if (status < 0)
        return error_set(
            error, status,
            "cannot read the allocator %s: %s; --allocator expects an ELF executable or shared library",
            hint->path, strerror(-status));
    if (plan_new(module, hint->prefix, &plan) < 0)
        return error_set(error, -ENOENT,
                         "%s defines no %smalloc; check the prefix of --allocator with `nm %s`", hint->path,
                         hint->prefix, hint->path);
    return 0;
}

int plan_cache_new(struct modules *modules, const struct plan_cache_options *options,
                   struct plan_cache **result, struct error *error) {
    const struct allocator_hint *hints = options->hints;
    size_t hint_count = options->hint_count;
    for (size_t i = 0; i < hint_count; i++) {
        int status = check_hint(options, &hints[i], error);
        if (status < 0)
            return status;
    }
    struct plan_cache *cache = mem_new(struct plan_cache);
    cache->modules = modules;
    cache->forbids_redirects = options->forbids_redirects;
    cache->hints = hints;
    cache->hint_count = hint_count;
    cache->hint_used = mem_alloc(hint_count, sizeof(bool));
    pthread_mutex_init(&cache->lock, nullptr);
    *result = cache;
    return 0;
}

void plan_cache_free(struct plan_cache *cache) {
    if (!cache)
        return;
    struct entry *entry;
    idmap_foreach (&cache->entries, entry) {
        entry_clear(entry);
        free(entry);
    }
    idmap_clear(&cache->entries);
    free(cache->hint_used);
    free(cache);
}

static bool hint_matches(const struct allocator_hint *hint, const struct module *module) {
    struct stat named;
    struct stat mapped;
    return strcmp(hint->path, module_get_path(module)) == 0 ||
           (stat(hint->path, &named) == 0 && fstat(module_get_fd(module), &mapped) == 0 &&
            named.st_dev == mapped.st_dev && named.st_ino == mapped.st_ino);
}

static void record_import(void *context, const char *name) {
    struct entry *entry = context;
    entry->traits.imports_mlockall |= strcmp(name, "mlockall") == 0;
    if (!allocator_is_candidate_symbol(name))
        return;
    idmap_put(entry->imports, hash_text(name, 0), entry->imports);
    entry->traits.imports_rare |= allocator_function_is_rare(name);
}

static struct entry analyze_module(struct plan_cache *cache, struct module *module, size_t *hint) {
    while (*hint < cache->hint_count && !hint_matches(&cache->hints[*hint], module))
        (*hint)++;
    struct entry entry = {
        .id = module_get_id(module),
        .traits = {.is_loader = libc_is_glibc_loader(module_get_soname(module)),
                   .shared_libc =
                       libc_is_glibc(module_get_path(module)) || libc_is_musl(module_get_path(module)),
                   .is_go = runtime_find_by_module(module) == runtime_find_by_name("go")},
    };
    entry.traits.imports = entry.imports = mem_new(struct idmap);
    module_visit_imports(module, record_import, &entry);
    (void)plan_new(module, *hint < cache->hint_count ? cache->hints[*hint].prefix : nullptr, &entry.plan);
    const struct runtime_info *runtime = runtime_get_info(module);
    if (cache->forbids_redirects && runtime && runtime->needs_redirect && entry.plan &&
        entry.plan->allocators.count == 1)
        plan_free(take_ptr(entry.plan));
    if (!entry.plan || entry.plan->c_library)
        entry.traits.hidden_allocator = discover_hidden_allocator(module);
    return entry;
}

static struct entry get_or_create_entry(struct plan_cache *cache, struct module *module) {
    pthread_mutex_lock(&cache->lock);
    struct entry *entry = idmap_get(&cache->entries, module_get_id(module));
    if (!entry) {
        /* Unlock meanwhile: reading a large symbol table is slow, and the ring reader needs the lock. */
        size_t hint = 0;
        pthread_mutex_unlock(&cache->lock);
        struct entry analyzed = analyze_module(cache, module, &hint);
        pthread_mutex_lock(&cache->lock);
        entry = idmap_get(&cache->entries, analyzed.id);
        if (entry) {
            entry_clear(&analyzed);
        } else {
            entry = memcpy(mem_new(struct entry), &analyzed, sizeof(analyzed));
            idmap_put(&cache->entries, entry->id, entry);
        }
        if (hint < cache->hint_count && entry->plan)
            cache->hint_used[hint] = true;
    }
    if (entry->plan && !entry->plan->module)
        entry->plan->module = module_ref(module);
    entry->recent = true;
    struct entry copy = *entry;
    pthread_mutex_unlock(&cache->lock);
    return copy;
}

static struct entry find_entry(struct plan_cache *cache, uint32_t id) {
    pthread_mutex_lock(&cache->lock);
    const struct entry *entry = idmap_get(&cache->entries, id);
    struct entry copy = entry ? *entry : (struct entry){0};
    pthread_mutex_unlock(&cache->lock);
    return copy;
}

static struct entry get_entry_by_id(struct plan_cache *cache, uint32_t id) {
    struct entry known = find_entry(cache, id);
    scoped(module_unref) struct module *module = known.id || !id ? nullptr : modules_find(cache->modules, id);
    return module && module_get_fd(module) >= 0 ? get_or_create_entry(cache, module) : known;
}

const struct plan *plan_cache_get(struct plan_cache *cache, struct module *module) {
    return get_or_create_entry(cache, module).plan;
}

const struct plan *plan_cache_get_by_id(struct plan_cache *cache, uint32_t id) {
    return get_entry_by_id(cache, id).plan;
}

const struct plan *plan_cache_peek(struct plan_cache *cache, uint32_t id) {
    return find_entry(cache, id).plan;
}

struct file_traits plan_cache_get_traits(struct plan_cache *cache, uint32_t id) {
    return get_entry_by_id(cache, id).traits;
}

const struct allocator_hint *plan_cache_find_unused_hint(struct plan_cache *cache) {
    const struct allocator_hint *unused = nullptr;
    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; i < cache->hint_count && !unused; i++)
        if (!cache->hint_used[i])
            unused = &cache->hints[i];
    pthread_mutex_unlock(&cache->lock);
    return unused;
}

void plan_cache_retire(struct plan_cache *cache, bool (*is_in_use)(void *context, const struct plan *plan),
                       void *context) {
    struct idmap kept = {0};
    struct entry *entry;
    pthread_mutex_lock(&cache->lock);
    idmap_foreach (&cache->entries, entry) {
        if (entry->plan && entry->plan->module && !entry->recent && !is_in_use(context, entry->plan))
            module_unref(take_ptr(entry->plan->module));
        if (entry->plan ? modules_contains(cache->modules, entry->id)
                        : entry->recent || cache->entries.count < MAX_PLAIN_FILES) {
            entry->recent = false;
            idmap_put(&kept, entry->id, entry);
        } else {
            entry_clear(entry);
            free(entry);
        }
    }
    idmap_clear(&cache->entries);
    cache->entries = kept;
    pthread_mutex_unlock(&cache->lock);
}

const char *plan_cache_get_function_name(void *cache, uint64_t location) {
    const struct plan *plan = plan_cache_peek(cache, location_get_module(location));
    for (size_t i = 0; plan && i < plan->functions.count; i++)
        if (plan->functions.items[i].entry == location_get_offset(location))
            return plan->functions.items[i].name;
    return nullptr;
}
