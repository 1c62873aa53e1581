/* Exercises mimalloc's non-standard API. Functions missing from older versions are weak symbols. */
/* variants: mimalloc */
#include <mimalloc.h>

#include "workload.h"

void *mi_umalloc(size_t size, size_t *usable) __attribute__((weak));
void mi_ufree(void *block, size_t *usable) __attribute__((weak));
void mi_free_small(void *block) __attribute__((weak));

static mi_heap_t *heap;

/* Leaks 1111 bytes in four blocks. */
STEP(use_heap) {
    keep(mi_heap_malloc(heap, 1));
    keep(mi_heap_calloc(heap, 2, 5));
    keep(mi_heap_realloc(heap, mi_heap_zalloc_aligned(heap, 7, 64), 100));
    keep(mi_heap_recalloc(heap, mi_heap_mallocn(heap, 3, 3), 20, 50));
    return 0;
}

/* duplicate LENGTH: leaks two copies of a string of LENGTH characters, and one of its first 3. */
STEP(duplicate) {
    static char text[1 << 18];
    memset(text, 'x', (size_t)arg[0]);
    text[arg[0]] = '\0';
    keep(strdup(text));
    keep(mi_heap_strdup(heap, text));
    keep(strndup(text, 3));
    free(keep(mi_strdup(text)));
    return 0;
}

STEP(release_each_way) {
    size_t usable;
    mi_cfree(mi_malloc(10));
    mi_free_size(mi_malloc(10), 10);
    if (mi_free_small)
        mi_free_small(mi_malloc_small(10));
    if (mi_ufree)
        mi_ufree(mi_umalloc(10, &usable), &usable);
    return 0;
}

int main(void) {
    heap = mi_heap_new();
    return workload_serve();
}
