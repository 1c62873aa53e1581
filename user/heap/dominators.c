/* Semi-NCA: Lengauer-Tarjan semidominators, then each immediate dominator by an ancestor search. */
#include "heap/dominators.h"

constexpr int PREFETCH_DISTANCE = 16;

/* Sets count and dfs_parents, and returns each node's DFS number: 0 if unreachable. */
static uint32_t *number_nodes(const struct graph *graph, struct dominators *tree) {
    uint32_t *numbers = mem_alloc(graph_count_nodes(graph), sizeof(*numbers));
    tree->dfs_parents = mem_alloc(graph_count_nodes(graph) + 1, sizeof(*tree->dfs_parents));
    tree->count = 1;
    /* Each entry packs a node and the index of its next edge. */
    word_list stack = {0};
    for (uint32_t root = graph->block_count; root < graph_count_nodes(graph); root++) {
        numbers[root] = tree->count++;
        array_push(&stack, (uint64_t)root << 32 | graph->first_edges.items[root]);
        while (stack.count) {
            uint32_t node = (uint32_t)(stack.items[--stack.count] >> 32);
            uint32_t next = (uint32_t)stack.items[stack.count];
            uint32_t end = graph->first_edges.items[node + 1];
            if (stack.count > PREFETCH_DISTANCE)
                __builtin_prefetch(&numbers[edge_get_target(
                    graph->edges.items[(uint32_t)stack.items[stack.count - PREFETCH_DISTANCE]])]);
            while (next < end && numbers[edge_get_target(graph->edges.items[next])])
                next++;
            if (next == end)
                continue;
            uint32_t target = edge_get_target(graph->edges.items[next]);
            tree->dfs_parents[tree->count] = numbers[node];
            numbers[target] = tree->count++;
            if (next + 1 < end)
                array_push(&stack, (uint64_t)node << 32 | (next + 1));
            array_push(&stack, (uint64_t)target << 32 | graph->first_edges.items[target]);
        }
    }
    free(stack.items);
    return numbers;
}

/* Replaces each edge by its target's DFS number, or by 0 if it is a tree edge or unreachable. */
static void renumber_edges(struct graph *graph, const struct dominators *tree, const uint32_t *numbers) {
    for (uint32_t *edge = graph->edges.items; edge < graph->edges.items + graph->edges.count; edge++) {
        __builtin_prefetch(&numbers[edge_get_target(edge_peek_ahead(graph, edge))]);
        *edge = numbers[edge_get_target(*edge)];
    }
    for (uint32_t node = 0; node < graph_count_nodes(graph); node++) {
        graph_foreach_edge (graph, node, edge) {
            __builtin_prefetch(&tree->dfs_parents[edge_peek_ahead(graph, edge)]);
            *edge = numbers[node] && tree->dfs_parents[*edge] != numbers[node] ? *edge : 0;
        }
    }
}

static void list_predecessors(struct graph *graph, struct dominators *tree, const uint32_t *numbers) {
    renumber_edges(graph, tree, numbers);
    uint32_t *offsets = mem_alloc(tree->count + 1, sizeof(*offsets));
    for (const uint32_t *edge = graph->edges.items; edge < graph->edges.items + graph->edges.count; edge++) {
        __builtin_prefetch(&offsets[edge_peek_ahead(graph, edge)]);
        offsets[*edge]++;
    }
    offsets[0] = 0;
    for (uint32_t i = 1; i <= tree->count; i++)
        offsets[i] += offsets[i - 1];
    tree->predecessors = mem_alloc(offsets[tree->count], sizeof(*tree->predecessors));

    for (uint32_t node = 0; node < graph_count_nodes(graph); node++) {
        graph_foreach_edge (graph, node, edge) {
            __builtin_prefetch(&offsets[edge_peek_ahead(graph, edge)]);
            if (edge + PREFETCH_DISTANCE < graph->edges.items + graph->edges.count)
                __builtin_prefetch(&tree->predecessors[offsets[edge[PREFETCH_DISTANCE]]]);
            if (*edge)
                tree->predecessors[--offsets[*edge]] = numbers[node];
        }
    }
    tree->first_predecessors = offsets;
}

/* A link from a node to one of its ancestors, for path compression. */
struct shortcut {
    uint32_t ancestor;
    uint32_t value; /* the minimum semidominator on the path; later, the node's depth */
};

/* Returns the minimum semidominator of node and its ancestors above limit, with path halving. */
static uint32_t find_min_semidominator(struct shortcut *shortcuts, uint32_t node, uint32_t limit) {
    uint32_t minimum = node;
    for (; node > limit; node = shortcuts[node].ancestor) {
        struct shortcut *current = &shortcuts[node];
        if (current->ancestor > limit) {
            struct shortcut next = shortcuts[current->ancestor];
            *current = (struct shortcut){next.ancestor, MIN_OF(current->value, next.value)};
        }
        minimum = MIN_OF(minimum, current->value);
    }
    return minimum;
}

static void find_parents(struct dominators *tree) {
    auto_free struct shortcut *shortcuts = mem_alloc(tree->count, sizeof(*shortcuts));
    uint32_t *parents = tree->parents = mem_alloc(tree->count, sizeof(*parents));
    for (uint32_t node = tree->count - 1; node > 0; node--) {
        uint32_t semi = tree->dfs_parents[node];
        for (uint32_t i = tree->first_predecessors[node]; i < tree->first_predecessors[node + 1]; i++) {
            __builtin_prefetch(&shortcuts[tree->predecessors[i - MIN_OF(i, PREFETCH_DISTANCE)]]);
            uint32_t minimum = find_min_semidominator(shortcuts, tree->predecessors[i], node);
            semi = MIN_OF(semi, minimum);
        }
        shortcuts[node] = (struct shortcut){tree->dfs_parents[node], semi};
        parents[node] = semi;
    }
    /* Skew-binary jump pointers keep each search logarithmic, even in a long list. */
    for (uint32_t node = 1; node < tree->count; node++) {
        uint32_t semi = parents[node];
        uint32_t parent = tree->dfs_parents[node];
        while (parent > semi)
            parent = shortcuts[parent].ancestor > semi ? shortcuts[parent].ancestor : parents[parent];
        parents[node] = parent;
        struct shortcut first = shortcuts[parent];
        struct shortcut second = shortcuts[first.ancestor];
        bool doubles = first.value - second.value == second.value - shortcuts[second.ancestor].value;
        shortcuts[node] = (struct shortcut){doubles ? second.ancestor : parent, first.value + 1};
    }
}

struct dominators dominators_compute(struct graph *graph) {
    struct dominators tree = {0};
    auto_free uint32_t *numbers = number_nodes(graph, &tree);
    list_predecessors(graph, &tree, numbers);
    free(take_ptr(graph->edges.items));
    free(take_ptr(graph->first_edges.items));
    find_parents(&tree);
    tree.nodes = mem_alloc(tree.count, sizeof(*tree.nodes));
    for (uint32_t node = 0; node < graph_count_nodes(graph); node++)
        tree.nodes[numbers[node]] = node;
    return tree;
}

void dominators_clear(struct dominators *tree) {
    free(tree->nodes);
    free(tree->parents);
    free(tree->dfs_parents);
    free(tree->first_predecessors);
    free(tree->predecessors);
    *tree = (struct dominators){0};
}
