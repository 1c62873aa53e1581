/*
 * The dominator tree: a block's parent is the nearest node on every path from the roots to it, so a node
 * retains its subtree. Nodes are numbered depth first. Node 0 is a virtual root above all roots.
 */
#pragma once

#include "heap/graph.h"

struct dominators {
    uint32_t count;
    uint32_t *nodes;   /* the graph node for each DFS number */
    uint32_t *parents; /* each has a lower number than its child */
    /*
     * The predecessors of i: dfs_parents[i], and predecessors[first_predecessors[i]] up to
     * predecessors[first_predecessors[i + 1]].
     */
    uint32_t *dfs_parents, *first_predecessors, *predecessors;
};

/* Frees the graph's edges to reduce peak memory. Nodes unreachable from any root are omitted. */
struct dominators dominators_compute(struct graph *graph);
void dominators_clear(struct dominators *tree);
