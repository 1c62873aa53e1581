/*
 * Identifies a block's type: a C++ object by its vtable, or a runtime's object by its type pointer. A class
 * is either a size class or, from SIZE_CLASSES on, a named type. Only type names are read.
 */
#pragma once

#include "heap/block_list.h"
#include "heap/images.h"

struct graph;
struct heap;
struct types;

/* The interface of a runtime whose objects can be read. Every function is required. */
struct heap_ops {
    void (*walk_heap)(struct heap *heap);
    /* Returns the offset of the object in its block if word may be its type pointer, or else -1. The
     * parameters are those of types_classify_block(). */
    int (*get_header_size)(uint64_t offset, uint64_t word, const struct block *target);
    /* Returns the address of the name of the type at address, or 0 if it is not a type. */
    uint64_t (*find_type_name)(struct images *images, uint64_t address);
    /* Marks the edges that are not references as EDGE_WEAK. */
    void (*weaken_edges)(struct graph *graph, const struct types *types);
    /* Makes each variable a root of the finished graph and its value's only holder. Names go in arena. */
    void (*add_roots)(struct graph *graph, const struct types *types, struct images *images,
                      struct arena *arena);
};

/* ops may be nullptr. */
NEVER_NULL struct types *types_new(struct images *images, const struct heap_ops *ops);
void types_free(struct types *types);

size_t types_count_classes(const struct types *types);
/* nullptr for a size class. */
const char *types_get_name(const struct types *types, unsigned class);
/* Returns the size of the header that precedes a runtime's object of this class in its block. */
unsigned types_get_header_size(const struct types *types, unsigned class);

/*
 * Returns the class of a block that has word at offset, or 0 if word identifies no type. target is the block
 * that word points into, or nullptr.
 */
uint16_t types_classify_block(void *types, uint64_t offset, uint64_t word, const struct block *target);
