/*
 * The tracker's internal structures. A block stores a usage_handle, which points to a thread_usage: the
 * memory that one thread allocated from one origin (a stack). Reports are built from the thread_usage records
 * alone.
 */
#pragma once

#include <sys/queue.h>

#include "tracker/ages.h"
#include "tracker/blocks.h"
#include "tracker/ranges.h"
#include "tracker/tracker.h"

/* Ended processes, and ended threads per process, that are listed individually. */
constexpr int MAX_ENDED_RECORDS = 1000;
constexpr int KERNEL_NAME_LENGTH = 15;
constexpr int THREAD_NAME_SIZE = 63;

struct thread_record {
    int32_t tid;
    bool ended;
    char name[THREAD_NAME_SIZE + 1];
    uint64_t serial;     /* creation order within the process */
    struct idmap usages; /* by origin pointer */
    struct weight heap;
    uint64_t live_bytes; /* heap and mappings, in fixed point */
};

struct thread_usage {
    LIST_ENTRY(thread_usage) origin_link;
    struct origin *origin;
    struct thread_record *thread;
    struct weight_total allocated;
    struct ages ages;
    uint32_t handle;
};

struct origin {
    struct origin *next_in_bucket;
    LIST_HEAD(, thread_usage) usages;
    __uint128_t variance;
    struct allocation_totals reported; /* in the previous snapshot */
    struct weight unreachable;
    uint64_t resident_bytes; /* UINT64_MAX until it is measured */
    uint32_t number;         /* 1-based index in process_allocations.origins */
    enum site_kind kind;
    bool complete;
    size_t location_count;
    uint64_t locations[];
};

/* Indirection: merging a thread into other_threads redirects its handles without updating any block. */
struct usage_handle {
    struct thread_usage *usage;
    uint32_t ref_count; /* one per block or range, plus one from the owning thread_usage */
    uint32_t next_free;
};

enum scan_state {
    SCAN_NONE,
    SCAN_PENDING,  /* to be included in the next report */
    SCAN_REPORTED, /* reported, and still valid: the heap has not changed since */
    SCAN_AT_EXIT   /* included in every report */
};

struct process_allocations {
    struct tracker *tracker;
    uint32_t instance;
    int32_t pid;
    enum process_state state;
    uint64_t sample_sizes[MAX_SAMPLE_SIZES];  /* every sample interval used so far */
    unsigned sample_size_count, sample_index; /* the number of entries, and the current one */
    uint64_t opened_tick;
    uint64_t latest_tick;         /* tick of the latest allocation; stops advancing once closed */
    uint64_t frozen_ns, ended_ns; /* UINT64_MAX until frozen or ended */
    enum scan_state scan;
    struct arena *paths_arena;
    const struct path *paths; /* from that scan, by origin */
    size_t path_count;
    struct {
        struct weight live;
        uint64_t tick;
        uint32_t handle;
    } unsampled;                       /* the lost blocks of the last scan that are not tracked */
    struct allocation_totals rejected; /* allocations not tracked because of max_memory */
    uint64_t truncated_stack_count;    /* because of max_memory */
    uint64_t reserved_bytes;           /* charged to mem_usage for reporting its sites */

    struct idmap origins_by_hash;
    ARRAY(struct origin *) origins;
    struct idmap running; /* thread records by tid */
    ARRAY(struct thread_record *) ended;
    struct thread_record other_threads; /* aggregate of the ended threads that are not listed individually */
    uint64_t thread_count;
    struct usage_handle *handles; /* index 0 is unused */
    uint32_t handle_count, handle_capacity, first_free_handle;

    struct blocks blocks;
    struct ranges mappings;

    /* Sort keys for evicting ended processes. */
    struct allocation_totals final_heap;
    uint64_t final_bytes;
    bool final_leak;
};

struct tracker {
    struct tracker_options options;
    uint64_t tick_ns;
    uint64_t older_ticks;     /* --older in ticks, rounded up */
    unsigned generation_bits; /* log2 of the ticks per generation */
    struct memory_usage mem_usage;
    uint32_t instance_count;
    struct idmap processes; /* by instance */
    ARRAY(struct process_allocations *) ended;
    uint64_t omitted_processes;
    struct allocation_totals omitted_live;
    bool omitted_has_rejections;
};

static inline uint64_t tracker_get_tick(const struct tracker *tracker, uint64_t time_ns) {
    uint64_t start_ns = tracker->options.start_ns;
    return MIN_OF((MAX_OF(time_ns, start_ns) - start_ns) / tracker->tick_ns, BLOCK_TICK_MAX);
}

static inline uint32_t tracker_get_generation(const struct tracker *tracker, uint64_t tick) {
    return (uint32_t)MIN_OF(tick >> tracker->generation_bits, UINT32_MAX);
}

static inline struct age_clock tracker_get_age_clock(const struct tracker *tracker, uint64_t now) {
    return (struct age_clock){now, tracker->older_ticks};
}

/* Returns the record of running thread tid, creating it if necessary. */
NEVER_NULL struct thread_record *thread_records_get(struct process_allocations *allocs, int32_t tid);
void thread_record_set_name(struct thread_record *thread, const char *name);
NEVER_NULL struct thread_usage *thread_record_get_usage(struct process_allocations *allocs,
                                                        struct thread_record *thread, struct origin *origin);
/* Drops one reference. */
void usage_handle_release(struct process_allocations *allocs, uint32_t handle);
/* Merges all but the MAX_ENDED_RECORDS largest ended threads into other_threads. */
void thread_records_prune(struct process_allocations *allocs);
void thread_records_end_all(struct process_allocations *allocs);
void thread_records_clear(struct process_allocations *allocs);

/* Discards the blocks and ranges, and keeps the totals. */
void allocations_close(struct process_allocations *allocs, enum process_state state, uint64_t now_ns);
void allocations_free(struct process_allocations *allocs);
struct process allocations_summarize(struct process_allocations *allocs, struct arena *arena, uint64_t now_ns,
                                     bool for_report);
