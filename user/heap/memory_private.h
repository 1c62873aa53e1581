/* The interface that a memory source (live process or core file) implements. */
#pragma once

#include "heap/memory.h"

constexpr int GRANULE = MIN_PAGE_BYTES;
constexpr int CACHED_GRANULES = 128;

/* Consecutive pages that contain data and have the same read method. */
struct run {
    uint64_t start, end;
    uint64_t locator;  /* source-specific: the read method or file offset */
    bool resident;     /* and anonymous */
    bool bypass_cache; /* reading changes shared_fd, so only memory_visit() reads it */
};

struct memory {
    struct memory_info info;
    struct maps *maps;
    ARRAY(struct run) runs; /* by address */
    /* As pread(), within one run. */
    ssize_t (*read)(struct memory *memory, const struct run *run, uint64_t address, void *buffer,
                    size_t size);
    int fd, shared_fd;
    const struct mapping *shared; /* the mapping that shared_fd is open for */

    size_t last_run;
    uint64_t next_miss; /* where the last read into the cache ended */
    size_t readahead_count;
    uint64_t cached[CACHED_GRANULES]; /* addresses */
    uint64_t cache[CACHED_GRANULES][GRANULE / WORD];
};

NEVER_NULL struct memory *memory_new(void);
/* Runs must ascend. A run adjacent to the last one, with the same attributes, extends it. */
void memory_add_run(struct memory *memory, struct run run);
/* Returns the first non-hole extent of fd within range; empty if there is none. */
struct range file_find_data(int fd, struct range range);
bool granule_is_zero(const uint8_t *granule);
/* Whether mapping is from MAP_ANONYMOUS | MAP_HUGETLB, which the kernel lists as a deleted file. */
bool is_anonymous_hugetlb(const struct mapping *mapping);
/* Whether mapping is shared memory rather than a disk file. */
bool is_shared_memory(const struct mapping *mapping);
