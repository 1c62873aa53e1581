/* The wrappers of Redis and Valkey, into which link-time optimization inlines jemalloc. */
#include "allocator/rows_private.h"

/* clang-format off */
#define REDIS(symbol, ...)      {symbol, nullptr, __VA_ARGS__, false, "zmalloc_set_oom_handler"}

static const struct allocator_function functions[] = {
    REDIS("zmalloc", ALLOCATES(1, 0)),
    REDIS("zmalloc_usable", ALLOCATES(1, 0)),
    REDIS("ztrymalloc", ALLOCATES(1, 0)),
    REDIS("ztrymalloc_usable", ALLOCATES(1, 0)),
    REDIS("zcalloc", ALLOCATES(1, 0)),
    REDIS("zcalloc_num", ALLOCATES(1, 2)),
    REDIS("zcalloc_usable", ALLOCATES(1, 0)),
    REDIS("ztrycalloc", ALLOCATES(1, 0)),
    REDIS("ztrycalloc_usable", ALLOCATES(1, 0)),
    REDIS("zrealloc", RESIZES(0)),
    REDIS("zrealloc_usable", RESIZES(0)),
    REDIS("ztryrealloc", RESIZES(0)),
    REDIS("ztryrealloc_usable", RESIZES(0)),
    REDIS("ztryrealloc_usable_internal", RESIZES(0)),
    REDIS("zfree", RELEASES),
    REDIS("zfree_usable", RELEASES),
    REDIS("valkey_malloc", ALLOCATES(1, 0)),
    REDIS("valkey_calloc", ALLOCATES(1, 0)),
    REDIS("valkey_realloc", RESIZES(0)),
    REDIS("valkey_free", RELEASES),
    {},
};
/* clang-format on */

const struct allocator redis_allocator = {
    .name = "redis",
    .functions = functions,
};
