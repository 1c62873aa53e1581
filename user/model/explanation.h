/* A process's current memory breakdown and holders, as plain data. Strings are as in a snapshot. */
#pragma once

#include "model/snapshot.h"

/* A count that could not be measured. */
#define NOT_MEASURED UINT64_MAX

enum memory_part {
    PART_HEAP_USED,
    PART_HEAP_FREE,
    PART_HEAP_OVERHEAD,
    PART_RUNTIME_HEAP,
    PART_STACKS,
    PART_ANONYMOUS,
    PART_SHARED,
    PART_FILES,
    PART_COUNT
};

/* The JSON keys and the display labels. */
extern const char *const memory_part_names[PART_COUNT];
extern const char *const memory_part_labels[PART_COUNT];

/*
 * Resident memory, split into parts that sum to rss_bytes. Strings are static. Any count may be NOT_MEASURED.
 */
struct memory_breakdown {
    uint64_t rss_bytes, swap_bytes;
    uint64_t parts[PART_COUNT];
    uint64_t trimmable_bytes;
    struct allocation_totals allocated; /* as the allocator counts it, resident or not */
    const char *allocator; /* the allocator with the most memory; nullptr if none was recognised */
    const char *runtime;   /* the runtime that owns PART_RUNTIME_HEAP, or nullptr */
    uint64_t arenas, stacks, descriptors;
    char summary[512]; /* one sentence: the dominant part and the suggested action */
};

/* The blocks of one type, or blocks of unknown type and similar size. */
struct block_type {
    const char *name;
    uint64_t min_size, max_size;
    struct allocation_totals all, unreachable;
};

static inline void block_type_add_block(struct block_type *type, uint64_t size) {
    type->min_size = type->all.blocks ? MIN_OF(type->min_size, size) : size;
    type->max_size = MAX_OF(type->max_size, size);
    allocation_totals_add(&type->all, (struct allocation_totals){size, 1});
}

struct branch {
    struct allocation_totals retained;
    struct path path; /* from the root */
};

/* A root and the blocks that it retains. */
struct holder {
    struct allocation_totals retained;
    uint64_t shared_bytes;    /* bytes also reachable from other roots; listed under one root only */
    struct path also_held_by; /* one of those roots */
    struct branch *branches;  /* the large subtrees of retained, largest first; at least one */
    size_t branch_count;
};

enum loss_kind {
    LOSS_DIRECT,   /* nothing points to the block */
    LOSS_INDIRECT, /* reachable only from directly lost blocks */
    LOSS_CYCLES,   /* the rest: cycles, and blocks reachable from them */
    LOSS_KIND_COUNT
};

struct explanation {
    struct arena *arena;
    int32_t pid; /* 0 if a core file has no pid */
    const char *comm;
    bool from_core;
    double pause_s; /* NAN without a pause */
    struct warnings warnings;
    struct memory_breakdown breakdown;

    bool reachability_known; /* the scan searched for unreachable blocks */
    struct allocation_totals lost[LOSS_KIND_COUNT];
    struct block_type *types; /* by bytes; nullptr if no blocks were listed */
    size_t type_count;
    struct holder *holders; /* by retained bytes; nullptr if no pointers were followed */
    size_t holder_count;
};

NEVER_NULL struct explanation *explanation_new(void);
void explanation_free(struct explanation *explanation);
DEFINE_SCOPED(struct explanation *, explanation_free)

struct allocation_totals explanation_sum_lost(const struct explanation *explanation);

/* Returns name, truncated with "..." if it is longer than 72 bytes. */
NEVER_NULL const char *name_abbreviate(struct arena *arena, const char *name);
/* Describes link, for example "g_retry" or "18,000 nodes of 64 B". */
NEVER_NULL const char *link_describe(struct arena *arena, const struct link *link);
/* Joins the descriptions of the links with arrows. */
NEVER_NULL const char *path_describe(struct arena *arena, struct path path);
