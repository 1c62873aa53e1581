/* Loads a second copy of the C library, which has a separate heap. */
#include <dlfcn.h>

#include "workload.h"

static void *(*second_malloc)(size_t);

STEP(load_second) {
    void *library = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW);
    REQUIRE(library && (second_malloc = dlsym(library, "malloc")));
    return 0;
}

/* Each of these takes a count and a size. */
STEP(in_first) {
    for (long i = 0; i < arg[0]; i++)
        keep(realloc(keep(malloc(7777)), (size_t)arg[1]));
    return 0;
}

STEP(in_second) {
    for (long i = 0; i < arg[0]; i++)
        keep(second_malloc((size_t)arg[1]));
    return 0;
}

int main(void) {
    return workload_serve();
}
