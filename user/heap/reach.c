#include "heap/reach.h"

#include <string.h>

constexpr int ADDED_ROOTS = 3;

static enum reach get_edge_level(uint32_t edge) {
    if (edge_get_mark(edge) < EDGE_UNCERTAIN)
        return REACH_DEFINITE;
    return edge_get_mark(edge) == EDGE_UNCERTAIN ? REACH_UNCERTAIN : REACH_WEAK;
}

/* Follows only the edges whose level is at most max_edge_level. */
static void propagate_level(const struct graph *graph, enum reach *levels, node_list *pending,
                            enum reach from, enum reach to, enum reach max_edge_level) {
    while (pending->count) {
        uint32_t node = pending->items[--pending->count];
        /*
         * Push in reverse, so that a list is traversed by its first field, which is often in address order.
         */
        for (uint32_t i = graph->first_edges.items[node + 1]; i-- > graph->first_edges.items[node];) {
            uint32_t edge = graph->edges.items[i];
            if (levels[edge_get_target(edge)] >= from && get_edge_level(edge) <= max_edge_level) {
                levels[edge_get_target(edge)] = (uint8_t)to;
                array_push(pending, edge_get_target(edge));
            }
        }
    }
}

void reach_propagate_level(const struct graph *graph, enum reach *levels, node_list *pending, enum reach from,
                           enum reach to) {
    propagate_level(graph, levels, pending, from, to, REACH_WEAK);
}

static bool has_edge_at_level(const struct graph *graph, uint32_t node, enum reach level) {
    graph_foreach_edge (graph, node, edge)
        if (get_edge_level(*edge) == level)
            return true;
    return false;
}

static void mark_reachable(const struct graph *graph, enum reach *levels, node_list *pending) {
    for (enum reach level = REACH_DEFINITE; level <= REACH_WEAK; level++) {
        for (uint32_t node = level ? 0 : graph->block_count; node < graph_count_nodes(graph); node++) {
            bool is_root = node >= graph->block_count;
            if (levels[node] < level ? has_edge_at_level(graph, node, level)
                                     : is_root && levels[node] == level) {
                array_push(pending, node);
                propagate_level(graph, levels, pending, REACH_NONE, level, level);
            }
        }
    }
}

/* The root's edges must already have been pushed. */
static void add_lost_root(struct graph *graph, enum reach *levels, node_list *pending, enum reach level) {
    levels[graph_count_nodes(graph)] = (uint8_t)level;
    array_push(pending, graph_count_nodes(graph));
    graph_add_root(graph, (struct heap_root){.kind = level == REACH_LOST ? LINK_LOST : LINK_CYCLE});
    propagate_level(graph, levels, pending, REACH_NONE, level, REACH_UNCERTAIN);
}

static bool is_unvisited(const struct graph *graph, const enum reach *levels, uint32_t node) {
    return levels[node] == REACH_NONE && graph->classes[node];
}

static void add_directly_lost(struct graph *graph, enum reach *levels, node_list *pending) {
    auto_free bool *pointed_to = mem_alloc(graph->block_count, sizeof(bool));
    for (uint32_t node = 0; node < graph->block_count; node++)
        if (is_unvisited(graph, levels, node))
            graph_foreach_edge (graph, node, edge)
                pointed_to[edge_get_target(*edge)] |= get_edge_level(*edge) < REACH_WEAK;
    for (uint32_t node = 0; node < graph->block_count; node++)
        if (is_unvisited(graph, levels, node) && !pointed_to[node])
            array_push(&graph->edges, edge_make(node, EDGE_PLAIN));
    add_lost_root(graph, levels, pending, REACH_LOST);
}

static bool mark_cycle_from(const struct graph *graph, enum reach *levels, node_list *pending,
                            uint32_t node) {
    if (!is_unvisited(graph, levels, node))
        return false;
    levels[node] = REACH_LOST_CYCLE;
    array_push(pending, node);
    propagate_level(graph, levels, pending, REACH_NONE, REACH_LOST_CYCLE, REACH_UNCERTAIN);
    return true;
}

static void clear_cycle_marks(const struct graph *graph, enum reach *levels) {
    for (uint32_t node = 0; node < graph->block_count; node++)
        levels[node] = levels[node] == REACH_LOST_CYCLE ? REACH_NONE : levels[node];
}

/* Searches from each unvisited node; a start node that no later one reaches is in a cycle. */
static void add_cycles(struct graph *graph, enum reach *levels, node_list *pending) {
    node_list starts = {0};
    for (uint32_t node = 0; node < graph->block_count; node++)
        if (mark_cycle_from(graph, levels, pending, node))
            array_push(&starts, node);
    clear_cycle_marks(graph, levels);
    while (starts.count--)
        if (mark_cycle_from(graph, levels, pending, starts.items[starts.count]))
            array_push(&graph->edges, edge_make(starts.items[starts.count], EDGE_PLAIN));
    free(starts.items);
    add_lost_root(graph, levels, pending, REACH_LOST_CYCLE);
}

static void rank_roots(const struct graph *graph, enum reach *levels, bool interpreted) {
    const char *interpreter = graph->runtime_module;
    for (size_t i = 0; i < graph->roots.count; i++) {
        const struct heap_root *root = &graph->roots.items[i];
        bool native = interpreter && root->module && strcmp(root->module, interpreter) != 0;
        bool is_definite = (root->kind == LINK_GLOBAL || root->kind == LINK_TLS) &&
                           (!interpreted || root->interpreted || native);
        levels[graph->block_count + i] = is_definite ? REACH_DEFINITE : REACH_UNCERTAIN;
    }
}

enum reach *reach_compute_levels(struct graph *graph, bool detect_lost) {
    enum reach *levels = mem_alloc(graph_count_nodes(graph) + ADDED_ROOTS, sizeof(*levels));
    memset(levels, REACH_NONE, graph->block_count);
    for (uint32_t node = 0; node < graph->block_count; node++)
        if (block_list_get(&graph->blocks, node).kind == BLOCK_UNCERTAIN)
            array_push(&graph->edges, edge_make(node, EDGE_WEAK));
    bool interpreted = graph->roots.count && graph->roots.items[graph->roots.count - 1].interpreted;
    graph_add_root(graph, (struct heap_root){.kind = LINK_MAPPING, .name = "[not known]"});
    rank_roots(graph, levels, interpreted);
    node_list pending = {0};
    mark_reachable(graph, levels, &pending);
    if (detect_lost) {
        add_directly_lost(graph, levels, &pending);
        add_cycles(graph, levels, &pending);
    }
    free(pending.items);
    return levels;
}

void reach_prune_edges(struct graph *graph, const enum reach *levels) {
    uint32_t *first_edges = graph->first_edges.items;
    uint32_t kept_count = 0;
    for (uint32_t node = 0, next = 0; node < graph_count_nodes(graph); node++) {
        first_edges[node] = kept_count;
        for (; next < first_edges[node + 1]; next++) {
            uint32_t edge = graph->edges.items[next];
            __builtin_prefetch(&levels[edge_get_target(edge_peek_ahead(graph, &graph->edges.items[next]))]);
            enum reach edge_level = get_edge_level(edge);
            graph->edges.items[kept_count] = edge;
            kept_count += MAX_OF(levels[node], edge_level) == levels[edge_get_target(edge)] &&
                          (levels[node] < REACH_LOST || edge_level < REACH_WEAK);
        }
    }
    graph->edges.count = first_edges[graph_count_nodes(graph)] = kept_count;
}
