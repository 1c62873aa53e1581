/* A block reachable from several roots has no single holder, and is assigned to one of them. */
#pragma once

#include "heap/dominators.h"

struct sharing {
    uint8_t *shared;       /* for each node of the tree */
    uint32_t *other_roots; /* for each root: another that reaches some of its blocks, or NO_BLOCK */
};

/*
 * Sets each shared block's parent to one of its predecessors, which may have a higher number. The nearest
 * root is chosen; ties go to the root that exclusively retains the most blocks.
 */
struct sharing sharing_assign_roots(const struct graph *graph, struct dominators *tree);
