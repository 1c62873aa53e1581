/* jemalloc, and the functions that Redis adds to its copy. */
#include "allocator/jemalloc/walker.h"
#include "allocator/rows_private.h"

/* clang-format off */
static const struct allocator_function functions[] = {
    C("mallocx", ALLOCATES(1, 0)),
    C("rallocx", RESIZES(0)),
    C("xallocx", {CALL_EXPAND, 1, 2, 3}),
    C("dallocx", RELEASES),
    C("sdallocx", RELEASES),
    C("malloc_with_usize", ALLOCATES(1, 0)),
    C("calloc_with_usize", ALLOCATES(1, 2)),
    C("realloc_with_usize", RESIZES(0)),
    C("free_with_usize", RELEASES),
    {},
};
/* clang-format on */

static const char *format_free_advice(struct arena *arena, const char *trimmable, bool can_trim, uint64_t) {
    return can_trim
               ? arena_printf(arena,
                              "a purge would return %s, so reduce the decay time, as with "
                              "MALLOC_CONF=background_thread:true,dirty_decay_ms:1000",
                              trimmable)
               : "it is fragmented, in slabs that each contain a live block, so a purge cannot return it; "
                 "allocate long-lived blocks separately from short-lived ones";
}

const struct allocator jemalloc_allocator = {
    .name = "jemalloc",
    .markers = {"mallocx", "je_malloc", "_rjem_malloc", "je_malloc_default"},
    .prefixes = {"je_", "_rjem_"},
    .prefix_markers = {"mallocx", "dallocx"},
    .soname = "libjemalloc",
    .signature = "<jemalloc>: Error ",
    .internals = {"*pages_map*", "*pages_commit*", "*pages_boot*", "*pages_purge*", "*extent_*_mmap*"},
    .slow_paths = {"*je_malloc_default*", "*je_free_default*", "*je_sdallocx_default*",
                   "*je_*alloc_internal*"},
    .functions = functions,
    .walk_heap = jemalloc_walk_heap,
    .format_free_advice = format_free_advice,
};
