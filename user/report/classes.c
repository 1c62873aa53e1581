#include "report/classes.h"

#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "base/idmap.h"

static int compare_by_rank(const void *left, const void *right) {
    const struct class_total *a = left;
    const struct class_total *b = right;
    if (a->rank != b->rank)
        return a->rank > b->rank ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int compare_leaks_first(const void *left, const void *right) {
    const struct class_total *a = left;
    const struct class_total *b = right;
    if (a->leaking != b->leaking)
        return a->leaking ? -1 : 1;
    if (a->growth != b->growth)
        return a->growth > b->growth ? -1 : 1;
    return compare_by_rank(a, b);
}

class_list classes_sum_sites(const struct snapshot *selected, const struct process *process,
                             struct view view) {
    const struct process *whole =
        process->unlisted_sites ? &selected->parent->processes[process - selected->processes] : process;
    class_list classes = {mem_alloc(whole->site_count, sizeof(struct class_total)), 0, whole->site_count};
    struct idmap by_name = {0};
    for (const struct site *site = whole->sites; site < whole->sites + whole->site_count; site++) {
        if (!view_includes_site(view.scope, site))
            continue;
        const char *name = site->stack.depth && site->stack.frames[0]->function
                               ? site->stack.frames[0]->function
                               : "(unknown)";
        struct class_total *total = idmap_get(&by_name, hash_text(name, 0));
        if (!total) {
            total = &classes.items[classes.count++];
            total->name = name;
            idmap_put(&by_name, hash_text(name, 0), total);
        }
        allocation_totals_add(&total->live, site->usage.live);
        total->change_bytes += site->usage.change_bytes;
        total->leaking |= site_is_leaking(site);
        total->growth += site_is_leaking(site) ? fmax(site->analysis.growth, 0) : 0;
        total->rank = selected->difference ? fabs((double)total->change_bytes)
                                           : total->rank + (double)view_measure_site(view, site);
    }
    idmap_clear(&by_name);
    bool by_size = selected->difference || view.scope == VIEW_ALLOCATED;
    qsort(classes.items, classes.count, sizeof(*classes.items),
          by_size ? compare_by_rank : compare_leaks_first);
    return classes;
}
