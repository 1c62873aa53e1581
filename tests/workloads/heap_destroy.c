/* Releases blocks with mi_heap_destroy(), which makes no free call that a probe could observe. */
/* variants: mimalloc */
#include <mimalloc.h>

#include "workload.h"

STEP(destroy) {
    mi_heap_t *heap = mi_heap_new();
    for (int i = 0; i < 1000; i++)
        keep(mi_heap_malloc(heap, 100));
    mi_heap_destroy(heap);
    return 0;
}

int main(void) {
    return workload_serve();
}
