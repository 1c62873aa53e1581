/* The GNU C library's malloc. */
#include "allocator/allocator.h"
#include "allocator/glibc/walker.h"
#include "base/units.h"

constexpr int MANY_ARENAS = 4;

static const char *format_free_advice(struct arena *arena, const char *trimmable, bool can_trim,
                                      uint64_t arena_count) {
    const char *limit = arena_count >= MANY_ARENAS
                            ? arena_printf(arena, "set MALLOC_ARENA_MAX=2, since it has %s arenas",
                                           units_format_count(arena_count).text)
                            : nullptr;
    if (can_trim)
        return arena_printf(arena, "a call of malloc_trim(0) would return %s%s%s", trimmable,
                            limit ? "; or " : "", limit ?: "");
    return arena_printf(arena, "it is fragmented, and a trim would return only %s; %s", trimmable,
                        limit ?: "allocate long-lived blocks separately from short-lived ones");
}

const struct allocator glibc_allocator = {
    .name = "glibc",
    .c_library = true,
    .markers = {"gnu_get_libc_version", "_int_malloc"},
    .internals = {"__libc_setup_tls"},
    .walk_heap = glibc_walk_heap,
    .format_free_advice = format_free_advice,
    .header_bytes = 2 * sizeof(uint64_t),
};
