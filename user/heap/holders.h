/*
 * Summarizes the dominator tree. Blocks of one class under one holder form a group, so that a list or tree of
 * any length is one link of a path.
 */
#pragma once

#include "heap/graph.h"
#include "heap/types.h"
#include "model/explanation.h"

struct holders;

/*
 * graph must be pruned; its edges are freed. sites is nullptr, or has each block's site number, or 0. The
 * graph's roots, types and images must outlive the result.
 */
NEVER_NULL struct holders *holders_new(struct graph *graph, const uint32_t *sites, const struct types *types,
                                       struct images *images);
void holders_free(struct holders *holders);

/* Sets explanation->holders: up to `top`, by retained bytes. */
void holders_list_largest(const struct holders *holders, size_t top, struct explanation *explanation);
/* Returns the path to the group with the most bytes of site. Links carry the caller's site numbers. */
struct path holders_get_site_path(const struct holders *holders, uint32_t site, struct arena *arena);
