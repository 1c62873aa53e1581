/*
 * The allocation tracker: matches frees to live blocks and ranges, and produces snapshots. It does no I/O,
 * reads no clock, and treats a stack as opaque words. Not thread-safe.
 */
#pragma once

#include <stdint.h>

#include "model/snapshot.h"

struct tracker;
/* The blocks, mappings and sites of one program image. */
struct process_allocations;

struct tracker_options {
    uint64_t start_ns;
    uint64_t generation_ns;
    uint64_t older_ns; /* --older, or 0 */
    /*
     * 0 for no limit. Near the limit new stacks are truncated, and at it nothing new is tracked; snapshots
     * warn of both. Each site is also charged the memory needed to symbolize, classify and report it.
     */
    uint64_t max_memory;
    uint32_t report_bytes_per_site, report_bytes_per_frame;
};

NEVER_NULL struct tracker *tracker_new(const struct tracker_options *options);
void tracker_free(struct tracker *tracker);
DEFINE_SCOPED(struct tracker *, tracker_free)

/* Instances are numbered from 1. sample_bytes is the mean distance between heap samples, or 0 for exact. */
NEVER_NULL struct process_allocations *tracker_open_process(struct tracker *tracker, int32_t pid,
                                                            uint64_t sample_bytes, uint64_t now_ns);
/*
 * Closes allocs and invalidates the pointer. Its final totals are kept while it is among the 1,000 largest
 * ended processes. Returns the instance that was evicted from snapshots, or 0.
 */
uint32_t tracker_close_process(struct tracker *tracker, struct process_allocations *allocs,
                               enum process_state state, uint64_t now_ns);
uint64_t tracker_get_memory_bytes(const struct tracker *tracker);
/* Charges the caller's memory against max_memory; negative bytes release the charge. */
void tracker_charge_memory(struct tracker *tracker, int64_t bytes);
/* Returns how many frames to keep for later allocations: fewer near max_memory, and 0 at it. */
size_t tracker_get_frame_limit(const struct tracker *tracker, size_t location_count);

/*
 * Returns the tracker's state, not symbolized or classified: sites have locations but no stack or id, and a
 * process has only its instance, pid, state, sample_bytes, first_generation, totals, threads, sites and
 * warnings. The cost is proportional to sites, not blocks. A site's change is relative to the previous call.
 * Allocation times have 2 ms resolution. If some of a site's oldest blocks were freed, oldest_s may be up to
 * an eighth too high; old may omit blocks that passed --older within the last 0.2% of that time.
 */
NEVER_NULL struct snapshot *tracker_take_snapshot(struct tracker *tracker, uint64_t now_ns);
/* Like tracker_take_snapshot(), but does not affect the next snapshot's changes or scan results. */
NEVER_NULL struct snapshot *tracker_peek_snapshot(struct tracker *tracker, uint64_t now_ns);

struct allocation {
    enum site_kind kind;
    uint64_t address, size; /* whole pages, except for the heap */
    uint64_t time_ns;       /* may run slightly backwards between threads */
    int32_t tid;
    const char *thread_name; /* untrusted; a kernel-truncated name does not replace the full name */
    const uint64_t *locations;
    size_t location_count;
    bool stack_complete;
    bool counted; /* already in allocations_add_totals(), so it adds only to the live totals */
};

uint32_t allocations_get_instance(const struct process_allocations *allocs);

constexpr int MAX_SAMPLE_SIZES = 64;

/*
 * Sets the mean sample interval for subsequent heap blocks. Existing blocks keep their weights, so the
 * estimates stay unbiased. Returns false beyond MAX_SAMPLE_SIZES distinct values.
 */
bool allocations_set_sample_bytes(struct process_allocations *allocs, uint64_t sample_bytes);
/*
 * A heap block replaces the block at its address; a mapping replaces the ranges it overlaps; vm and fault
 * events only add to totals. Returns false if the memory limit rejected the allocation.
 */
bool allocations_add(struct process_allocations *allocs, const struct allocation *allocation);
/* Adds totals to the cumulative count of this stack and thread, for calls reported in bulk. */
void allocations_add_totals(struct process_allocations *allocs, const struct allocation *allocation,
                            struct allocation_totals totals);
/* This and the next two functions ignore an untracked address. */
void allocations_release_block(struct process_allocations *allocs, uint64_t address);
/*
 * Changes only a block's address. A pending realloc moves its old block to a synthetic address until its
 * result is known.
 */
void allocations_move_block(struct process_allocations *allocs, uint64_t from, uint64_t to);
/* Releases a block and subtracts it from the allocated totals: it was a nested allocator call. */
void allocations_retract_block(struct process_allocations *allocs, uint64_t address);

/* Removes [start, end) from mappings created up to began_ns. Later ones belong to a racing thread. */
void allocations_unmap_range(struct process_allocations *allocs, uint64_t start, uint64_t end,
                             uint64_t began_ns);
/* Returns the kind of the mapping at address, or KIND_COUNT if there is none. */
enum site_kind allocations_get_mapping_kind(const struct process_allocations *allocs, uint64_t address);

/* Renames a known thread, up to 63 bytes. Once a thread has ended, its tid denotes a new thread. */
void allocations_set_thread_name(struct process_allocations *allocs, int32_t tid, const char *name);
void allocations_end_thread(struct process_allocations *allocs, int32_t tid);
/* Stops tracking the heap: keeps its totals and ages, and discards its blocks. */
void allocations_freeze_heap(struct process_allocations *allocs, uint64_t now_ns);

struct extent {
    uint64_t address, size;
    uint32_t site;    /* from 1; see allocations_list_sites() */
    bool is_estimate; /* the totals of a heap block's site also stand for unsampled blocks */
};

/*
 * Blocks are listed one shard at a time, so a long job can yield between shards. The caller frees each array.
 */
constexpr int BLOCK_SHARD_COUNT = 64;
size_t allocations_list_blocks(const struct process_allocations *allocs, unsigned shard,
                               struct extent **blocks);
size_t allocations_list_mappings(const struct process_allocations *allocs, struct extent **ranges);
/* Returns a process with only its sites' kinds and locations. Site number n is at index n - 1. */
struct process allocations_list_sites(const struct process_allocations *allocs, struct arena *arena);
/* ranges come from allocations_list_mappings(), with each size replaced by its resident bytes. */
void allocations_set_resident(struct process_allocations *allocs, const struct extent *ranges, size_t count);

struct reachability {
    const uint64_t *unreachable; /* addresses of heap blocks */
    size_t count;
    struct allocation_totals unsampled; /* lost blocks that are not tracked; they get a site with no stack */
    uint64_t time_ns;                   /* of the pause, or 0; blocks allocated later are ignored */
    bool at_exit;                       /* the process is stopped at its exit */
    const struct path *paths;           /* by site, as listed; in the arena */
    size_t path_count;
    struct arena *arena; /* ownership passes to the tracker; may be nullptr */
};

/*
 * Stores a scan result for the next snapshot, or for all snapshots if the process closes or at_exit is set.
 */
void allocations_set_reachability(struct process_allocations *allocs, const struct reachability *found);
