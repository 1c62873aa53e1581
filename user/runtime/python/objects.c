/* CPython's objects in a heap: their types, references and module variables. */
#include <string.h>

#include "heap/graph.h"
#include "heap/types.h"
#include "runtime/python/python.h"

/* In every CPython version, ob_type follows ob_refcnt, and tp_name follows ob_size. */
constexpr int OBJECT_TYPE = WORD;
constexpr int TYPE_NAME = 3 * WORD;
constexpr int GC_HEADER_SIZE = 2 * WORD;
constexpr int MAX_OBJECT_HEADER = 4 * WORD;
constexpr int MIN_TYPE_BLOCK = 800;

/* These offsets are unchanged since 3.6. In a keys table, each value follows its key. */
constexpr int MODULE_DICT = 2 * WORD;
constexpr int DICT_KEYS = 4 * WORD;
constexpr int STRING_LENGTH = 2 * WORD;
/* The offset of an ASCII string's characters: the short header from 3.12, the long one before. */
constexpr int SHORT_STRING_HEADER = 5 * WORD;
constexpr int LONG_STRING_HEADER = 6 * WORD;

constexpr int MAX_NAME = 128;
constexpr int MAX_TABLE = 256 * KIB;
constexpr int MAX_VARIABLES = 1 << 17;

struct reader {
    struct graph *graph;
    struct images *images;
    struct arena *arena;
    size_t words_left, variables_left;
    bool *named; /* for each block */
};

/* Returns false unless string is a plausible Python identifier or dotted name. */
static bool read_name(const struct reader *reader, uint64_t string, char name[MAX_NAME]) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.";
    uint64_t length = images_read_word(reader->images, string + STRING_LENGTH);
    for (uint64_t header = SHORT_STRING_HEADER; length - 1 < MAX_NAME - 1 && header <= LONG_STRING_HEADER;
         header += WORD) {
        images_read_bytes(reader->images, string + header, name, length + 1);
        if (name[length] == '\0' && strspn(name, letters) == length)
            return true;
    }
    return false;
}

/* The process may have resumed, so a variable counts only if the captured table has that edge. */
static bool has_edge(const struct graph *graph, uint32_t table, uint32_t value) {
    graph_foreach_edge (graph, table, edge)
        if (edge_get_target(*edge) == value)
            return true;
    return false;
}

/* __name__ is a module's first variable. */
static void add_variables(struct reader *reader, uint32_t table) {
    struct graph *graph = reader->graph;
    struct block block = block_list_get(&graph->blocks, table);
    char module[MAX_NAME] = "";
    for (uint64_t at = block.address; at + 2 * WORD <= block.address + MIN_OF(block.size, MAX_TABLE) &&
                                      reader->words_left && reader->variables_left;
         at += WORD, reader->words_left--) {
        char name[MAX_NAME];
        uint64_t value = images_read_word(reader->images, at + WORD);
        uint32_t node = block_list_find(&graph->blocks, value);
        if ((module[0] && node == NO_BLOCK) || !read_name(reader, images_read_word(reader->images, at), name))
            continue;
        at += WORD;
        if (!module[0] && (strcmp(name, "__name__") != 0 || !read_name(reader, value, module)))
            return;
        if (node == NO_BLOCK || !graph->classes[node] || !has_edge(graph, table, node))
            continue;
        array_push(&graph->edges, edge_make(node, EDGE_PLAIN));
        graph_add_root(graph, (struct heap_root){.kind = LINK_GLOBAL,
                                                 .interpreted = true,
                                                 .name = arena_printf(reader->arena, "%s.%s", module, name)});
        reader->named[node] = true;
        reader->variables_left--;
    }
}

static void add_roots(struct graph *graph, const struct types *types, struct images *images,
                      struct arena *arena) {
    auto_free bool *named = mem_alloc(graph->block_count, sizeof(*named));
    struct reader reader = {graph, images, arena, 16 * MAX_VARIABLES, MAX_VARIABLES, named};
    size_t edge_count = graph->edges.count;
    /* The interpreter's globals include free lists with many stale pointers. */
    for (size_t i = 0; i < graph->roots.count && !graph->runtime_module; i++)
        if (graph->roots.items[i].name && strcmp(graph->roots.items[i].name, "_PyRuntime") == 0)
            graph->runtime_module = graph->roots.items[i].module;
    for (uint32_t node = 0; node < graph->block_count; node++) {
        const char *type = types_get_name(types, graph->classes[node]);
        if (!type || strcmp(type, "module") != 0)
            continue;
        uint64_t module =
            block_list_get(&graph->blocks, node).address + types_get_header_size(types, graph->classes[node]);
        uint32_t table = block_list_find(
            &graph->blocks,
            images_read_word(images, images_read_word(images, module + MODULE_DICT) + DICT_KEYS));
        if (table != NO_BLOCK)
            add_variables(&reader, table);
    }
    for (uint32_t *edge = graph->edges.items; edge < graph->edges.items + edge_count; edge++)
        if (named[edge_get_target(*edge)])
            *edge = edge_make(edge_get_target(*edge), EDGE_WEAK);
}

/* The GC list points two words before an object; all other references point at the object. */
static void weaken_gc_links(struct graph *graph, const struct types *types) {
    for (uint32_t *edge = graph->edges.items; edge < graph->edges.items + graph->edges.count; edge++) {
        __builtin_prefetch(&graph->classes[edge_get_target(edge_peek_ahead(graph, edge))]);
        unsigned header = types_get_header_size(types, graph->classes[edge_get_target(*edge)]);
        if (header && edge_get_mark(*edge) == (header == 2 * WORD ? EDGE_TO_START : EDGE_TO_THIRD_WORD))
            *edge = edge_make(edge_get_target(*edge), EDGE_WEAK);
    }
}

static void weaken_edges(struct graph *graph, const struct types *types) {
    if (types_count_classes(types) == SIZE_CLASSES)
        return;
    weaken_gc_links(graph, types);
    /* These types reference no objects, and their last word is often the remainder of a stale pointer. */
    static const char *const names[] = {"str", "bytes", "int", "float"};
    auto_free bool *is_data = mem_alloc(types_count_classes(types), sizeof(*is_data));
    for (unsigned class = SIZE_CLASSES; class < types_count_classes(types); class++)
        for (size_t i = 0; i < COUNT_OF(names); i++)
            is_data[class] |= strcmp(types_get_name(types, class), names[i]) == 0;
    for (uint32_t node = 0; node < graph->block_count; node++)
        if (is_data[graph->classes[node]])
            graph_foreach_edge (graph, node, edge)
                *edge = edge_make(edge_get_target(*edge), EDGE_WEAK);
}

static int get_header_size(uint64_t offset, uint64_t word, const struct block *target) {
    uint64_t size = offset - OBJECT_TYPE;
    bool is_invalid = size > MAX_OBJECT_HEADER || size % GC_HEADER_SIZE || word % WORD ||
                      (target && (target->size < MIN_TYPE_BLOCK || word - target->address != GC_HEADER_SIZE));
    return is_invalid ? -1 : (int)size;
}

/* Two ob_type links from a type lead to `type`, whose ob_type is itself. */
static uint64_t find_type_name(struct images *images, uint64_t address) {
    uint64_t own = images_read_word(images, address + OBJECT_TYPE);
    uint64_t meta = images_read_word(images, own + OBJECT_TYPE);
    if (!images_contain_address(images, meta) || images_read_word(images, meta + OBJECT_TYPE) != meta)
        return 0;
    char text[sizeof("type")];
    images_read_bytes(images, images_read_word(images, meta + TYPE_NAME), text, sizeof(text));
    /* An instance passes that test too, but its type is not derived from `type`: compare tp_basicsize. */
    bool is_type =
        memcmp(text, "type", sizeof(text)) == 0 &&
        images_read_word(images, own + TYPE_NAME + WORD) >= images_read_word(images, meta + TYPE_NAME + WORD);
    return is_type ? images_read_word(images, address + TYPE_NAME) : 0;
}

const struct heap_ops python_heap_ops = {python_walk_pools, get_header_size, find_type_name, weaken_edges,
                                         add_roots};
