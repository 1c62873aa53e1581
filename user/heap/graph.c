#include "heap/graph.h"

#include <string.h>

constexpr int BATCH = 512;
/* Without a symbol, pointers within this many bytes count as one variable. */
constexpr int UNNAMED_GAP = 32;
constexpr int MAX_ROOTS = 1 << 18;

struct graph_builder {
    struct graph *graph;
    struct graph_options options;
    struct block_list holes;
    struct range hole; /* the one being extended; later, the first ending after the location */
    size_t next_hole;

    uint32_t node; /* the first that ends after the location */
    struct block block;
    bool uninitialized; /* block still starts with its allocator's free-list links */

    node_list root_edges, first_root_edges;
    size_t first_root_edge; /* of the last root */
    uint64_t last_root_location;
    struct pointer into_dead_stack; /* the last such pointer, and its target */
    uint32_t dead_stack;
};

void graph_clear(struct graph *graph) {
    block_list_clear(&graph->blocks);
    free(graph->classes);
    free(graph->roots.items);
    free(graph->first_edges.items);
    free(graph->edges.items);
    *graph = (struct graph){0};
}

void graph_add_root(struct graph *graph, struct heap_root root) {
    array_push(&graph->roots, root);
    array_push(&graph->first_edges, (uint32_t)graph->edges.count);
}

static void add_hole(struct graph_builder *builder, uint64_t start, uint64_t end) {
    struct range *hole = &builder->hole;
    if (start > hole->end) {
        block_list_add(&builder->holes, (struct block){hole->start, hole->end - hole->start, BLOCK_FREE});
        hole->start = start;
    }
    hole->end = MAX_OF(hole->end, end);
}

static void set_kind(struct block_list *blocks, size_t index, enum block_kind kind) {
    struct block block = block_list_get(blocks, index);
    block.kind = kind;
    blocks->words.items[index] = block_list_encode(blocks, block);
}

/*
 * Resolves a block that starts within the last kept one, and returns whether to keep it. Memory outside every
 * block and hole is a root, so dropping a block never makes another appear lost.
 */
static bool resolve_overlap(struct graph_builder *builder, size_t *kept_count, struct block last,
                            struct block block) {
    struct block_list *blocks = &builder->graph->blocks;
    bool same = block.kind == BLOCK_TRACKED && last.kind == BLOCK_WALKED && block.address == last.address &&
                block.size <= last.size;
    if (same) {
        set_kind(blocks, *kept_count - 1, BLOCK_TRACKED);
    } else if (last.kind == BLOCK_DEAD_STACK ||
               (block.kind == BLOCK_TRACKED &&
                (last.kind == BLOCK_WALKED ||
                 (last.kind == BLOCK_UNCERTAIN && last.address == block.address)))) {
        --*kept_count;
        return true;
    } else if (last.kind == BLOCK_WALKED && block.kind == BLOCK_CACHED) {
        --*kept_count;
        add_hole(builder, last.address, last.address + last.size);
    } else if (block.kind != BLOCK_DEAD_STACK && (block.kind != BLOCK_FREE || last.kind == BLOCK_TRACKED)) {
        set_kind(blocks, *kept_count - 1, BLOCK_UNCERTAIN);
    }
    return false;
}

/* Keeps only blocks that become nodes. A tracked block in free memory becomes BLOCK_UNCERTAIN. */
static void separate_holes(struct graph_builder *builder) {
    struct block_list *blocks = &builder->graph->blocks;
    size_t kept_count = 0;
    for (size_t i = 0; i < blocks->words.count && kept_count < MAX_NODES - 2 * MAX_ROOTS; i++) {
        struct block block = block_list_get(blocks, i);
        struct block last = kept_count ? block_list_get(blocks, kept_count - 1) : (struct block){0};
        if (block.address < last.address + last.size && !resolve_overlap(builder, &kept_count, last, block))
            continue;
        /* A one-byte BLOCK_UNCERTAIN entry only marks the enclosing block. */
        if (block.kind == BLOCK_UNCERTAIN && block.size == 1)
            continue;
        bool in_hole = block.address < builder->hole.end;
        if (block.kind == BLOCK_FREE)
            add_hole(builder, block.address, block.address + block.size);
        if (block.kind == BLOCK_FREE || block.kind == BLOCK_CACHED ||
            (in_hole && block.kind == BLOCK_DEAD_STACK))
            continue;
        blocks->words.items[kept_count++] = blocks->words.items[i];
        if (in_hole)
            set_kind(blocks, kept_count - 1, BLOCK_UNCERTAIN);
    }
    blocks->words.count = kept_count;
    blocks->words.capacity = kept_count;
    blocks->words.items = mem_resize(blocks->words.items, kept_count, WORD);
    add_hole(builder, UINT64_MAX, UINT64_MAX);
    builder->hole = (struct range){0, 0};
}

static struct block get_block_or_end(const struct block_list *blocks, size_t index) {
    return index < blocks->words.count ? block_list_get(blocks, index)
                                       : (struct block){.address = UINT64_MAX};
}

struct graph_builder *graph_begin(struct graph *graph, const struct graph_options *options) {
    struct graph_builder *builder = mem_new(struct graph_builder);
    *builder = (struct graph_builder){.graph = graph, .options = *options};
    words_sort(&graph->blocks.words);
    separate_holes(builder);
    block_list_build_index(&graph->blocks);
    block_list_build_index(&builder->holes);
    graph->block_count = (uint32_t)graph->blocks.words.count;
    graph->classes = mem_alloc(graph->block_count, sizeof(*graph->classes));
    for (size_t i = 0; i < graph->block_count; i++) {
        struct block block = block_list_get(&graph->blocks, i);
        graph->classes[i] = block.kind == BLOCK_DEAD_STACK ? 0 : (uint16_t)get_size_class(block.size);
    }
    graph->first_edges.capacity = graph->block_count + KIB;
    graph->first_edges.items = mem_alloc(graph->first_edges.capacity, sizeof(uint32_t));
    graph->first_edges.count = 1;
    graph->edges.capacity = KIB;
    graph->edges.items = mem_alloc(graph->edges.capacity, sizeof(uint32_t));
    builder->block = get_block_or_end(&graph->blocks, 0);
    return builder;
}

static void add_edge(struct graph_builder *builder, node_list *edges, size_t first, uint32_t edge) {
    struct graph *graph = builder->graph;
    if (edges->count > first && edges->items[edges->count - 1] == edge)
        return;
    if (graph->edges.count + builder->root_edges.count < builder->options.max_edges) {
        array_push(edges, edge);
    } else if (graph->classes[edge_get_target(edge)]) {
        graph->partial = true;
        set_kind(&graph->blocks, edge_get_target(edge), BLOCK_UNCERTAIN);
    } else {
        array_push(edges, edge);
    }
}

static void start_root(struct graph_builder *builder, struct heap_root root) {
    if (builder->graph->roots.count == MAX_ROOTS)
        return;
    array_push(&builder->graph->roots, root);
    builder->first_root_edge = builder->root_edges.count;
    array_push(&builder->first_root_edges, (uint32_t)builder->first_root_edge);
}

static void add_root_edge(struct graph_builder *builder, uint32_t edge) {
    add_edge(builder, &builder->root_edges, builder->first_root_edge, edge);
}

/* Returns an empty sentinel if there is no root yet. */
static const struct heap_root *get_last_root(const struct graph *graph) {
    static const struct heap_root none = {.kind = LINK_LOST};
    return graph->roots.count ? &graph->roots.items[graph->roots.count - 1] : &none;
}

void graph_add_value(struct graph_builder *builder, struct heap_root root, uint64_t value,
                     enum edge_mark mark) {
    uint32_t target = block_list_find(&builder->graph->blocks, pointer_strip_tag(value));
    if (target == NO_BLOCK || !builder->graph->classes[target])
        return;
    const struct heap_root *last = get_last_root(builder->graph);
    if (last->kind != root.kind || last->tid != root.tid || last->name != root.name)
        start_root(builder, root);
    add_root_edge(builder, edge_make(target, value == pointer_strip_tag(value) ? mark : EDGE_WEAK));
}

/* Returns whether location is in a block. Successive locations must ascend. */
static inline bool advance_to(struct graph_builder *builder, uint64_t location) {
    struct graph *graph = builder->graph;
    while (location >= builder->block.address + builder->block.size && builder->node < graph->block_count) {
        graph->first_edges.items[++builder->node] = (uint32_t)graph->edges.count;
        builder->block = get_block_or_end(&graph->blocks, builder->node);
        builder->uninitialized = false;
    }
    return location >= builder->block.address;
}

static bool is_in_hole(struct graph_builder *builder, uint64_t location) {
    while (location >= builder->hole.end) {
        struct block hole = get_block_or_end(&builder->holes, builder->next_hole++);
        builder->hole = (struct range){hole.address, hole.address + hole.size};
    }
    return location >= builder->hole.start;
}

static void add_reference(struct graph_builder *builder, uint64_t location, uint32_t edge) {
    struct graph *graph = builder->graph;
    if (location >= builder->block.address) {
        if (edge_get_target(edge) != builder->node)
            add_edge(builder, &graph->edges, graph->first_edges.items[builder->node], edge);
    } else if (!is_in_hole(builder, location)) {
        const struct heap_root *last = get_last_root(graph);
        if (location >= last->end || (last->kind == LINK_GLOBAL && !last->name &&
                                      location - builder->last_root_location > UNNAMED_GAP))
            start_root(builder, builder->options.find_root(builder->options.roots, location));
        builder->last_root_location = location;
        add_root_edge(builder, edge);
    }
}

/* In a signal frame and in a ucontext_t, the stack pointer is followed by the instruction pointer. */
static void link_suspended_stack(struct graph_builder *builder, const struct pointer *next) {
    const struct mapping *code = maps_find(builder->options.maps, next->value);
    if (code && !next->tagged && (code->executable || (code->inode && !builder->options.maps->task)))
        add_reference(builder, builder->into_dead_stack.location,
                      edge_make(builder->dead_stack, EDGE_UNCERTAIN));
}

/* Infers the current block's type, or that it is uninitialized, from a pointer near its start. */
static void classify_block(struct graph_builder *builder, const struct pointer *pointer, uint32_t target) {
    struct graph *graph = builder->graph;
    uint16_t *class = &graph->classes[builder->node];
    uint64_t offset = pointer->location - builder->block.address;
    if (!*class || *class >= SIZE_CLASSES || pointer->tagged)
        return;

    struct block block = target == NO_BLOCK ? (struct block){0} : block_list_get(&graph->blocks, target);
    uint16_t named = builder->options.find_class(builder->options.types, offset, pointer->value,
                                                 block.size ? &block : nullptr);
    if (named)
        *class = named;
    else if (offset <= WORD && target == NO_BLOCK)
        builder->uninitialized |= block_list_find(&builder->holes, pointer->value) != NO_BLOCK;
}

static enum edge_mark choose_mark(const struct graph_builder *builder, const struct pointer *pointer,
                                  bool in_block, struct block target) {
    uint64_t word = (pointer->value - target.address) / WORD;
    if (pointer->tagged || pointer->location % WORD)
        return EDGE_WEAK;
    if (in_block && builder->uninitialized)
        return EDGE_UNCERTAIN;
    if (word == 0)
        return EDGE_TO_START;
    return word == 2 ? EDGE_TO_THIRD_WORD : EDGE_PLAIN;
}

static inline void add_pointer(struct graph_builder *builder, const struct pointer *pointer,
                               uint32_t target) {
    constexpr int TYPE_PROBE_BYTES = 6 * WORD;
    if (pointer->location == builder->into_dead_stack.location + WORD)
        link_suspended_stack(builder, pointer);
    bool in_block = advance_to(builder, pointer->location);
    if (in_block && (target == NO_BLOCK || builder->options.types_in_blocks) &&
        pointer->location - builder->block.address < TYPE_PROBE_BYTES)
        classify_block(builder, pointer, target);
    if (target == NO_BLOCK)
        return;
    struct block block = block_list_get(&builder->graph->blocks, target);
    if (block.kind != BLOCK_DEAD_STACK) {
        add_reference(builder, pointer->location,
                      edge_make(target, choose_mark(builder, pointer, in_block, block)));
    } else if (!pointer->tagged && (pointer->location | pointer->value) % WORD == 0) {
        builder->into_dead_stack = *pointer;
        builder->dead_stack = target;
    }
}

void graph_add_pointers(struct graph_builder *builder, struct pointers *pointers) {
    struct pointer batch[BATCH];
    uint64_t values[BATCH];
    uint32_t targets[BATCH];
    for (size_t count; (count = pointers_dequeue(pointers, batch, BATCH));) {
        for (size_t i = 0; i < count; i++)
            values[i] = batch[i].value;
        block_list_find_all(&builder->graph->blocks, values, count, targets);
        for (size_t i = 0; i < count; i++)
            add_pointer(builder, &batch[i], targets[i]);
    }
}

void graph_end(struct graph_builder *builder) {
    struct graph *graph = builder->graph;
    (void)advance_to(builder, UINT64_MAX);
    graph->first_edges.count = graph->block_count;
    uint32_t base = (uint32_t)graph->edges.count;
    for (size_t i = 0; i < builder->first_root_edges.count; i++)
        array_push(&graph->first_edges, base + builder->first_root_edges.items[i]);
    for (size_t i = 0; i < builder->root_edges.count; i++)
        array_push(&graph->edges, builder->root_edges.items[i]);
    array_push(&graph->first_edges, (uint32_t)graph->edges.count);
    block_list_clear(&builder->holes);
    free(builder->root_edges.items);
    free(builder->first_root_edges.items);
    free(builder);
}
