#include "allocator/allocator.h"

#include <fnmatch.h>
#include <string.h>

#include "allocator/rows_private.h"
#include "base/macros.h"
#include "base/text.h"

/* The functions of standard C and C++. */
/* clang-format off */
#define DELETE(suffix)          {"_ZdlPv" suffix, "operator delete", RELEASES, false, nullptr}, \
                                {"_ZdaPv" suffix, "operator delete[]", RELEASES, false, nullptr}

static const struct allocator_function functions[] = {
    C("malloc", ALLOCATES(1, 0)),
    C("calloc", ALLOCATES(1, 2)),
    C("realloc", RESIZES(0)),
    C("reallocarray", RESIZES(3)),
    C("free", RELEASES),
    C("posix_memalign", {CALL_ALLOCATE_INTO, 1, 3, 0}),
    C("aligned_alloc", ALLOCATES(2, 0)),
    C("memalign", ALLOCATES(2, 0)),
    C("valloc", ALLOCATES(1, 0)),
    C("pvalloc", ALLOCATES(1, 0)),
    C("cfree", RELEASES),
    C("free_sized", RELEASES),
    C("free_aligned_sized", RELEASES),
    EACH_NEW("", ""),
    DELETE(""),
    DELETE("m"),
    DELETE("RKSt9nothrow_t"),
    DELETE("St11align_val_t"),
    DELETE("mSt11align_val_t"),
    DELETE("St11align_val_tRKSt9nothrow_t"),
    {},
};
/* clang-format on */

static const struct allocator standard_allocator = {.functions = functions};
extern const struct allocator jemalloc_allocator, redis_allocator, tcmalloc_allocator, mimalloc_allocator,
    glibc_allocator, musl_allocator;

/* Standalone allocators precede the C libraries, because one file may contain both. */
const struct allocator *const allocators[] = {
    &standard_allocator, &jemalloc_allocator, &redis_allocator, &tcmalloc_allocator,
    &mimalloc_allocator, &glibc_allocator,    &musl_allocator,  nullptr};

const struct allocator *allocator_find_by_name(const char *name) {
    allocator_foreach (allocator)
        if (allocator->name && strcmp(allocator->name, name) == 0)
            return allocator;
    return nullptr;
}

const struct allocator *allocator_find_by_library(const char *path) {
    allocator_foreach (allocator)
        if (path && (allocator->is_library
                         ? allocator->is_library(path)
                         : allocator->soname && text_starts_with(text_basename(path), allocator->soname)))
            return allocator;
    return nullptr;
}

/* Every symbol and pattern of an allocator contains one of `substrings`; a test checks this. */
bool allocator_is_candidate_symbol(const char *name) {
    static const char *const substrings[] = {
        "alloc",  "Alloc", "free", "memalign", "_Zn",          "_Zd", "pages_",      "mmap",
        "mremap", "mi_",   "tc_",  "__dls",    "gnu_get_libc", "brk", "_libc_setup", "_returning_new"};
    for (size_t i = 0; i < COUNT_OF(substrings); i++)
        if (strstr(name, substrings[i]))
            return true;
    return false;
}

static bool matches_any(const char *name, const char *const *patterns) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

bool allocator_function_is_rare(const char *symbol) {
    allocator_foreach (allocator)
        if (matches_any(symbol, allocator->rare_functions))
            return true;
    return false;
}

bool allocator_is_memory_function(const char *name) {
    return matches_any(name, STRING_LIST("*alloc*", "*free*", "*memalign*", "*dup*", "*realpath", "new*",
                                         "delete*", "*heap_destroy", "_Z[nd]*")) &&
           !matches_any(name, STRING_LIST("*usable_size*", "malloc_size", "malloc_good_size", "[ns]allocx",
                                          "*stats*", "malloc_trim", "malloc_info", "register_*", "_Z[!nd]*",
                                          "[A-Z]*"));
}
