/*
 * Uninitialized bytes of a block hold stale data, which a scan cannot distinguish from a field. But a real
 * pointer field occurs in every block of its class, and a stale pointer in few.
 */
#pragma once

#include "heap/graph.h"
#include "heap/types.h"

/*
 * Marks probably stale edges as EDGE_UNCERTAIN. A block that is one
 * size step larger than its siblings is moved to their class.
 */
void mark_uncertain_edges(struct graph *graph, const struct types *types);
