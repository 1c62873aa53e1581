#include "heap/sharing.h"

#include <string.h>

/* The values of sharing.shared. */
enum {
    BELOW_SHARED = 1,
    SHARED_TOP,
    ASSIGNED_TOP
};

/* A top is a child of node 0: a root or a shared block. The search runs on the graph of tops. */
struct search {
    const struct graph *graph;
    struct dominators *tree;
    uint32_t *tops; /* each non-top node's top; for a top, its subtree's node count */
    /* The subtree of top i points to the shared tops links[first_links[i]] up to links[first_links[i + 1]].
     */
    uint32_t *first_links, *links;
    word_list queue; /* each entry packs a root index and a top assigned to it */
    word_list stack; /* likewise, depth first, so that one list or tree gets one root */
    struct sharing result;
    uint32_t *other_root_sizes;
};

static bool is_root(const struct search *search, uint32_t number) {
    return search->tree->nodes[number] >= search->graph->block_count;
}

static bool is_top(const struct search *search, uint32_t number) {
    return search->result.shared[number] >= SHARED_TOP || is_root(search, number);
}

static uint32_t get_top(const struct search *search, uint32_t number) {
    return is_top(search, number) ? number : search->tops[number];
}

static void find_tops(struct search *search) {
    const struct dominators *tree = search->tree;
    uint8_t *shared = search->result.shared;
    for (uint32_t number = 1; number < tree->count; number++) {
        uint32_t parent = tree->parents[number];
        uint32_t top = parent ? get_top(search, parent) : number;
        if (parent) {
            search->tops[number] = top;
            shared[number] = shared[parent] ? BELOW_SHARED : 0;
        } else if (!is_root(search, number)) {
            shared[number] = SHARED_TOP;
        }
        search->tops[top]++;
    }
}

static uint32_t get_predecessor(const struct dominators *tree, uint32_t number, uint32_t index) {
    return index < tree->first_predecessors[number + 1] ? tree->predecessors[index]
                                                        : tree->dfs_parents[number];
}

/* Counts each top's links or, once search->links is allocated, stores them in reverse order. */
static void count_or_store_links(struct search *search) {
    const struct dominators *tree = search->tree;
    for (uint32_t number = tree->count - 1; number > 0; number--) {
        if (search->result.shared[number] != SHARED_TOP)
            continue;
        for (uint32_t i = tree->first_predecessors[number]; i <= tree->first_predecessors[number + 1]; i++) {
            uint32_t *first = &search->first_links[get_top(search, get_predecessor(tree, number, i))];
            if (search->links)
                search->links[--*first] = number;
            else
                ++*first;
        }
    }
}

static void list_links(struct search *search) {
    uint32_t count = search->tree->count;
    search->first_links = mem_alloc(count + 1, sizeof(*search->first_links));
    count_or_store_links(search);
    for (uint32_t number = 1; number <= count; number++)
        search->first_links[number] += search->first_links[number - 1];
    search->links = mem_alloc(search->first_links[count], sizeof(*search->links));
    count_or_store_links(search);
}

/*
 * An outer frame outlives inner ones, so it has at least their priority. Registers have the lowest. Named
 * roots win ties.
 */
static void queue_roots(struct search *search) {
    const struct graph *graph = search->graph;
    word_list order = {0};
    uint32_t priority = 0;
    for (uint32_t number = 1; number < search->tree->count; number++) {
        if (!is_root(search, number))
            continue;
        const struct heap_root *root = &graph->roots.items[search->tree->nodes[number] - graph->block_count];
        bool continues = root->kind == LINK_STACK && root > graph->roots.items &&
                         root[-1].kind == LINK_STACK && root[-1].tid == root->tid;
        priority = MAX_OF(search->tops[number], continues ? priority : 0);
        array_push(&order,
                   (uint64_t)(root->kind == LINK_REGISTER ? 0 : 2 * priority + (root->name != nullptr))
                           << 32 |
                       number);
    }
    words_sort(&order);
    while (order.count--) {
        uint32_t number = (uint32_t)order.items[order.count];
        array_push(&search->queue,
                   (uint64_t)(search->tree->nodes[number] - graph->block_count) << 32 | number);
    }
    free(order.items);
}

static bool is_same_thread(const struct heap_root *a, const struct heap_root *b) {
    return a->tid && a->tid == b->tid;
}

/* An assigned top stores its root's index in dfs_parents. */
static void visit_top(struct search *search, uint32_t root, uint32_t from, uint32_t number) {
    struct dominators *tree = search->tree;
    const struct graph *graph = search->graph;
    if (search->result.shared[number] == ASSIGNED_TOP) {
        uint32_t assigned_root = tree->dfs_parents[number];
        if (assigned_root != root &&
            !is_same_thread(&graph->roots.items[assigned_root], &graph->roots.items[root]) &&
            search->tops[number] > search->other_root_sizes[assigned_root]) {
            search->other_root_sizes[assigned_root] = search->tops[number];
            search->result.other_roots[assigned_root] = root;
        }
        return;
    }
    uint32_t index = tree->first_predecessors[number];
    while (get_top(search, get_predecessor(tree, number, index)) != from)
        index++;
    uint32_t parent = tree->parents[number] = get_predecessor(tree, number, index);
    search->result.shared[number] = ASSIGNED_TOP;
    tree->dfs_parents[number] = root;
    bool same_class = !is_root(search, parent) &&
                      graph->classes[tree->nodes[parent]] == graph->classes[tree->nodes[number]];
    array_push(same_class ? &search->stack : &search->queue, (uint64_t)root << 32 | number);
}

static void run_search(struct search *search) {
    for (size_t next = 0; search->stack.count || next < search->queue.count;) {
        uint64_t entry =
            search->stack.count ? search->stack.items[--search->stack.count] : search->queue.items[next++];
        uint32_t top = (uint32_t)entry;
        for (uint32_t i = search->first_links[top]; i < search->first_links[top + 1]; i++)
            visit_top(search, (uint32_t)(entry >> 32), top, search->links[i]);
    }
}

struct sharing sharing_assign_roots(const struct graph *graph, struct dominators *tree) {
    auto_free uint32_t *tops = mem_alloc(tree->count, sizeof(*tops));
    auto_free uint32_t *other_root_sizes = mem_alloc(graph->roots.count, sizeof(*other_root_sizes));
    struct search search = {
        .graph = graph,
        .tree = tree,
        .tops = tops,
        .other_root_sizes = other_root_sizes,
        .result = {mem_alloc(tree->count, 1), mem_alloc(graph->roots.count, sizeof(uint32_t))}};
    memset(search.result.other_roots, UINT8_MAX, graph->roots.count * sizeof(uint32_t));
    find_tops(&search);
    list_links(&search);
    queue_roots(&search);
    run_search(&search);
    free(search.first_links);
    free(search.links);
    free(search.queue.items);
    free(search.stack.items);
    return search.result;
}
