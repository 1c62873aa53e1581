/* Exercises jemalloc's non-standard API. */
/* variants: jemalloc jemalloc_static jemalloc_je jemalloc_rjem */
#include "workload.h"

/* Declared here because jemalloc.h would undo the renaming macros of a prefixed build. */
void *mallocx(size_t size, int flags);
void *rallocx(void *block, size_t size, int flags);
size_t xallocx(void *block, size_t size, size_t extra, int flags);
void dallocx(void *block, int flags);
void sdallocx(void *block, size_t size, int flags);

static void *block;

STEP(create) {
    REQUIRE(block = mallocx((size_t)arg[0], 0));
    return 0;
}

/* `move` and `expand` return 1 on success. */
STEP(move) {
    void *moved = rallocx(block, (size_t)arg[0], 0);
    block = moved ? moved : block;
    return moved != nullptr;
}

STEP(expand) {
    return xallocx(block, (size_t)arg[0], 0, 0) >= (size_t)arg[0];
}

/* destroy [SIZE] */
STEP(destroy) {
    if (arg[0])
        sdallocx(block, (size_t)arg[0], 0);
    else
        dallocx(block, 0);
    return 0;
}

int main(void) {
    return workload_serve();
}
