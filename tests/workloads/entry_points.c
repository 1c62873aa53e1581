/* Leaks through each function that some allocator implements with another one. */
/* variants: all */
#include <malloc.h>

#include "workload.h"

/* Each step takes COUNT and SIZE. */
#define LEAK_STEP(name, call)                                                                                \
    STEP(name) {                                                                                             \
        size_t size = (size_t)arg[1];                                                                        \
        for (long i = 0; i < arg[0]; i++)                                                                    \
            REQUIRE(keep(call));                                                                             \
        return 0;                                                                                            \
    }

static FRAME void *get_aligned_block(size_t size) {
    void *block;
    return posix_memalign(&block, 16, size) == 0 ? block : nullptr;
}

LEAK_STEP(by_malloc, malloc(size))
LEAK_STEP(by_calloc, calloc(2, size / 2))
LEAK_STEP(by_realloc, realloc(nullptr, size))
LEAK_STEP(by_growing, realloc(malloc(size / 2), size))
LEAK_STEP(by_memalign, memalign(16, size))
LEAK_STEP(by_aligned_alloc, aligned_alloc(16, size))
LEAK_STEP(by_posix_memalign, get_aligned_block(size))

/* Frees through a function pointer that was initialized before the tracer attached. */
static void (*volatile release)(void *) = free;

STEP(free_by_pointer) {
    for (long i = 0; i < arg[0]; i++)
        release(realloc(malloc((size_t)arg[1]), 2 * (size_t)arg[1]));
    return 0;
}

int main(void) {
    return workload_serve();
}
