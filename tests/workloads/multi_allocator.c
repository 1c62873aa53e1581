/* Loads more allocators beside libc's. Allocator 0 is mimalloc, and 1 is tcmalloc. */
#include <dlfcn.h>

#include "workload.h"

static struct {
    const char *library, *malloc_name, *free_name;
    void *(*allocate)(size_t);
    void (*release)(void *);
} allocators[] = {
    {"libmimalloc.so.2", "mi_malloc", "mi_free", nullptr, nullptr},
    {"libtcmalloc_minimal.so.4", "tc_malloc", "tc_free", nullptr, nullptr},
};

/* load ALLOCATOR */
STEP(load) {
    void *library = dlopen(allocators[arg[0]].library, RTLD_NOW | RTLD_LOCAL);
    REQUIRE(library);
    allocators[arg[0]].allocate = dlsym(library, allocators[arg[0]].malloc_name);
    allocators[arg[0]].release = dlsym(library, allocators[arg[0]].free_name);
    return 0;
}

/* Allocates 20 blocks and frees 10. */
static long leak_half(void *(*allocate)(size_t), void (*release)(void *), size_t size) {
    for (int i = 0; i < 10; i++) {
        void *block = allocate(size);
        REQUIRE(allocate(size));
        release(block);
    }
    return 0;
}

STEP(use_libc) {
    return leak_half(malloc, free, 100);
}

STEP(use_mimalloc) {
    return leak_half(allocators[0].allocate, allocators[0].release, 200);
}

STEP(use_tcmalloc) {
    return leak_half(allocators[1].allocate, allocators[1].release, 300);
}

int main(void) {
    return workload_serve();
}
