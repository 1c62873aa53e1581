/* gperftools' tcmalloc and Google's TCMalloc. */
#include "allocator/rows_private.h"

/* clang-format off */
#define SIZED_NEW(stem)         THROWS(stem, ALLOCATES(1, 0)), THROWS(stem "_aligned", ALLOCATES(1, 0)), \
                                THROWS(stem "_hot_cold", ALLOCATES(1, 0)), THROWS(stem "_aligned_hot_cold", ALLOCATES(1, 0))

static const struct allocator_function functions[] = {
    C("tc_malloc_skip_new_handler", ALLOCATES(1, 0)),
    THROWS("tc_new", ALLOCATES(1, 0)),
    C("tc_delete", RELEASES),

    /* Google's TCMalloc. Size-returning variants return the pointer in the first register. */
    EACH_NEW("12__hot_cold_t", ", __hot_cold_t"),
    EACH_NEW("N8tcmalloc10hot_cold_tE", ", tcmalloc::hot_cold_t"),
    SIZED_NEW("__size_returning_new"),
    SIZED_NEW("tcmalloc_size_returning_operator_new"),
    THROWS("tcmalloc_size_returning_operator_new_nothrow", ALLOCATES(1, 0)),
    THROWS("tcmalloc_size_returning_operator_new_aligned_nothrow", ALLOCATES(1, 0)),
    THROWS("tcmalloc_size_returning_operator_new_hot_cold_nothrow", ALLOCATES(1, 0)),
    THROWS("tcmalloc_size_returning_operator_new_aligned_hot_cold_nothrow", ALLOCATES(1, 0)),
    {},
};
/* clang-format on */

const struct allocator tcmalloc_allocator = {
    .name = "tcmalloc",
    .markers = {"tc_malloc", "TCMallocInternalMalloc"},
    .prefixes = {"tc_"},
    .soname = "libtcmalloc",
    .signature = "TCMALLOC_RELEASE_RATE",
    .internals = {"*SysAllocator*Alloc*", "*TCMalloc_System*", "*tcmalloc*Mmap*", "*tcmalloc*SystemAlloc*"},
    .functions = functions,
    /* gperftools allocates a default MallocExtension, and then replaces it with its own. */
    .startup_leaks = {"MallocExtension::Register", "MallocExtension::Initialize"},
    .startup_rule = "built-in: tcmalloc's start-up",
};
