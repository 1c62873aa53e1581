/*
 * The pointer graph. The first nodes are the blocks, by address, followed by the roots. An edge packs the
 * target node in its high bits and a confidence mark in its low bits.
 */
#pragma once

#include "heap/block_list.h"
#include "heap/pointers.h"
#include "heap/roots.h"

enum edge_mark {
    EDGE_PLAIN,
    EDGE_TO_START,      /* plain, and to the first word of its target */
    EDGE_TO_THIRD_WORD, /* plain, and to the third word */
    EDGE_UNCERTAIN,     /* may be a stale pointer from an earlier allocation */
    EDGE_WEAK           /* keeps its target reachable; a holder only if there is no other */
};

constexpr int EDGE_MARK_BITS = 3;
constexpr int MAX_NODES = 1 << (32 - EDGE_MARK_BITS);

typedef ARRAY(uint32_t) node_list;

struct graph {
    struct block_list blocks; /* disjoint; WALKED, UNCERTAIN, TRACKED or DEAD_STACK */
    uint32_t block_count;
    uint16_t *classes; /* for each block, as in types.h; 0 for a dead stack */
    ARRAY(struct heap_root) roots;
    node_list first_edges; /* the edges of node i are [first_edges[i], first_edges[i + 1]) */
    node_list edges;
    const char *runtime_module; /* the file whose globals have a runtime's stale pointers, or nullptr */
    bool partial;               /* max_edges was reached; targets of dropped edges are BLOCK_UNCERTAIN */
};

static inline uint32_t edge_make(uint32_t node, enum edge_mark mark) {
    return node << EDGE_MARK_BITS | mark;
}

static inline uint32_t edge_get_target(uint32_t edge) {
    return edge >> EDGE_MARK_BITS;
}

static inline enum edge_mark edge_get_mark(uint32_t edge) {
    return (enum edge_mark)(edge & ((1 << EDGE_MARK_BITS) - 1));
}

static inline uint32_t graph_count_nodes(const struct graph *graph) {
    return graph->block_count + (uint32_t)graph->roots.count;
}

/* Iterates over node's outgoing edges, with `edge` pointing at each. */
#define graph_foreach_edge(graph, node, edge)                                                                \
    for (uint32_t *(edge) = (graph)->edges.items + (graph)->first_edges.items[node];                         \
         (edge) < (graph)->edges.items + (graph)->first_edges.items[(node) + 1]; (edge)++)

/* Returns a later edge, to prefetch its target's data: targets have no locality. */
static inline uint32_t edge_peek_ahead(const struct graph *graph, const uint32_t *edge) {
    constexpr int DISTANCE = 32;
    return edge[edge + DISTANCE < graph->edges.items + graph->edges.count ? DISTANCE : 0];
}

void graph_clear(struct graph *graph);
/* Adds a root to a finished graph. Its edges are those pushed since the last node. */
void graph_add_root(struct graph *graph, struct heap_root root);

struct graph_builder;

struct graph_options {
    const struct maps *maps;
    /* As root_map_find() and types_classify_block(). */
    struct heap_root (*find_root)(void *roots, uint64_t location);
    uint16_t (*find_class)(void *types, uint64_t offset, uint64_t word, const struct block *target);
    void *roots, *types;
    bool types_in_blocks; /* if false, only pointers outside every block are classified */
    size_t max_edges;
};

/* graph must contain only blocks, of any kind and in any order. */
NEVER_NULL struct graph_builder *graph_begin(struct graph *graph, const struct graph_options *options);
/* Adds a register or kernel value. Call before adding pointers, with each root's values together. */
void graph_add_value(struct graph_builder *builder, struct heap_root root, uint64_t value,
                     enum edge_mark mark);
/* Consumes all the pointers that have been read so far. */
void graph_add_pointers(struct graph_builder *builder, struct pointers *pointers);
/* Frees the builder. The blocks stay indexed. */
void graph_end(struct graph_builder *builder);
