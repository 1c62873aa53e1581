/*
 * The steps that `explain` and --scan share: read the heap and its pointers, preferably with the process
 * paused, then classify the blocks and find their holders, which needs no pause.
 */
#pragma once

#include <pthread.h>

#include "heap/heap.h"
#include "heap/holders.h"
#include "heap/reach.h"
#include "proc/kernel_roots.h"

/* The caller sets the first group of fields, and may add tracked blocks to graph.blocks. */
struct capture {
    struct memory *memory;
    thread_list threads;
    kernel_root_list kernel_roots;
    struct images_options images_options;
    bool needs_heap; /* stop reading pointers unless capture_has_heap() */
    uint64_t max_memory;
    uint64_t deadline_ns; /* clock_now_ns; 0 for none */
    void (*on_progress)(void *context, uint64_t done_bytes, uint64_t total_bytes); /* may be nullptr */
    void *context;

    struct heap heap;
    struct images *images;
    struct types *types;
    struct graph graph;
    enum reach *levels; /* for each node */
    struct holders *holders;
    uint64_t bytes_read;

    pthread_t walker;
    bool walking;
    atomic_bool walked;
    struct pointers *pointers;
    struct root_map *roots;
    struct arena *names; /* storage for root names */
    struct graph_builder *builder;
    range_list exited_stacks;
};

void capture_clear(struct capture *capture);

/* Whether the walk has listed every block of at least one allocator. */
bool capture_has_heap(const struct capture *capture);

/* Call these in order. Walks the heap and reads pointers; fails as memory_visit(), or with -ETIMEDOUT. */
[[nodiscard]] int capture_read(struct capture *capture, struct error *error);
/* Sets graph and levels. Unless detect_lost is set, no block is classified as lost. */
void capture_compute_reachability(struct capture *capture, bool detect_lost);
/* Sets holders, and frees the graph's edges and index. sites is as for holders_new(). */
void capture_find_holders(struct capture *capture, const uint32_t *sites);
