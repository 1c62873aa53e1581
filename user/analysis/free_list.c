/*
 * A runtime may keep freed objects on free lists, and reuse them without an allocator call. A leak that
 * consumes them makes the line that first allocated them appear to leak too.
 */

#include "analysis/group_private.h"
#include "base/text.h"
#include "runtime/registry.h"

static bool is_reusable(const struct site *site) {
    runtime_foreach (type)
        if (type->uses_free_list && type->uses_free_list(site))
            return true;
    return false;
}

/* Live bytes of some sites, and the live and allocated bytes of their free-list objects. */
struct reuse_stats {
    uint64_t bytes, reusable_bytes, allocated_bytes;
};

static void add_reuse_stats(struct reuse_stats *stats, const struct site *site) {
    stats->bytes += site->usage.live.bytes;
    if (is_reusable(site)) {
        stats->reusable_bytes += site->usage.live.bytes;
        stats->allocated_bytes += site->usage.allocated.bytes;
    }
}

static bool is_free_list_source(const struct reuse_stats *stats) {
    return stats->reusable_bytes && stats->reusable_bytes >= stats->bytes / 10 * 9 &&
           stats->reusable_bytes <= stats->allocated_bytes / 2;
}

static bool is_growing_with_free_lists(const struct site_group *group) {
    const struct site_item *item = group->items.at;
    runtime_foreach (type)
        if (type->uses_free_list && group->verdict == VERDICT_GROWING && item->site->stack.depth &&
            item->site->stack.frames[item->culprit]->language == type->traits.language)
            return true;
    return false;
}

void free_list_merge_groups(struct grouping *grouping) {
    struct site_group *groups = grouping->groups.items;
    scoped(arena_free) struct arena *arena = arena_new();
    struct idmap stats_by_id = {0}; /* keyed by group id */
    struct idmap consumers = {0};   /* keyed by process instance */
    for (size_t i = 0; i < grouping->groups.count; i++) {
        if (!is_growing_with_free_lists(&groups[i]))
            continue;
        if (!idmap_get(&stats_by_id, groups[i].id))
            idmap_put(&stats_by_id, groups[i].id, arena_array(arena, struct reuse_stats, 1));
        for (size_t j = 0; j < groups[i].items.count; j++)
            add_reuse_stats(idmap_get(&stats_by_id, groups[i].id), groups[i].items.at[j].site);
    }
    /* Iterates backwards, so that the largest group is stored last. */
    for (size_t i = grouping->groups.count; i--;)
        if (is_growing_with_free_lists(&groups[i]) &&
            !is_free_list_source(idmap_get(&stats_by_id, groups[i].id)))
            idmap_put(&consumers, groups[i].items.at->process->instance, &groups[i]);
    for (size_t i = 0; i < grouping->groups.count; i++) {
        const struct site_group *consumer = idmap_get(&consumers, groups[i].items.at->process->instance);
        const struct reuse_stats *stats = idmap_get(&stats_by_id, groups[i].id);
        if (consumer && stats && is_free_list_source(stats)) {
            groups[i].id = consumer->id;
            groups[i].verdict = VERDICT_UNKNOWN;
        }
    }
    idmap_clear(&stats_by_id);
    idmap_clear(&consumers);
}

const struct evidence *free_list_extend_evidence(struct arena *arena, const struct finding *finding) {
    struct reuse_stats all = {0};
    struct reuse_stats joined = {0};
    const struct frame *origin = nullptr;
    for (size_t i = 0; i < finding->member_count; i++) {
        const struct site *site = finding->members[i].site;
        add_reuse_stats(&all, site);
        if (site->finding.verdict < VERDICT_GROWING && site->finding.culprit < site->stack.depth) {
            origin = origin ? origin : site->stack.frames[site->finding.culprit];
            add_reuse_stats(&joined, site);
        }
    }
    if (origin && origin->file && is_free_list_source(&joined))
        return EVIDENCE_APPEND(arena, finding->evidence, EVIDENCE_FREE_LIST_MEMBERS, joined.bytes,
                               text_basename(origin->file), origin->line);
    if (is_free_list_source(&all))
        return EVIDENCE_APPEND(arena, finding->evidence, EVIDENCE_FREE_LIST);
    return finding->evidence;
}
