/*
 * The two steps that assign each site to a finding. A site group holds the sites that reach one program line
 * through different callers. A cluster holds the groups that allocate components of one object.
 */
#pragma once

#include "analysis/frames.h"
#include "analysis/trend_private.h"
#include "model/finding.h"

struct site_item {
    struct process *process;
    struct site *site;
    size_t culprit; /* index into site->stack */
    uint64_t key;   /* temporary sort key */
};

struct item_span {
    struct site_item *at;
    size_t count;
};

struct site_group {
    struct item_span items; /* largest first */
    uint64_t id;
    uint64_t bytes; /* sum of site_get_retained_bytes() */
    enum verdict verdict;
    const struct evidence *evidence; /* nullptr to use each site's own evidence */
    bool is_gc_heap;                 /* a garbage-collected heap; never merged */
};

struct grouping {
    struct snapshot *snapshot;
    struct role_cache frames;
    step_list steps;
    ARRAY(struct site_group) groups;
};

/* Reorders items and appends their groups to grouping. Sets finding.growth of each site. */
void groups_build(struct grouping *grouping, struct item_span items);
/*
 * Gives the groups of each cluster the same id, verdict and evidence, and moves their culprits to their
 * common frame.
 */
void groups_merge(struct grouping *grouping);

/*
 * Call after groups_merge(). A cluster that appears to retain only CPython free-list objects gets the id of
 * the largest other Python leak in its process, and VERDICT_UNKNOWN so that it never ranks first in that
 * finding.
 */
void free_list_merge_groups(struct grouping *grouping);
/* Returns a growing finding's evidence, with a note on CPython free-list objects if it has any. */
const struct evidence *free_list_extend_evidence(struct arena *arena, const struct finding *finding);

/* Whether the site has live blocks older than any that it has freed. */
bool group_site_retains(const struct grouping *grouping, const struct site_item *item);
/*
 * Classifies items as a single site: by surviving blocks, or with by_floor by their summed histories. The
 * verdict is growing or unknown; the evidence is nullptr if there is no growth.
 */
struct classification group_classify(struct grouping *grouping, struct item_span items, bool by_floor);
/* Distributes result->rate among items in proportion to their recently retained bytes. */
void group_distribute_growth(const struct grouping *grouping, struct item_span items,
                             const struct classification *result);
