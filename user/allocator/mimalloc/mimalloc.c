/* mimalloc. */
#include "allocator/rows_private.h"

/* clang-format off */
/* mimalloc has each of these with a heap as its first argument too. */
#define AFTER_HEAP(argument)    ((argument) ? (argument) + 1 : 0)
#define MI(symbol, kind, pointer, size, count) \
    C("mi_" symbol, {kind, pointer, size, count}), \
    C("mi_heap_" symbol, {kind, AFTER_HEAP(pointer), AFTER_HEAP(size), AFTER_HEAP(count)}), \
    C("mi_theap_" symbol, {kind, AFTER_HEAP(pointer), AFTER_HEAP(size), AFTER_HEAP(count)})
#define MI_ALIGNED(symbol, ...) MI(symbol, __VA_ARGS__), MI(symbol "_aligned", __VA_ARGS__), MI(symbol "_aligned_at", __VA_ARGS__)

static const struct allocator_function functions[] = {
    MI_ALIGNED("malloc", CALL_ALLOCATE, 0, 1, 0),
    MI_ALIGNED("zalloc", CALL_ALLOCATE, 0, 1, 0),
    MI_ALIGNED("calloc", CALL_ALLOCATE, 0, 1, 2),
    MI_ALIGNED("realloc", CALL_RESIZE, 1, 2, 0),
    MI_ALIGNED("rezalloc", CALL_RESIZE, 1, 2, 0),
    MI_ALIGNED("recalloc", CALL_RESIZE, 1, 2, 3),
    MI("malloc_small", CALL_ALLOCATE, 0, 1, 0),
    MI("zalloc_small", CALL_ALLOCATE, 0, 1, 0),
    MI("mallocn", CALL_ALLOCATE, 0, 1, 2),
    MI("reallocn", CALL_RESIZE, 1, 2, 3),
    MI("strdup", CALL_DUPLICATE, 0, 0, 0),
    MI("strndup", CALL_DUPLICATE, 0, 0, 0),
    C("mi_umalloc", ALLOCATES(1, 0)),
    C("mi_umalloc_small", ALLOCATES(1, 0)),
    C("mi_umalloc_aligned", ALLOCATES(1, 0)),
    C("mi_uzalloc_small", ALLOCATES(1, 0)),
    C("mi_uzalloc_aligned", ALLOCATES(1, 0)),
    C("mi_ucalloc", ALLOCATES(1, 2)),
    C("mi_urealloc", RESIZES(0)),
    C("mi_expand", RESIZES(0)),
    C("mi_ufree", RELEASES),
    C("mi_free_small", RELEASES),
    C("mi_free_small_nonnull", RELEASES),
    C("mi_free_small_local", RELEASES),
    C("mi_free_small_local_nonnull", RELEASES),
    C("mi_free_size", RELEASES),
    C("mi_free_aligned", RELEASES),
    C("mi_free_size_aligned", RELEASES),
    THROWS("mi_new", ALLOCATES(1, 0)),
    THROWS("mi_new_n", ALLOCATES(1, 2)),
    THROWS("mi_new_nothrow", ALLOCATES(1, 0)),
    THROWS("mi_new_aligned", ALLOCATES(1, 0)),
    THROWS("mi_new_aligned_nothrow", ALLOCATES(1, 0)),
    THROWS("mi_heap_alloc_new", ALLOCATES(2, 0)),
    THROWS("mi_heap_alloc_new_n", ALLOCATES(2, 3)),
    THROWS("mi_theap_alloc_new", ALLOCATES(2, 0)),
    THROWS("mi_theap_alloc_new_n", ALLOCATES(2, 3)),
    THROWS("mi_theap_alloc_new_nothrow", ALLOCATES(2, 0)),
    {},
};
/* clang-format on */

const struct allocator mimalloc_allocator = {
    .name = "mimalloc",
    .markers = {"mi_malloc"},
    .prefixes = {"mi_"},
    .soname = "libmimalloc",
    .signature = "mimalloc: warning: ",
    /* CPython bundles mimalloc since 3.13, but defaults to it only in free-threaded builds. */
    .unused_if_exported = "PyObject_Malloc",
    .used_if_exported = "_Py_MergeZeroLocalRefcount",
    .internals = {"mi_unix_mmap*", "mi_os_*", "_mi_os_*", "unix_mmap*", "_mi_prim_*"},
    .slow_paths = {"_mi_malloc_generic*", "*mi_free_generic*"},
    .functions = functions,
    .rare_functions = {"mi_*heap_*alloc", "mi_*heap_*alloc_[as]*", "mi_heap_*allocn", "mi_heap_str*",
                       "mi_*_at", "mi_u*alloc*", "mi_re[zc]alloc_aligned", "mi_expand"},
};
