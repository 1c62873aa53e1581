#include "symbols/symbol_cache.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "symbols/callee.h"
#include "symbols/demangle.h"
#include "symbols/location.h"
#include "symbols/module_private.h"

/* debuginfod timeouts: once for each new module, and again in the final report. */
constexpr uint64_t DOWNLOAD_WAIT_NS = 1000 * NS_PER_MS;
constexpr uint64_t FINAL_DOWNLOAD_WAIT_NS = 5000 * NS_PER_MS;
/* Limit on debug information loaded between reports. Above it, a module is reloaded on demand. */
constexpr uint64_t MAX_CACHED_BYTES = 64 * MIB;

constexpr int MAX_IDLE_REPORTS = 3;

struct symbol_cache {
    struct modules *modules;
    struct names_options options;
    struct debug_search search;
    bool tried_downloads;
    struct idmap entries; /* by module id */
    uint64_t report;
};

struct symbol_cache *symbol_cache_new(struct modules *modules, const struct names_options *options) {
    struct symbol_cache *cache = mem_new(struct symbol_cache);
    cache->modules = modules;
    cache->options = *options;
    cache->search = (struct debug_search){options->debug_dirs, options->debug_dir_count,
                                          roots_open_self(modules_get_roots(modules)), nullptr};
    cache->report = 1;
    return cache;
}

static void entry_free(struct cached_module *entry) {
    debug_info_free(entry->info);
    idmap_clear(&entry->locations);
    idmap_clear(&entry->callees);
    free(entry->unresolved.items);
    arena_free(entry->arena);
    free(entry);
}

void symbol_cache_free(struct symbol_cache *cache) {
    if (!cache)
        return;
    struct cached_module *entry;
    idmap_foreach (&cache->entries, entry)
        entry_free(entry);
    idmap_clear(&cache->entries);
    downloads_free(cache->search.downloads);
    root_unref(cache->search.own_root);
    free(cache);
}

static void init_entry(const struct symbol_cache *cache, struct cached_module *entry, struct module *module) {
    entry->path = text_escape_copy(entry->arena, module->path);
    entry->build_id = module->build_id.hex[0] ? arena_strdup(entry->arena, module->build_id.hex) : nullptr;
    entry->identity = module_compute_identity(module);
    if (cache->options.get_language_traits)
        entry->traits = cache->options.get_language_traits(module);
}

static struct cached_module *get_entry(struct symbol_cache *cache, uint32_t id) {
    struct cached_module *entry = idmap_get(&cache->entries, id);
    if (!entry) {
        entry = mem_new(struct cached_module);
        *entry = (struct cached_module){.id = id, .arena = arena_new()};
        idmap_put(&cache->entries, id, entry);
    }
    if (entry->seen_report != cache->report) {
        entry->seen_report = cache->report;
        entry->reports_unseen = 0;
        entry->warned_process = nullptr;
        entry->module = modules_find(cache->modules, id);
        if (entry->module && !entry->path)
            init_entry(cache, entry, entry->module);
    }
    return entry;
}

struct cached_module *symbol_cache_request(struct symbol_cache *cache, uint64_t location) {
    struct cached_module *entry = get_entry(cache, location_get_module(location));
    if (!idmap_get(&entry->locations, location)) {
        struct cached_location *cached = arena_array(entry->arena, struct cached_location, 1);
        uint64_t within_module = location_get_offset(location) | (location & LOCATION_EXACT);
        cached->location = location;
        cached->identity = hash_bytes(&within_module, sizeof(within_module), entry->identity);
        idmap_put(&entry->locations, location, cached);
        array_push(&entry->unresolved, cached);
    }
    return entry;
}

static const char *get_read_error(const struct module *module) {
    if (module->fd >= 0)
        return module->native ? "the file was overwritten while mapped"
                              : "the file is for another architecture";
    if (module->open_error == -ESTALE)
        return "the file was deleted or replaced before it could be opened";
    return module->open_error == -ENOEXEC ? "the file is corrupt or not ELF" : strerror(-module->open_error);
}

static void load_debug_info(struct symbol_cache *cache, struct cached_module *entry) {
    struct module *module = entry->module;
    Elf *elf = module ? module_open_elf(module) : nullptr;
    struct debug_query query = {
        .path = module ? module->path : "",
        .build_id = entry->build_id ? entry->build_id : "",
        .root = module && module->root ? module->root : cache->search.own_root,
    };
    entry->info = debug_info_new(&cache->search, &query, elf);
    if (entry->warnings.count)
        return;
    if (module && !elf && debug_info_lacks_dwarf(entry->info))
        warnings_add(&entry->warnings, entry->arena,
                     WARNING(WARNING_UNREADABLE_FILE, module->path, get_read_error(module)));
    else if (module && module_eh_frame_is_corrupt(module))
        warnings_add(&entry->warnings, entry->arena, WARNING(WARNING_EH_FRAME_CORRUPT, module->path));
}

static void resolve_location(struct symbol_cache *cache, struct cached_module *entry,
                             struct cached_location *cached) {
    bool exact = cached->location & LOCATION_EXACT;
    cached->callee_resolved = false;
    cached->names =
        debug_info_symbolize(entry->info, location_get_offset(cached->location), exact, entry->arena);
    const char *preferred = exact && cache->options.get_preferred_name
                                ? cache->options.get_preferred_name(cache->options.context, cached->location)
                                : nullptr;
    if (!preferred)
        return;
    /* An allocator's entry represents the whole call, so drop frames inlined at its first instruction. */
    cached->names = (struct frame_chain){&cached->names.frames[cached->names.count - 1], 1};
    cached->names.frames[0].function = demangle_symbol(entry->arena, preferred);
}

/* Returns whether a download was started. */
static bool request_download(struct symbol_cache *cache, struct cached_module *entry) {
    if (entry->requested || !entry->build_id || !debug_info_lacks_dwarf(entry->info))
        return false;
    if (!cache->tried_downloads)
        cache->search.downloads = downloads_new();
    cache->tried_downloads = entry->requested = true;
    entry->downloading = cache->search.downloads != nullptr;
    if (entry->downloading)
        downloads_request(cache->search.downloads, entry->build_id);
    return entry->downloading;
}

static uint64_t count_loaded_bytes(const struct symbol_cache *cache) {
    uint64_t bytes = 0;
    const struct cached_module *entry;
    idmap_foreach (&cache->entries, entry)
        bytes += entry->info ? debug_info_get_size(entry->info) : 0;
    return bytes;
}

static int compare_locations(const void *left, const void *right) {
    uint64_t a = location_get_offset((*(struct cached_location *const *)left)->location);
    uint64_t b = location_get_offset((*(struct cached_location *const *)right)->location);
    return (a > b) - (a < b);
}

static bool resolve_new_locations(struct symbol_cache *cache, struct cached_module *entry) {
    if (!entry->unresolved.count)
        return false;
    if (!entry->info)
        load_debug_info(cache, entry);
    /* Sorting by offset groups the locations by unit, so each line table is expanded once. */
    qsort(entry->unresolved.items, entry->unresolved.count, sizeof(*entry->unresolved.items),
          compare_locations);
    for (size_t i = 0; i < entry->unresolved.count; i++)
        resolve_location(cache, entry, entry->unresolved.items[i]);
    entry->unresolved.count = 0;
    if (!entry->warnings.count && debug_info_get_warning(entry->info))
        warnings_add(&entry->warnings, entry->arena, *debug_info_get_warning(entry->info));
    entry->reports_without_lookup = 0;
    bool started = request_download(cache, entry);
    if (count_loaded_bytes(cache) > MAX_CACHED_BYTES)
        debug_info_free(take_ptr(entry->info));
    return started;
}

static void apply_download(struct symbol_cache *cache, struct cached_module *entry) {
    entry->downloading = false;
    auto_close int fd = downloads_open(cache->search.downloads, entry->build_id);
    if (fd < 0)
        return;
    debug_info_free(take_ptr(entry->info));
    entry->warnings.count = 0;
    struct cached_location *cached;
    idmap_foreach (&entry->locations, cached)
        array_push(&entry->unresolved, cached);
    (void)resolve_new_locations(cache, entry);
}

void symbol_cache_update(struct symbol_cache *cache, bool final) {
    bool started = false;
    struct cached_module *entry;
    idmap_foreach (&cache->entries, entry)
        started |= resolve_new_locations(cache, entry);
    struct downloads *downloads = cache->search.downloads;
    if (!downloads)
        return;
    if (started || final)
        downloads_wait(downloads, clock_now_ns() + (final ? FINAL_DOWNLOAD_WAIT_NS : DOWNLOAD_WAIT_NS));
    idmap_foreach (&cache->entries, entry)
        if (entry->downloading && entry->module && !downloads_is_pending(downloads, entry->build_id))
            apply_download(cache, entry);
}

const struct cached_location *symbol_cache_get(struct symbol_cache *cache, uint64_t location,
                                               struct arena *arena, struct cached_module **result) {
    struct cached_module *entry = *result = idmap_get(&cache->entries, location_get_module(location));
    struct cached_location *cached = idmap_get(&entry->locations, location);
    if (cached->copied_report == cache->report)
        return cached;
    if (entry->copied_report != cache->report) {
        entry->path_copy = arena_strdup(arena, entry->path);
        entry->build_id_copy = arena_strdup(arena, entry->build_id);
    }
    entry->copied_report = cached->copied_report = cache->report;
    cached->copies = arena_copy(arena, cached->names.frames, cached->names.count, sizeof(struct frame));
    for (struct frame *frame = cached->copies; frame < cached->copies + cached->names.count; frame++) {
        frame->function = arena_strdup(arena, frame->function);
        frame->aliases = arena_strdup(arena, frame->aliases);
        frame->callee = arena_strdup(arena, frame->callee);
        frame->file = arena_strdup(arena, frame->file);
        frame->module = entry->path_copy;
        frame->build_id = entry->build_id_copy;
        frame->interpreter = entry->traits.language != LANGUAGE_NATIVE;
    }
    return cached;
}

void symbol_cache_resolve_callee(struct symbol_cache *cache, uint64_t location) {
    struct cached_module *entry = idmap_get(&cache->entries, location_get_module(location));
    struct cached_location *cached = idmap_get(&entry->locations, location);
    if (!cached->callee_resolved && entry->module)
        cached->names.frames[0].callee =
            callee_get_name(entry->module, location_get_offset(location), &entry->callees, entry->arena);
    cached->callee_resolved = true;
}

void symbol_cache_end_report(struct symbol_cache *cache) {
    struct cached_module *entry;
    idmap_foreach (&cache->entries, entry)
        module_unref(take_ptr(entry->module));
    cache->report++;
}

void symbol_cache_evict_unused(struct symbol_cache *cache) {
    ARRAY(struct cached_module *) evicted = {0};
    struct cached_module *entry;
    idmap_foreach (&cache->entries, entry) {
        if (entry->reports_without_lookup++ >= MAX_IDLE_REPORTS)
            debug_info_free(take_ptr(entry->info));
        if (entry->reports_unseen++ >= MAX_IDLE_REPORTS)
            array_push(&evicted, entry);
    }
    for (size_t i = 0; i < evicted.count; i++)
        entry_free(idmap_remove(&cache->entries, evicted.items[i]->id));
    free(evicted.items);
}
