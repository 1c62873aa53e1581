/* Merges the site groups that form one object: those allocated together, under one call of one function. */
#include <math.h>

#include "analysis/group_private.h"
#include "base/hash.h"

enum {
    MAX_NODES = 4096,  /* smaller groups are negligible and stay unmerged */
    MAX_DISTANCE = 12, /* in ROLE_OWN frames, from a group's culprit to the common function */
    MAX_FRAMES = 96,   /* the same limit, in frames of any role */
    MAX_SIBLINGS = 48,
    MAX_FIELDS = 8, /* blocks that one line allocates for one object */
    NODE_BYTES = 128,
    MIN_SAMPLES = 8
};

struct group_node {
    struct site_group *group;
    const struct site *site; /* the group's largest site */
    uint64_t blocks;
    double mean_birth,
        first_birth;   /* mean and earliest allocation time; the mean is NAN with too few samples */
    bool retains;      /* not classified as growing, but retains its blocks */
    bool container;    /* a container's own nodes or array */
    size_t cursor;     /* index of the current frame in the outward walk */
    size_t distance;   /* steps walked from the culprit */
    bool is_returned;  /* every frame so far returned the object to its caller */
    bool is_callback;  /* the language's standard library called the previous frame */
    bool is_framework; /* see is_framework_allocation() */

    /* Union-find state of the cluster. The totals are valid only at the root. */
    struct group_node *parent, *next, *last;
    uint64_t bytes;
    enum verdict verdict;
    uint64_t merge_function;     /* function in which the last merge occurred */
    const struct frame *culprit; /* the cluster's culprit, as frame and function key */
    uint64_t culprit_function;
};

/* The state of a node at one function of its stack. */
struct visit {
    struct group_node *node;
    const struct frame *frame;
    uint64_t function, location;
    size_t callers;                /* number of ROLE_OWN callers, at most 4 */
    bool direct;                   /* this frame is the node's culprit */
    bool is_returned, is_callback; /* as in struct group_node */
};

typedef ARRAY(struct visit) visit_list;

/* An unnamed function is identified by the location of its call site. */
static uint64_t get_function_key(struct grouping *grouping, const struct site *site, size_t index) {
    struct frame_info facts = frame_get_info(&grouping->frames, site->stack.frames[index]);
    if (facts.function || index + 1 == site->stack.depth)
        return facts.function ? facts.function : facts.location;
    return hash_word(frame_get_info(&grouping->frames, site->stack.frames[index + 1]).location);
}

/* Returns the index of the next caller with the same role, so runtime frames serve if none is ROLE_OWN. */
static size_t find_next_caller(struct grouping *grouping, const struct group_node *node, size_t index) {
    const struct site *site = node->site;
    enum frame_role role = frame_get_info(&grouping->frames, site->stack.frames[index]).role;
    if (role == ROLE_OWN)
        return stack_find_own_frame(&grouping->frames, site, index + 1);
    while (++index < site->stack.depth && site->stack.frames[index]->module)
        if (site->stack.frames[index]->function &&
            frame_get_info(&grouping->frames, site->stack.frames[index]).role == role)
            return index;
    return site->stack.depth;
}

static void advance_cursor(struct grouping *grouping, struct group_node *node) {
    size_t next = find_next_caller(grouping, node, node->cursor);
    node->is_callback = false;
    while (++node->cursor < next) {
        const struct frame *frame = node->site->stack.frames[node->cursor];
        node->is_callback |= !node->is_returned && frame->language &&
                             frame_get_info(&grouping->frames, frame).role == ROLE_LIBRARY;
    }
}

static struct group_node make_group_node(struct grouping *grouping, struct site_group *group) {
    const struct site_item *largest = group->items.at;
    const struct site *site = largest->site;
    struct group_node node = {
        .group = group,
        .site = site,
        .first_birth = INFINITY,
        .container = stack_extends_container(site, largest->culprit),
        .cursor = largest->culprit,
        .is_returned = true,
        .bytes = group->bytes,
        .verdict = group->verdict,
        .culprit = site->stack.frames[largest->culprit],
        .culprit_function = get_function_key(grouping, site, largest->culprit),
    };
    double bytes = 0;
    double last_birth = 0;
    uint64_t samples = 0;
    for (const struct site_item *item = largest; item < largest + group->items.count; item++) {
        node.blocks += item->site->usage.live.blocks;
        samples += item->site->usage.live_samples;
        for (const struct cohort *cohort = item->site->usage.cohorts;
             cohort < item->site->usage.cohorts + item->site->usage.cohort_count; cohort++) {
            bytes += (double)cohort->live.bytes;
            node.mean_birth += (cohort->first + cohort->last + 1.0) / 2 * (double)cohort->live.bytes;
            node.first_birth = fmin(node.first_birth, cohort->first);
            last_birth = fmax(last_birth, cohort->last + 1.0);
        }
    }
    node.mean_birth = samples >= MIN_SAMPLES && bytes > 0 ? node.mean_birth / bytes : NAN;
    bool sparse = samples < MIN_SAMPLES && site->usage.live_error_bytes > 0;
    bool is_ongoing =
        last_birth - node.first_birth > 0.6 * (largest->process->recent.until - node.first_birth);
    node.retains = group->verdict < VERDICT_GROWING && group_site_retains(grouping, largest) &&
                   (group->verdict == VERDICT_UNKNOWN || sparse || is_ongoing);
    return node;
}

static struct group_node *find_root(struct group_node *node) {
    while (node->parent)
        node = node->parent;
    return node;
}

/* Whether node may be only the bookkeeping of a container that holds other's objects. */
static bool is_container_overhead(struct group_node *node, struct group_node *other) {
    return node->container && (node->blocks <= 2 || node->group->bytes <= node->blocks * NODE_BYTES) &&
           find_root(node)->bytes <= find_root(other)->bytes / 2;
}

static bool can_merge_into(struct group_node *node, struct group_node *leader) {
    enum verdict own = find_root(node)->verdict;
    enum verdict leader_verdict = find_root(leader)->verdict;
    if (own >= VERDICT_GROWING) /* a scan distinguishes unreachable objects from retained ones */
        return own == leader_verdict || (leader_verdict >= VERDICT_GROWING && !node->site->usage.scanned);
    if (leader_verdict == VERDICT_LEAK)
        return false;
    if (node->blocks <= 2 && is_container_overhead(node, leader))
        return true;
    if (leader_verdict == VERDICT_GROWING)
        return node->retains && find_root(node)->bytes <= 2 * find_root(leader)->bytes;
    return node->retains ? leader->retains : !leader->retains && own == leader_verdict;
}

static bool have_same_retention(const struct grouping *grouping, struct group_node *a, struct group_node *b) {
    bool a_leads = find_root(a)->verdict != find_root(b)->verdict && find_root(a)->verdict >= VERDICT_GROWING;
    bool b_leads = find_root(a)->verdict != find_root(b)->verdict && find_root(b)->verdict >= VERDICT_GROWING;
    double span = grouping->snapshot->generation - fmin(a->first_birth, b->first_birth);
    return !(fabs(a->mean_birth - b->mean_birth) > span / 5 + 1) &&
           !a->site->analysis.suppressed_by == !b->site->analysis.suppressed_by &&
           kind_has_live(a->site->kind) == kind_has_live(b->site->kind) &&
           ((!b_leads && can_merge_into(b, a)) || (!a_leads && can_merge_into(a, b)));
}

static bool is_direct(const struct visit *visit) {
    return visit->direct || find_root(visit->node)->merge_function == visit->function;
}

/* Whether the larger block count is an integer multiple of the smaller, up to max_ratio. */
static bool have_integer_ratio(const struct group_node *a, const struct group_node *b, double max_ratio) {
    double ratio = (double)MAX_OF(a->blocks, b->blocks) / (double)MAX_OF(MIN_OF(a->blocks, b->blocks), 1);
    return round(ratio) <= max_ratio && fabs(ratio - round(ratio)) < 0.02;
}

/* Whether node is growing and has one block per object of other's multi-node cluster. */
static bool matches_object_count(const struct group_node *node, struct group_node *other) {
    const struct group_node *member = find_root(other);
    size_t left = member->next && node->verdict >= VERDICT_GROWING ? MAX_SIBLINGS : 0;
    for (; member && left--; member = member->next)
        if (have_integer_ratio(node, member, 1))
            return true;
    return false;
}

/* Whether two nodes under one function belong to one object, rather than to two independent causes. */
static bool have_common_cause(const struct visit *a, const struct visit *b, size_t cluster_count) {
    bool direct = is_direct(a) || is_direct(b);
    /* The line that starts a server is a caller of every handler, so it implies no common cause. */
    if (a->node->is_framework || b->node->is_framework)
        return false;
    if (a->location == b->location && direct)
        return true;
    if (is_container_overhead(a->node, b->node) != is_container_overhead(b->node, a->node) &&
        a->location != b->location)
        return true;
    /* A thread's loop is a caller of all its allocations, so it implies no common cause. */
    if (!a->callers || frame_is_thread_loop(a->frame))
        return false;
    if (frame_is_constructor(a->frame))
        return true;
    if (direct)
        return !(a->node->container && b->node->container && a->direct && b->direct);
    /* A line that calls two different functions is a dispatcher. */
    if (a->location == b->location)
        return false;
    if (cluster_count >= 3 && a->callers >= 3)
        return true;
    /* Without line or symbol information, only the block counts can be compared. */
    if (!a->frame->file && a->callers >= 4 && have_integer_ratio(a->node, b->node, MAX_FIELDS))
        return true;
    return !a->frame->function && a->callers >= 2 &&
           (matches_object_count(a->node, b->node) || matches_object_count(b->node, a->node));
}

/*
 * Whether the function in which two clusters merge constructs or stores the object. Otherwise it is only a
 * common caller, and the larger cluster keeps its culprit.
 */
static bool should_move_culprit(const struct visit *larger, const struct visit *smaller) {
    const struct group_node *root = find_root(larger->node);
    if (!larger->frame->function && root->culprit->function)
        return false;
    if (is_container_overhead(smaller->node, larger->node) && larger->location != smaller->location)
        return larger->is_returned;
    return (smaller->direct || frame_is_constructor(larger->frame)) &&
           (larger->is_returned || find_root(smaller->node)->bytes >= root->bytes / 10);
}

/* Whether a framework allocated the smaller cluster and then called the code of the larger one. */
static bool is_framework_allocation(const struct visit *larger, const struct visit *smaller) {
    const struct frame *handler = find_root(larger->node)->culprit;
    if (handler->language && !frame_is_packaged(handler) && frame_is_packaged(larger->frame))
        return frame_is_packaged(find_root(smaller->node)->culprit);
    return larger->is_callback && smaller->direct && larger->location == smaller->location;
}

static void mark_framework_nodes(struct group_node *root) {
    for (struct group_node *node = root; node; node = node->next)
        node->is_framework = true;
}

static void merge_clusters(const struct visit *a, const struct visit *b) {
    if (find_root(a->node)->bytes < find_root(b->node)->bytes) {
        const struct visit *larger = b;
        b = a;
        a = larger;
    }
    struct group_node *root = find_root(a->node);
    struct group_node *other = find_root(b->node);
    if (is_framework_allocation(a, b)) {
        mark_framework_nodes(other);
    } else {
        if (should_move_culprit(a, b)) {
            root->culprit = a->frame;
            root->culprit_function = a->function;
        }
        root->merge_function = a->function;
    }
    root->bytes += other->bytes;
    if (other->verdict >= VERDICT_GROWING)
        root->verdict = MAX_OF(root->verdict, other->verdict);
    other->parent = root;
    root->last->next = other;
    root->last = other->last;
}

/* Counts up to 3 growing or retaining clusters. Ignores those below 1% of the first one's bytes. */
static size_t count_growing_clusters(const visit_list *visits) {
    const struct group_node *roots[3];
    size_t count = 0;
    for (size_t i = 0; i < visits->count && count < COUNT_OF(roots); i++) {
        const struct group_node *root = find_root(visits->items[i].node);
        bool counts = (root->verdict >= VERDICT_GROWING || root->retains) &&
                      root->bytes >= find_root(visits->items[0].node)->bytes / 100;
        for (size_t j = 0; j < count; j++)
            counts &= roots[j] != root;
        if (counts)
            roots[count++] = root;
    }
    return count;
}

static void visit_function(struct grouping *grouping, struct idmap *functions, struct group_node *node,
                           bool direct) {
    const struct site *site = node->site;
    struct visit visit = {node,
                          site->stack.frames[node->cursor],
                          get_function_key(grouping, site, node->cursor),
                          frame_get_info(&grouping->frames, site->stack.frames[node->cursor]).location,
                          0,
                          direct,
                          node->is_returned,
                          node->is_callback};
    node->is_returned &= !visit.frame->function || frame_is_constructor(visit.frame);
    for (size_t i = node->cursor;
         visit.callers < 4 && (i = find_next_caller(grouping, node, i)) < site->stack.depth;)
        visit.callers++;
    /*
     * An unnamed JIT frame counts as a caller. So does a dispatcher, since a thread pool's task is not the
     * thread's loop.
     */
    for (size_t i = node->cursor + 1; !visit.callers && i < site->stack.depth; i++)
        visit.callers = site->stack.frames[i]->jit || frame_is_dispatcher(site->stack.frames[i]);
    visit_list *visits = idmap_get(functions, visit.function);
    if (!visits) {
        visits = mem_new(visit_list);
        idmap_put(functions, visit.function, visits);
    }
    size_t cluster_count = count_growing_clusters(visits) + 1;
    /* A merge can enable others, so the loop restarts after each one. */
    for (size_t i = 0; i < visits->count;) {
        const struct visit *other = &visits->items[i++];
        if (find_root(other->node) != find_root(node) && have_same_retention(grouping, other->node, node) &&
            have_common_cause(other, &visit, cluster_count)) {
            merge_clusters(other, &visit);
            i = 0;
        }
    }
    if (visits->count < MAX_SIBLINGS)
        array_push(visits, visit);
}

/* Returns the index of function within MAX_FRAMES of item's culprit, or SIZE_MAX. */
static size_t find_function(struct grouping *grouping, const struct site_item *item, uint64_t function) {
    for (size_t i = item->culprit; i < MIN_OF(item->site->stack.depth, item->culprit + MAX_FRAMES); i++)
        if (get_function_key(grouping, item->site, i) == function)
            return i;
    return SIZE_MAX;
}

static bool covers_majority(struct grouping *grouping, const struct group_node *root, uint64_t function) {
    uint64_t bytes = 0;
    for (const struct group_node *node = root; node; node = node->next)
        if (node->is_framework || find_function(grouping, node->group->items.at, function) != SIZE_MAX)
            bytes += node->group->bytes;
    return bytes >= root->bytes / 3 * 2;
}

/* Returns the culprit function, or its nearest caller that covers two thirds of the cluster's bytes. */
static uint64_t choose_function(struct grouping *grouping, const struct group_node *root) {
    const struct site *site = root->site;
    size_t index = find_function(grouping, root->group->items.at, root->culprit_function);
    index = index == SIZE_MAX ? root->group->items.at->culprit : index;
    for (int tries = 0; index < site->stack.depth && tries < MAX_DISTANCE;
         tries++, index = find_next_caller(grouping, root, index))
        if ((!tries || site->stack.frames[index]->function) &&
            covers_majority(grouping, root, get_function_key(grouping, site, index)))
            return get_function_key(grouping, site, index);
    return root->culprit_function;
}

static void finalize_cluster(struct grouping *grouping, const struct group_node *root) {
    ARRAY(struct site_item) items = {0};
    const struct site_group *largest = root->group;
    uint64_t function = choose_function(grouping, root);
    for (const struct group_node *node = root; node; node = node->next) {
        largest = node->group->bytes > largest->bytes ? node->group : largest;
        for (size_t i = 0; i < node->group->items.count; i++) {
            struct site_item *item = &node->group->items.at[i];
            size_t index = find_function(grouping, item, function);
            item->culprit = index == SIZE_MAX ? item->culprit : index;
            if (!node->container || node->blocks > 2)
                array_push(&items, *item);
        }
    }
    /*
     * Uses the largest group's id, so that the id is stable as others merge. Groups of similar size alternate
     * as the largest, so it takes the lowest id among them.
     */
    struct site_group merged = {.id = UINT64_MAX, .verdict = root->verdict};
    for (const struct group_node *node = root; node; node = node->next) {
        if ((double)node->group->bytes >= 0.7 * (double)largest->bytes)
            merged.id = MIN_OF(merged.id, node->group->id);
        if (node->group->verdict == root->verdict && (!merged.evidence || node->group == largest))
            merged.evidence = node->group->evidence;
    }
    struct item_span all = {items.items, items.count};
    struct classification result = group_classify(grouping, all, false);
    if (result.verdict == VERDICT_GROWING) {
        merged.verdict = MAX_OF(merged.verdict, VERDICT_GROWING);
        merged.evidence = result.evidence;
        group_distribute_growth(grouping, all, &result);
    }
    for (const struct group_node *node = root; node; node = node->next) {
        node->group->id = merged.id;
        /* VERDICT_UNKNOWN keeps a framework's group from ranking first in the finding. */
        node->group->verdict =
            node->is_framework && merged.verdict == VERDICT_GROWING ? VERDICT_UNKNOWN : merged.verdict;
        node->group->evidence = merged.evidence;
    }
    free(items.items);
}

/* Advances all cursors in lockstep, so that two nodes first meet in their innermost common function. */
static void advance_all_cursors(struct grouping *grouping, struct idmap *functions, struct group_node *nodes,
                                size_t count, bool past_callbacks) {
    for (size_t round = 0; round <= MAX_DISTANCE; round++)
        for (struct group_node *node = nodes; node < nodes + count; node++)
            if (node->cursor < node->site->stack.depth && node->distance <= MAX_DISTANCE &&
                (past_callbacks || !node->is_callback)) {
                visit_function(grouping, functions, node, node->distance++ == 0);
                advance_cursor(grouping, node);
            }
}

static int compare_groups(const void *left, const void *right) {
    const struct site_group *a = left;
    const struct site_group *b = right;
    if ((a->verdict >= VERDICT_GROWING) != (b->verdict >= VERDICT_GROWING))
        return a->verdict >= VERDICT_GROWING ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

void groups_merge(struct grouping *grouping) {
    if (!grouping->groups.count)
        return;
    qsort(grouping->groups.items, grouping->groups.count, sizeof(struct site_group), compare_groups);
    auto_free struct group_node *nodes =
        mem_alloc(MIN_OF(grouping->groups.count, (size_t)MAX_NODES), sizeof(*nodes));
    size_t count = 0;
    for (size_t i = 0; i < grouping->groups.count && count < MAX_NODES; i++) {
        struct site_group *group = &grouping->groups.items[i];
        if (!group->is_gc_heap && group->bytes && group->items.at[0].site->stack.depth) {
            nodes[count] = make_group_node(grouping, group);
            nodes[count].last = &nodes[count];
            count++;
        }
    }

    struct idmap functions = {0};
    advance_all_cursors(grouping, &functions, nodes, count, false);
    /* The second pass crosses callbacks, so a handler's groups merge before they meet the framework's. */
    advance_all_cursors(grouping, &functions, nodes, count, true);
    visit_list *visits;
    idmap_foreach (&functions, visits) {
        free(visits->items);
        free(visits);
    }
    idmap_clear(&functions);

    for (size_t i = 0; i < count; i++)
        if (!nodes[i].parent && nodes[i].next)
            finalize_cluster(grouping, &nodes[i]);
}
