/* musl's malloc. */
#include "allocator/allocator.h"
#include "base/libc.h"

const struct allocator musl_allocator = {
    .name = "musl",
    .c_library = true,
    .markers = {"__dls3", "__libc_malloc_impl", "__simple_malloc"},
    .internals = {"__malloc_alloc_meta", "__simple_malloc"},
    .is_library = libc_is_musl,
};
