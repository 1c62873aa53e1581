#include "heap/pointer_confidence.h"

#include "base/hash.h"

/* A hash collision makes a pair appear more common, which only leaves an edge unmarked. */
constexpr int PAIR_SLOTS = 1 << 18;
constexpr int MIN_COMMON_TARGETS = 64;
constexpr int RARE_RATIO = 4;
constexpr int MAX_BACK_EDGES = 8;
constexpr int LARGE_BYTES = 4 * KIB;
/* In a balanced tree, every path from a leaf branches within this many steps. */
constexpr int LIST_STEPS = 4;
constexpr int MAX_NODE_EDGES = 256;

/* The edges from one class to another. */
struct pair {
    uint32_t targets; /* approximate count of distinct targets */
    uint32_t last_target;
};

struct statistics {
    struct graph *graph;
    struct pair *pairs;
    uint32_t *max_targets; /* for each class: the target count of its most common pair */
    uint8_t *has_common_edge,
        *has_start_edge; /* one bit per block; has_start_edge is set only for large blocks */
};

static void set_bit(uint8_t *bits, uint32_t index) {
    bits[index / 8] |= (uint8_t)(1 << index % 8);
}

static bool has_bit(const uint8_t *bits, uint32_t index) {
    return bits[index / 8] >> index % 8 & 1;
}

static struct pair *get_pair(const struct statistics *statistics, unsigned from, unsigned to) {
    return &statistics->pairs[hash_word((uint64_t)from << 16 | to) % PAIR_SLOTS];
}

static void record_start_edge(const struct statistics *statistics, uint32_t edge) {
    const struct graph *graph = statistics->graph;
    uint32_t target = edge_get_target(edge);
    if ((edge_get_mark(edge) == EDGE_TO_START || edge_get_mark(edge) == EDGE_TO_THIRD_WORD) &&
        graph->classes[target] > get_size_class(LARGE_BYTES) &&
        block_list_get(&graph->blocks, target).size > LARGE_BYTES)
        set_bit(statistics->has_start_edge, target);
}

static void count_pairs(const struct statistics *statistics) {
    const struct graph *graph = statistics->graph;
    for (uint32_t source = 0; source < graph->block_count; source++) {
        graph_foreach_edge (graph, source, edge) {
            __builtin_prefetch(&graph->classes[edge_get_target(edge_peek_ahead(graph, edge))]);
            record_start_edge(statistics, *edge);
            uint32_t target = edge_get_target(*edge);
            struct pair *pair = get_pair(statistics, graph->classes[source], graph->classes[target]);
            pair->targets += edge_get_mark(*edge) < EDGE_UNCERTAIN && pair->last_target != target;
            pair->last_target = target;
            uint32_t *max_targets = &statistics->max_targets[graph->classes[target]];
            *max_targets = MAX_OF(*max_targets, pair->targets);
        }
    }
    for (size_t i = graph->first_edges.items[graph->block_count]; i < graph->edges.count; i++)
        record_start_edge(statistics, graph->edges.items[i]);
}

/* The first node of a tree or circular list points back to its container. */
static bool has_back_edge(const struct graph *graph, uint32_t target, uint32_t source) {
    uint32_t first = graph->first_edges.items[target];
    for (uint32_t i = first; i < MIN_OF(graph->first_edges.items[target + 1], first + MAX_BACK_EDGES); i++)
        if (edge_get_target(graph->edges.items[i]) == source)
            return true;
    return false;
}

/* Returns node's only same-class target other than previous, to which it must also point; or NO_BLOCK. */
static uint32_t find_next_in_list(const struct graph *graph, uint32_t node, uint32_t previous) {
    if (graph->first_edges.items[node + 1] - graph->first_edges.items[node] > MAX_NODE_EDGES)
        return NO_BLOCK;
    uint32_t next = NO_BLOCK;
    bool linked = previous == NO_BLOCK;
    graph_foreach_edge (graph, node, edge) {
        uint32_t target = edge_get_target(*edge);
        linked |= target == previous;
        if (target == previous || graph->classes[target] != graph->classes[node])
            continue;
        if (next != NO_BLOCK)
            return NO_BLOCK;
        next = target;
    }
    return linked ? next : NO_BLOCK;
}

/* Detects the end of a doubly linked list, whose only common edge is its neighbor's back pointer. */
static bool is_list_end(const struct graph *graph, uint32_t node) {
    for (uint32_t step = 0, previous = NO_BLOCK; step < LIST_STEPS && node != NO_BLOCK; step++) {
        uint32_t next = find_next_in_list(graph, node, previous);
        previous = node;
        node = next;
    }
    return node != NO_BLOCK;
}

/* An allocator may return a larger block if the remainder is too small to split. Moves target one class down.
 */
static void merge_into_smaller_class(const struct statistics *statistics, uint32_t source, uint32_t target) {
    constexpr int STEP = 16 / WORD;
    uint16_t *classes = statistics->graph->classes;
    if (classes[target] <= STEP || classes[target] > get_size_class(KIB))
        return;
    uint32_t smaller_count = get_pair(statistics, classes[source], classes[target] - STEP)->targets;
    if (smaller_count >= MIN_COMMON_TARGETS &&
        get_pair(statistics, classes[source], classes[target])->targets < smaller_count / RARE_RATIO)
        classes[target] -= STEP;
}

/* Sets target's bit in has_common_edge if the edge is not rare. */
static bool is_rare_edge(const struct statistics *statistics, uint32_t source, uint32_t target) {
    const uint16_t *classes = statistics->graph->classes;
    uint32_t max_targets = statistics->max_targets[classes[target]];
    if (max_targets >= MIN_COMMON_TARGETS &&
        get_pair(statistics, classes[source], classes[target])->targets < max_targets / RARE_RATIO)
        return true;
    set_bit(statistics->has_common_edge, target);
    return false;
}

/* A rare edge is marked uncertain only if its target also has a common edge. */
static void mark_rare_edges(const struct statistics *statistics) {
    struct graph *graph = statistics->graph;
    word_list rare = {0};
    for (uint32_t source = 0; source < graph->block_count; source++) {
        graph_foreach_edge (graph, source, edge) {
            __builtin_prefetch(&graph->classes[edge_get_target(edge_peek_ahead(graph, edge))]);
            __builtin_prefetch(
                &statistics->has_common_edge[edge_get_target(edge_peek_ahead(graph, edge)) / 8]);
            /* A stale pointer whose low bytes were overwritten is likely to point into a large block. */
            if (edge_get_mark(*edge) == EDGE_PLAIN &&
                graph->classes[edge_get_target(*edge)] > get_size_class(LARGE_BYTES) &&
                has_bit(statistics->has_start_edge, edge_get_target(*edge)))
                *edge = edge_make(edge_get_target(*edge), EDGE_UNCERTAIN);
            if (edge_get_mark(*edge) >= EDGE_UNCERTAIN)
                continue;
            merge_into_smaller_class(statistics, source, edge_get_target(*edge));
            if (is_rare_edge(statistics, source, edge_get_target(*edge)))
                array_push(&rare, (uint64_t)source << 32 | (uint64_t)(edge - graph->edges.items));
        }
    }
    for (size_t i = 0; i < rare.count; i++) {
        uint32_t source = (uint32_t)(rare.items[i] >> 32);
        uint32_t *edge = &graph->edges.items[(uint32_t)rare.items[i]];
        uint32_t target = edge_get_target(*edge);
        /* Check again, since the source's class may have changed. */
        if (is_rare_edge(statistics, source, target) && has_bit(statistics->has_common_edge, target) &&
            !has_back_edge(graph, target, source) && !is_list_end(graph, target))
            *edge = edge_make(target, EDGE_UNCERTAIN);
    }
    free(rare.items);
}

void mark_uncertain_edges(struct graph *graph, const struct types *types) {
    auto_free struct pair *pairs = mem_alloc(PAIR_SLOTS, sizeof(*pairs));
    auto_free uint32_t *max_targets = mem_alloc(types_count_classes(types), sizeof(*max_targets));
    auto_free uint8_t *has_common_edge = mem_alloc(graph->block_count / 8 + 1, 1);
    auto_free uint8_t *has_start_edge = mem_alloc(graph->block_count / 8 + 1, 1);
    struct statistics statistics = {graph, pairs, max_targets, has_common_edge, has_start_edge};
    count_pairs(&statistics);
    mark_rare_edges(&statistics);
}
