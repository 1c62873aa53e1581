/* Compares unreachable blocks and dominators against brute-force reference implementations. */
#include "heap/graph.h"

#include <criterion/criterion.h>
#include <string.h>

#include "heap/dominators.h"
#include "heap/reach.h"
#include "support/rng.h"

constexpr int AREAS = 10;
constexpr int AREA_SIZE = 2 * MIN_PAGE_BYTES;
constexpr int MAX_BLOCKS = AREAS * AREA_SIZE / WORD;
constexpr int SEEDS = 12;

/* Simulated memory in widely spaced areas, with addresses of every bit width. */
struct model {
    struct rng rng;
    struct mapping areas[AREAS];
    uint8_t bytes[AREAS][AREA_SIZE + MEMORY_OVERRUN];
    struct block blocks[MAX_BLOCKS];
    bool reached[MAX_BLOCKS];
    size_t count;
};

static void generate_model(struct model *model) {
    struct rng *rng = &model->rng;
    for (size_t area = 0; area < AREAS; area++) {
        uint64_t start = (1ULL << (19 + 3 * area)) - MIN_PAGE_BYTES;
        model->areas[area] =
            (struct mapping){.start = start, .end = start + AREA_SIZE, .readable = true, .path = ""};
        for (uint64_t offset = 0, size; (size = 1 + rng_next_below(rng, 200)), offset + size < AREA_SIZE;
             offset += (size + WORD + rng_next_below(rng, 40)) / WORD * WORD)
            model->blocks[model->count++] =
                (struct block){start + offset, size, rng_next_below(rng, 6) ? BLOCK_TRACKED : BLOCK_FREE};
    }
    for (size_t i = 0; i < 2 * model->count; i++) {
        const struct block *target = &model->blocks[rng_next_below(rng, model->count)];
        uint64_t value = target->address + rng_next_below(rng, target->size + 3) - 1;
        value |= rng_next_below(rng, 8) ? 0 : rng_next_u64(rng) << USER_ADDRESS_BITS;
        uint64_t offset = rng_next_below(rng, AREA_SIZE - WORD + 1);
        memcpy(
            &model->bytes[rng_next_below(rng, AREAS)][rng_next_below(rng, 4) ? offset / WORD * WORD : offset],
            &value, WORD);
    }
}

/* Returns the index of the block that contains address, or model->count. */
static size_t find_model_block(const struct model *model, uint64_t address) {
    size_t i = 0;
    while (i < model->count && address - model->blocks[i].address >= model->blocks[i].size)
        i++;
    return i;
}

static void search_naively(struct model *model) {
    ARRAY(struct range) edges = {0};
    for (size_t area = 0; area < AREAS; area++) {
        for (size_t offset = 0; offset < AREA_SIZE; offset++) {
            uint64_t value;
            memcpy(&value, &model->bytes[area][offset], WORD);
            value = offset % WORD ? value : value % (1ULL << USER_ADDRESS_BITS);
            size_t target = value ? find_model_block(model, value) : model->count;
            if (target < model->count && model->blocks[target].kind == BLOCK_TRACKED)
                array_push(&edges, (struct range){find_model_block(model, model->areas[area].start + offset),
                                                  target});
        }
    }
    model->reached[model->count] = true;
    for (size_t round = 0; round < model->count; round++)
        for (size_t i = 0; i < edges.count; i++)
            model->reached[edges.items[i].end] |= model->reached[edges.items[i].start];
    free(edges.items);
}

static struct heap_root get_single_root(void *context, uint64_t location) {
    (void)context;
    (void)location;
    return (struct heap_root){.kind = LINK_GLOBAL, .name = "all", .end = UINT64_MAX};
}

static uint16_t get_no_class(void *context, uint64_t offset, uint64_t word, const struct block *target) {
    return (uint16_t)(context && offset && word && target);
}

/* graph->blocks must already be populated. */
static enum reach *compute_reach_levels(struct graph *graph, struct model *model, size_t max_edges) {
    struct maps maps = {.list = {model->areas, AREAS, AREAS}};
    struct pointers *pointers = pointers_new(&maps);
    struct graph_builder *builder = graph_begin(graph, &(struct graph_options){.maps = &maps,
                                                                               .find_root = get_single_root,
                                                                               .find_class = get_no_class,
                                                                               .max_edges = max_edges});
    for (size_t area = 0; area < AREAS; area++) {
        for (size_t at = 0; at < AREA_SIZE; at += MIN_PAGE_BYTES)
            pointers_read(pointers, model->areas[area].start + at, model->bytes[area] + at, MIN_PAGE_BYTES);
        if (area % 3 == 0)
            graph_add_pointers(builder, pointers);
    }
    graph_end(builder);
    pointers_free(pointers);
    return reach_compute_levels(graph, true);
}

/* Returns the number of unreachable blocks. */
static size_t check_model(unsigned seed, size_t max_edges) {
    auto_free struct model *model = mem_new(struct model);
    model->rng.state = seed;
    generate_model(model);
    search_naively(model);
    struct graph graph = {0};
    for (size_t step = 0; step < model->count; step++)
        block_list_add(&graph.blocks, model->blocks[step * 7919 % model->count]);
    auto_free enum reach *levels = compute_reach_levels(&graph, model, max_edges);
    cr_assert_eq(graph.partial, max_edges != SIZE_MAX);
    size_t unreachable_count = 0;
    for (size_t i = 0; i < model->count; i++) {
        if (model->blocks[i].kind != BLOCK_TRACKED)
            continue;
        bool reached = levels[block_list_find(&graph.blocks, model->blocks[i].address)] < REACH_LOST;
        cr_assert(reached == model->reached[i] || (reached && graph.partial), "seed %u, block %zu", seed, i);
        unreachable_count += !reached;
    }
    cr_assert_lt(unreachable_count, model->count * 3 / 4, "seed %u generates a trivial graph", seed);
    graph_clear(&graph);
    return unreachable_count;
}

Test(scan_graph, matches_a_naive_search) {
    for (unsigned seed = 1; seed <= SEEDS; seed++)
        cr_assert_gt(check_model(seed, SIZE_MAX), 0);
}

Test(scan_graph, edge_limit_sets_partial_and_overestimates_reachability) {
    cr_assert_lt(check_model(1, 200), check_model(1, SIZE_MAX));
}

Test(scan_graph, skips_overlapping_free_and_realloc_pending_blocks) {
    static const struct block blocks[] = {
        {0x10000, 1000, BLOCK_TRACKED}, {0x10010, 16, BLOCK_TRACKED},   {0x10100, 16, BLOCK_TRACKED},
        {0x20000, 16, BLOCK_TRACKED},   {0x20000, 32, BLOCK_FREE},      {1ULL << 63, 16, BLOCK_TRACKED},
        {0x28000, 32, BLOCK_WALKED},    {0x28000, 1, BLOCK_CACHED},     {0x28000, 20, BLOCK_TRACKED},
        {0x29000, 32, BLOCK_WALKED},    {0x29008, 1, BLOCK_CACHED},     {0x30000, 32, BLOCK_WALKED},
        {0x30000, 20, BLOCK_TRACKED},   {0x40000, 90000, BLOCK_WALKED}, {0x40040, 16, BLOCK_TRACKED}};
    auto_free struct model *model = mem_new(struct model);
    generate_model(model);
    memset(model->bytes, 0, sizeof(model->bytes));
    struct graph graph = {0};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        block_list_add(&graph.blocks, blocks[i]);
    auto_free enum reach *levels = compute_reach_levels(&graph, model, SIZE_MAX);
    for (uint32_t node = 0; node < graph.block_count; node++) {
        uint64_t address = block_list_get(&graph.blocks, node).address;
        cr_expect_eq(levels[node] == REACH_LOST, address == 0x30000 || address == 0x40040);
    }
    cr_expect_eq(graph.block_count, 5);
    graph_clear(&graph);
}

constexpr int NODES = 60;
constexpr int ROOTS = 3;

/* Returns the mask of nodes reachable from the roots without traversing the excluded node. */
static uint64_t find_reachable_without(const uint64_t *targets, unsigned excluded) {
    uint64_t reached = ((1ULL << ROOTS) - 1) << NODES;
    for (unsigned round = 0; round < NODES; round++)
        for (unsigned node = 0; node < NODES + ROOTS; node++)
            reached |= reached >> node & 1 && node != excluded ? targets[node] : 0;
    return reached;
}

Test(scan_graph, finds_the_dominators_of_random_graphs) {
    for (unsigned seed = 1; seed <= 300; seed++) {
        struct rng rng = {seed};
        struct graph graph = {.block_count = NODES};
        uint64_t targets[NODES + ROOTS] = {0};
        array_push(&graph.first_edges, 0);
        for (unsigned node = 0; node < NODES + ROOTS; node++) {
            for (uint64_t left = 1 + rng_next_below(&rng, 2 + seed % 2); left; left--) {
                unsigned target =
                    (node + 1 + (unsigned)rng_next_below(&rng, rng_next_below(&rng, 5) ? 3 : NODES)) % NODES;
                targets[node] |= 1ULL << target;
                array_push(&graph.edges, edge_make(target, EDGE_PLAIN));
            }
            if (node < NODES)
                array_push(&graph.first_edges, (uint32_t)graph.edges.count);
            else
                graph_add_root(&graph, (struct heap_root){0});
        }
        struct dominators tree = dominators_compute(&graph);
        uint64_t all = find_reachable_without(targets, NODES + ROOTS);
        cr_assert_eq(tree.count, 1U + (unsigned)__builtin_popcountll(all));
        uint64_t retained[NODES + ROOTS + 1] = {0};
        for (uint32_t number = tree.count - 1; number > 0; number--) {
            cr_assert_eq(retained[number], all & ~find_reachable_without(targets, tree.nodes[number]),
                         "seed %u", seed);
            retained[tree.parents[number]] |= retained[number] | 1ULL << tree.nodes[number];
        }
        dominators_clear(&tree);
        graph_clear(&graph);
    }
}

static int compare_values(const void *left, const void *right) {
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

Test(scan_graph, sorts_words_as_qsort_does) {
    for (unsigned count = 1; count < 300; count++) {
        struct rng rng = {count};
        uint64_t words[300];
        uint64_t expected[300];
        for (size_t i = 0; i < count; i++)
            expected[i] = words[i] =
                i && rng_next_below(&rng, 1 + count % 9) ? words[i - 1] + 1 : rng_next_below(&rng, 200);
        qsort(expected, count, WORD, compare_values);
        words_sort(&(word_list){words, count, count});
        cr_assert_arr_eq(words, expected, count * WORD);
    }
}
