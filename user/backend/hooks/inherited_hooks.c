#include "backend/hooks/inherited_hooks.h"

#include "backend/hooks/hook.h"
#include "backend/hooks/installed.h"
#include "base/idmap.h"

constexpr int HOOKS_BETWEEN_SEARCHES = 512;

/*
 * Sets of hook ids. A search can miss a hook whose process forks and exits concurrently, so an id is evicted
 * only after two consecutive misses.
 */
struct inherited_hooks {
    struct idmap recent;   /* found by the last search, or added since */
    struct idmap previous; /* the same, one search earlier */
    size_t added;          /* since the last search */
    uint64_t oldest_start; /* no process that started earlier can have one of these hooks */
};

struct inherited_hooks *inherited_hooks_new(void) {
    struct inherited_hooks *inherited = mem_new(struct inherited_hooks);
    inherited->oldest_start = UINT64_MAX;
    return inherited;
}

void inherited_hooks_free(struct inherited_hooks *inherited) {
    if (!inherited)
        return;
    idmap_clear(&inherited->recent);
    idmap_clear(&inherited->previous);
    free(inherited);
}

bool inherited_hooks_contain(const struct inherited_hooks *inherited, uint64_t identity) {
    return idmap_get(&inherited->recent, identity) || idmap_get(&inherited->previous, identity);
}

/* Returns the id of the first of these hooks in `maps`, or 0. */
static uint64_t find_identity(const struct inherited_hooks *inherited, const struct maps *maps) {
    for (size_t i = 0; i < maps->list.count; i++)
        if (mapping_is_image(&maps->list.items[i]) &&
            inherited_hooks_contain(inherited, maps->list.items[i].inode))
            return maps->list.items[i].inode;
    return 0;
}

/* Adds the ids of the mapped hooks to `found`, and the PIDs that jump to one to `unrestored`. Either may be
 * nullptr. */
static void search_processes(const struct inherited_hooks *inherited, struct idmap *found,
                             pid_list *unrestored) {
    pid_list pids = {0};
    if (inherited->recent.count)
        (void)process_list_all(&pids);
    for (size_t i = 0; i < pids.count; i++) {
        struct process_status status;
        scoped(maps_free) struct maps *maps = nullptr;
        if (process_read_status(pids.items[i], &status) < 0 || status.kernel_thread ||
            status.start_ticks < inherited->oldest_start || maps_read(pids.items[i], &maps) < 0)
            continue;
        uint64_t identity = find_identity(inherited, maps);
        if (identity && found)
            idmap_put(found, identity, found);
        /* A child that was forked between the removal and the unmapping has only the memory. */
        if (identity && unrestored && (hook_is_redirecting(maps) || hook_has_memory(maps)))
            array_push(unrestored, pids.items[i]);
    }
    free(pids.items);
}

void inherited_hooks_add(struct inherited_hooks *inherited, pid_t pid, uint64_t identity) {
    if (++inherited->added > HOOKS_BETWEEN_SEARCHES) {
        struct idmap found = {0};
        search_processes(inherited, &found, nullptr);
        idmap_clear(&inherited->previous);
        inherited->previous = inherited->recent;
        inherited->recent = found;
        inherited->added = 1;
    }
    idmap_put(&inherited->recent, identity, inherited);
    struct process_status status;
    if (process_read_status(pid, &status) == 0)
        inherited->oldest_start = MIN_OF(inherited->oldest_start, status.start_ticks);
}

void inherited_hooks_list(const struct inherited_hooks *inherited, pid_list *pids) {
    search_processes(inherited, nullptr, pids);
}
