#include "heap/holders.h"

#include "heap/sharing.h"

constexpr int MAX_GROUPS = 1 << 18;
constexpr int MAX_DEPTH = 40;
/* A chain of untyped blocks with this many size changes is a list of variable-size nodes. */
constexpr int MIXED_CHANGES = 24;
/* A subtree with at least 1/BRANCH_DIVISOR of a holder's bytes gets its own branch. */
constexpr int BRANCH_DIVISOR = 10;

/* Group 0 is the parent of all roots. A group's index is greater than its parent's. */
struct group {
    uint32_t parent, root;
    uint32_t first_child, next_sibling;
    uint16_t class; /* 0 for a root */
    uint8_t depth;
    bool linked, mixed;
    struct block_type own;
    struct allocation_totals retained;
    uint64_t shared_bytes;
    uint32_t site, vote_margin; /* by majority vote */
};

struct holders {
    const struct graph *graph;
    const struct types *types;
    struct images *images;
    ARRAY(struct group) groups;
    uint32_t *other_roots;
    struct idmap site_groups; /* site -> the group with the most of its bytes */
};

struct grouping {
    struct holders *holders;
    const struct dominators *tree;
    struct idmap children; /* (parent group, class) -> child group */
    uint64_t last_key;
    uint32_t last_group;
    uint8_t *changes; /* for each node: 0 for a leaf, else 1 + the size changes below it */
    uint32_t *groups; /* for each node */
};

static uint16_t get_class(const struct grouping *grouping, uint32_t number) {
    const struct graph *graph = grouping->holders->graph;
    uint32_t node = grouping->tree->nodes[number];
    return node < graph->block_count ? graph->classes[node] : 0;
}

static bool is_untyped(uint16_t class) {
    return class && class < SIZE_CLASSES;
}

static void count_changes(const struct grouping *grouping) {
    for (uint32_t number = grouping->tree->count - 1; number > 0; number--) {
        uint32_t parent = grouping->tree->parents[number];
        uint16_t class = get_class(grouping, number);
        unsigned changes = 1;
        if (is_untyped(class))
            changes = MAX_OF(grouping->changes[number], 1U) + (class != get_class(grouping, parent));
        grouping->changes[parent] = (uint8_t)MAX_OF(grouping->changes[parent], MIN_OF(changes, UINT8_MAX));
    }
}

static uint32_t add_group(struct holders *holders, uint32_t parent, uint16_t class, uint32_t root) {
    uint32_t index = (uint32_t)holders->groups.count;
    struct group *ancestor = &holders->groups.items[parent];
    struct group group = {.parent = parent,
                          .root = root,
                          .next_sibling = ancestor->first_child,
                          .class = class,
                          .depth = (uint8_t)(ancestor->depth + 1)};
    ancestor->first_child = index;
    array_push(&holders->groups, group);
    return index;
}

/* Reuses an ancestor group if the same class transition occurred before: a recursive structure. */
static uint32_t choose_group(struct holders *holders, uint32_t parent, uint16_t class, bool may_repeat) {
    struct group *groups = holders->groups.items;
    for (uint32_t ancestor = parent; ancestor && may_repeat; ancestor = groups[ancestor].parent) {
        if (groups[ancestor].class == class &&
            (ancestor == parent || groups[groups[ancestor].parent].class == groups[parent].class)) {
            groups[ancestor].linked = true;
            return ancestor;
        }
    }
    bool at_limit = groups[parent].depth == MAX_DEPTH || holders->groups.count >= MAX_GROUPS;
    groups[parent].mixed |= at_limit && groups[parent].class;
    return at_limit && groups[parent].class ? parent : add_group(holders, parent, class, groups[parent].root);
}

/* The node's parent must already have a group. */
static uint32_t assign_group(struct grouping *grouping, uint32_t number) {
    struct holders *holders = grouping->holders;
    uint32_t node = grouping->tree->nodes[number];
    if (node >= holders->graph->block_count)
        return add_group(holders, 0, 0, node - holders->graph->block_count);
    uint32_t parent = grouping->groups[grouping->tree->parents[number]];
    struct group *ancestor = &holders->groups.items[parent];
    uint16_t class = holders->graph->classes[node];
    if (!class)
        return parent;
    if (is_untyped(class) && is_untyped(ancestor->class) &&
        grouping->changes[number] > (ancestor->mixed ? 0 : MIXED_CHANGES)) {
        ancestor->linked = ancestor->mixed = true;
        return parent;
    }
    /* A large leaf buffer is not merged with a parent array that merely has the same size class. */
    bool may_repeat =
        grouping->changes[number] || ancestor->linked || !is_untyped(class) || class <= get_size_class(KIB);
    uint64_t key = (uint64_t)parent << 17 | (uint64_t)may_repeat << 16 | class;
    if (key != grouping->last_key) {
        grouping->last_key = key;
        grouping->last_group = (uint32_t)(uintptr_t)idmap_get(&grouping->children, key);
    }
    if (!grouping->last_group) {
        grouping->last_group = choose_group(holders, parent, class, may_repeat);
        idmap_put(&grouping->children, key, (void *)(uintptr_t)grouping->last_group);
    }
    return grouping->last_group;
}

static void build_groups(struct grouping *grouping) {
    node_list pending = {0};
    for (uint32_t number = 1; number < grouping->tree->count; number++) {
        for (uint32_t ancestor = number; ancestor && !grouping->groups[ancestor];
             ancestor = grouping->tree->parents[ancestor])
            array_push(&pending, ancestor);
        while (pending.count) {
            uint32_t next = pending.items[--pending.count];
            grouping->groups[next] = assign_group(grouping, next);
        }
    }
    free(pending.items);
}

static void count_site(struct holders *holders, struct idmap *bytes, uint32_t index, uint32_t site,
                       uint64_t size) {
    struct group *group = &holders->groups.items[index];
    group->site = group->vote_margin ? group->site : site;
    group->vote_margin = group->site == site ? group->vote_margin + 1 : group->vote_margin - 1;
    uint64_t key = (uint64_t)site << 32;
    uintptr_t sum = (uintptr_t)idmap_get(bytes, key | index) + size;
    idmap_put(bytes, key | index, (void *)sum);
    if (sum > (uintptr_t)idmap_get(bytes, key | (uintptr_t)idmap_get(&holders->site_groups, site)))
        idmap_put(&holders->site_groups, site, (void *)(uintptr_t)index);
}

static void sum_groups(const struct grouping *grouping, const uint8_t *shared, const uint32_t *sites) {
    struct holders *holders = grouping->holders;
    struct group *groups = holders->groups.items;
    struct idmap site_bytes = {0};
    for (uint32_t number = 1; number < grouping->tree->count; number++) {
        if (!get_class(grouping, number))
            continue;
        uint32_t node = grouping->tree->nodes[number];
        uint32_t index = grouping->groups[number];
        uint64_t size = block_list_get(&holders->graph->blocks, node).size;
        block_type_add_block(&groups[index].own, size);
        groups[index].shared_bytes += shared[number] ? size : 0;
        if (sites && sites[node])
            count_site(holders, &site_bytes, index, sites[node], size);
    }
    idmap_clear(&site_bytes);
    for (size_t i = holders->groups.count - 1; i > 0; i--) {
        allocation_totals_add(&groups[i].retained, groups[i].own.all);
        allocation_totals_add(&groups[groups[i].parent].retained, groups[i].retained);
        groups[groups[i].parent].shared_bytes += groups[i].shared_bytes;
    }
}

struct holders *holders_new(struct graph *graph, const uint32_t *sites, const struct types *types,
                            struct images *images) {
    struct dominators tree = dominators_compute(graph);
    struct sharing sharing = sharing_assign_roots(graph, &tree);
    struct holders *holders = mem_new(struct holders);
    *holders = (struct holders){
        .graph = graph, .types = types, .images = images, .other_roots = sharing.other_roots};
    array_push(&holders->groups, (struct group){0});

    auto_free uint8_t *changes = mem_alloc(tree.count, sizeof(*changes));
    auto_free uint32_t *groups = mem_alloc(tree.count, sizeof(*groups));
    struct grouping grouping = {.holders = holders, .tree = &tree, .changes = changes, .groups = groups};
    count_changes(&grouping);
    build_groups(&grouping);
    sum_groups(&grouping, sharing.shared, sites);
    idmap_clear(&grouping.children);
    free(sharing.shared);
    dominators_clear(&tree);
    return holders;
}

void holders_free(struct holders *holders) {
    if (!holders)
        return;
    idmap_clear(&holders->site_groups);
    free(holders->groups.items);
    free(holders->other_roots);
    free(holders);
}

/* Returns 0 unless nearly all the blocks have the same size. */
static uint64_t get_common_size(const struct block_type *blocks) {
    return blocks->all.bytes - blocks->all.blocks * blocks->min_size <= blocks->all.blocks * 4
               ? blocks->min_size
               : 0;
}

static struct link make_link(const struct holders *holders, const struct group *group, struct arena *arena) {
    if (!group->class)
        return root_make_link(&holders->graph->roots.items[group->root], holders->images, arena);
    return (struct link){
        .kind = LINK_BLOCKS,
        .type = group->mixed ? nullptr : arena_strdup(arena, types_get_name(holders->types, group->class)),
        .blocks = group->own.all.blocks,
        .bytes = group->own.all.bytes,
        .site = group->site,
        .size = get_common_size(&group->own),
        .linked = group->linked};
}

/* The path has capacity for one more link. */
static struct path build_path(const struct holders *holders, uint32_t index, struct arena *arena) {
    const struct group *groups = holders->groups.items;
    struct path path = {arena_array(arena, struct link, groups[index].depth + 1U), groups[index].depth};
    for (; index; index = groups[index].parent)
        path.links[groups[index].depth - 1] = make_link(holders, &groups[index], arena);
    return path;
}

struct path holders_get_site_path(const struct holders *holders, uint32_t site, struct arena *arena) {
    struct path path =
        build_path(holders, (uint32_t)(uintptr_t)idmap_get(&holders->site_groups, site), arena);
    if (path.count > 1)
        path.links[path.count - 1].site = site;
    return path;
}

static void subtract_totals(struct allocation_totals *from, struct allocation_totals subtrahend) {
    from->bytes -= subtrahend.bytes;
    from->blocks -= subtrahend.blocks;
}

/* Untyped leaf groups need half of the bytes below their parent; others need 1/BRANCH_DIVISOR. */
static bool is_significant(const struct group *groups, uint32_t index) {
    const struct group *group = &groups[index];
    uint64_t divisor = group->first_child || !is_untyped(group->class) ? BRANCH_DIVISOR : 2;
    return group->retained.bytes >=
           (groups[group->parent].retained.bytes - groups[group->parent].own.all.bytes) / divisor;
}

/* Descends through the largest children. Appends siblings of at least min_bytes to `others`. */
static struct branch build_branch(const struct holders *holders, uint32_t index, uint64_t min_bytes,
                                  node_list *others, struct arena *arena) {
    const struct group *groups = holders->groups.items;
    struct branch branch = {.retained = groups[index].retained};
    for (;;) {
        uint32_t largest = 0;
        for (uint32_t child = groups[index].first_child; child; child = groups[child].next_sibling)
            if (is_significant(groups, child) &&
                (!largest || groups[child].retained.bytes > groups[largest].retained.bytes))
                largest = child;
        if (!largest || groups[largest].retained.bytes < min_bytes)
            break;
        for (uint32_t child = groups[index].first_child; child; child = groups[child].next_sibling) {
            if (child != largest && is_significant(groups, child) &&
                groups[child].retained.bytes >= min_bytes) {
                array_push(others, child);
                subtract_totals(&branch.retained, groups[child].retained);
            }
        }
        index = largest;
    }
    branch.path = build_path(holders, index, arena);
    struct allocation_totals descendants = groups[index].retained;
    subtract_totals(&descendants, groups[index].own.all);
    if (descendants.bytes > groups[index].own.all.bytes)
        branch.path.links[branch.path.count++] =
            (struct link){.kind = LINK_BLOCKS, .blocks = descendants.blocks, .bytes = descendants.bytes};
    return branch;
}

static int compare_by_retained(const void *left, const void *right) {
    const struct branch *a = left;
    const struct branch *b = right;
    return (a->retained.bytes < b->retained.bytes) - (a->retained.bytes > b->retained.bytes);
}

static struct holder make_holder(const struct holders *holders, uint32_t index, struct arena *arena) {
    const struct group *group = &holders->groups.items[index];
    struct holder holder = {.retained = group->retained};
    uint32_t other_root = holders->other_roots[group->root];
    if (other_root != NO_BLOCK) {
        struct link link = root_make_link(&holders->graph->roots.items[other_root], holders->images, arena);
        holder.also_held_by = (struct path){arena_copy(arena, &link, 1, sizeof(link)), 1};
        holder.shared_bytes = group->shared_bytes;
    }
    ARRAY(struct branch) branches = {0};
    node_list pending = {0};
    array_push(&pending, index);
    for (size_t i = 0; i < pending.count; i++) {
        struct branch branch = build_branch(holders, pending.items[i],
                                            group->retained.bytes / BRANCH_DIVISOR + 1, &pending, arena);
        array_push(&branches, branch);
    }
    qsort(branches.items, branches.count, sizeof(*branches.items), compare_by_retained);
    holder.branches = arena_copy(arena, branches.items, branches.count, sizeof(*branches.items));
    holder.branch_count = branches.count;
    free(branches.items);
    free(pending.items);
    return holder;
}

void holders_list_largest(const struct holders *holders, size_t top, struct explanation *explanation) {
    constexpr int INDEX_BITS = 20;
    const struct group *groups = holders->groups.items;
    word_list order = {0};
    for (uint32_t root = groups[0].first_child; root; root = groups[root].next_sibling)
        if (groups[root].retained.bytes)
            array_push(&order,
                       MIN_OF(groups[root].retained.bytes, UINT64_MAX >> INDEX_BITS) << INDEX_BITS | root);
    words_sort(&order);
    explanation->holder_count = MIN_OF(top, order.count);
    explanation->holders = arena_array(explanation->arena, struct holder, explanation->holder_count + 1);
    for (size_t i = 0; i < explanation->holder_count; i++)
        explanation->holders[i] =
            make_holder(holders, order.items[order.count - 1 - i] % (1 << INDEX_BITS), explanation->arena);
    free(order.items);
}
