/* Large heaps for timing the scan. */
/* variants: glibc jemalloc */
#include "workload.h"

struct link {
    struct link *next, *random;
};

static struct link *list;

/* build MIB SIZE: each block has text, a pointer to the previous block, and one to a random block. */
STEP(build) {
    size_t count = ((size_t)arg[0] << 20) / (size_t)arg[1];
    struct link **all = malloc(count * sizeof(*all));
    unsigned seed = 1;
    for (size_t i = 0; i < count; i++) {
        all[i] = memset(malloc((size_t)arg[1]), 'a' + (int)(i % 26), (size_t)arg[1]);
        *all[i] = (struct link){list, all[(size_t)rand_r(&seed) % (i + 1)]};
        list = all[i];
    }
    free(all);
    return (long)count;
}

int main(void) {
    return workload_serve();
}
