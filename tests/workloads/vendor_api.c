/* Defines the entry points of Redis's jemalloc and Google's TCMalloc, and two unrecognized ones. */
#include "workload.h"

static char arena[1 << 16];
static size_t used;

static inline __attribute__((always_inline)) void *reserve_bytes(size_t size) {
    used += size;
    return arena + used - size;
}

struct sized {
    void *block;
    size_t size;
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ALLOCATES(name, size, ...)                                                                           \
    FRAME void *name(__VA_ARGS__) {                                                                          \
        return reserve_bytes(size);                                                                          \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define UNUSED __attribute__((unused))

ALLOCATES(je_malloc, size, size_t size)
ALLOCATES(je_malloc_with_usize, *usable = size, size_t size, size_t *usable)
ALLOCATES(je_calloc_with_usize, *usable = count * size, size_t count, size_t size, size_t *usable)
ALLOCATES(je_realloc_with_usize, *usable = size, UNUSED void *block, size_t size, UNUSED size_t *old,
          size_t *usable)
ALLOCATES(je_alloc_unused, size, size_t size)
ALLOCATES(je_alloc_batch, size, size_t size)
ALLOCATES(TCMallocInternalMalloc, size, size_t size)
ALLOCATES(_Znwm12__hot_cold_t, size, size_t size, UNUSED char hint)

FRAME void je_free_with_usize(UNUSED void *block, size_t *usable) {
    *usable = 0;
}

FRAME struct sized __size_returning_new(size_t size) {
    return (struct sized){reserve_bytes(size), size};
}

/* Leaks 11111 bytes in five blocks. */
STEP(leak) {
    size_t usable;
    je_free_with_usize(je_malloc(5), &usable);
    keep(je_malloc_with_usize(1, &usable));
    keep(je_calloc_with_usize(2, 5, &usable));
    keep(je_realloc_with_usize(je_malloc(7), 100, &usable, &usable));
    keep(_Znwm12__hot_cold_t(1000, 1));
    keep(__size_returning_new(10000).block);
    return 0;
}

STEP(use_unknown) {
    keep(je_alloc_batch(10));
    return 0;
}

int main(void) {
    return workload_serve();
}
