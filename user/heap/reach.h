/* Computes each block's reachability level. A weaker level applies only if no stronger one does. */
#pragma once

#include "heap/graph.h"

enum reach : uint8_t {
    REACH_DEFINITE,  /* from a global or thread-local variable, by plain pointers */
    REACH_UNCERTAIN, /* from a stack, register or mapping, or through an uncertain edge */
    REACH_WEAK,
    REACH_LOST,
    REACH_LOST_CYCLE,
    REACH_NONE /* dead stacks; also unreachable blocks, without detect_lost */
};

/*
 * Returns an enum reach for each node; the caller frees the array. Adds a root for the BLOCK_UNCERTAIN
 * blocks. With detect_lost, also adds one for unreferenced blocks and one for a block of each lost cycle.
 */
NEVER_NULL enum reach *reach_compute_levels(struct graph *graph, bool detect_lost);
/* Sets to `to` each level of at least `from` that is reachable from pending, and empties pending. */
void reach_propagate_level(const struct graph *graph, enum reach *levels, node_list *pending, enum reach from,
                           enum reach to);
/* Keeps only the edges that determine their target's level. */
void reach_prune_edges(struct graph *graph, const enum reach *levels);
