/*
 * --scan: finds a trace's unreachable blocks, and the holders of the others. It is conservative: an ambiguous
 * block is reachable. A site is the caller's nonzero number for a call stack.
 */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "heap/ranges.h"
#include "model/path.h"
#include "model/warning.h"
#include "proc/kernel_roots.h"
#include "proc/pause.h"

struct scan;

struct scan_request {
    const struct pause *pause;
    const char *const *allocators; /* as in struct process */
    size_t allocator_count;
    kernel_root_list kernel_roots; /* in addition to those of kernel_roots_read(); copied */
    const char *const *debug_dirs; /* must outlive the scan */
    size_t debug_dir_count;
    uint64_t max_memory;
    uint64_t deadline_ns; /* clock_now_ns; 0 for none */
    /* May be nullptr. The target is paused, so it must not block. */
    void (*on_progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
};

struct scan_sites {
    /* Called once for each site with lost blocks. Blocks reachable from a suppressed block are not listed. */
    bool (*is_suppressed)(void *context, uint32_t site);
    /* Whether the site's totals stand for unsampled blocks too. nullptr to list no untracked blocks. */
    bool (*is_estimate)(void *context, uint32_t site);
    void *context;
};

struct scan_result {
    uint64_t *unreachable; /* addresses, ascending; the caller frees them */
    size_t count;
    /* Lost blocks that are not tracked, and that no site accounts for. Ascending; the caller frees the items.
     */
    range_list untracked;
    bool is_quiescent; /* no thread was running; during an allocator call, free blocks can appear allocated */
    uint64_t bytes_read;
    struct warning warning; /* has a code if leaks may have been missed for a known reason */
};

NEVER_NULL struct scan *scan_new(void);
void scan_free(struct scan *scan);
DEFINE_SCOPED(struct scan *, scan_free)

/* Blocks may be added in any order. */
void scan_add_block(struct scan *scan, uint64_t address, uint64_t size, uint32_t site);
/* Call once, while the process is paused. -ETIMEDOUT after the deadline; an error leaves no result. */
[[nodiscard]] int scan_read(struct scan *scan, const struct scan_request *request, struct error *error);
/* Computes reachability from the pointers that were read; the process may have resumed or exited. */
struct scan_result scan_finish(struct scan *scan, const struct scan_sites *callbacks);
/* After scan_finish(): returns the path to most of site's bytes. site_id, unless nullptr, maps link sites. */
struct path scan_get_holder_path(const struct scan *scan, uint32_t site, struct arena *arena,
                                 uint64_t (*site_id)(void *context, uint32_t site), void *context);
