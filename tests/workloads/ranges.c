/* One step per mapping call. Addresses and lengths are in bytes; each step returns its call's result. */
/* variants: all */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "workload.h"

#define MAP(arg, flags, fd)                                                                                  \
    (long)mmap((void *)(arg)[0], (size_t)(arg)[1], PROT_READ | PROT_WRITE, flags, fd, 0)

/* `first`, `second` and `file` take ADDRESS LENGTH FLAGS. */
STEP(first) {
    return MAP(arg, MAP_PRIVATE | MAP_ANONYMOUS | (int)arg[2], -1);
}

/* Makes the system call directly, bypassing the C library. */
STEP(second) {
    return syscall(SYS_mmap, arg[0], arg[1], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | arg[2], -1,
                   0);
}

STEP(file) {
    int fd = open("/proc/self/exe", O_RDONLY);
    long address = MAP(arg, MAP_PRIVATE | (int)arg[2], fd);
    close(fd);
    return address;
}

/* unmap ADDRESS LENGTH */
STEP(unmap) {
    return munmap((void *)arg[0], (size_t)arg[1]);
}

/* remap ADDRESS LENGTH NEW_LENGTH FLAGS NEW_ADDRESS */
STEP(remap) {
    return (long)mremap((void *)arg[0], (size_t)arg[1], (size_t)arg[2], (int)arg[3], (void *)arg[4]);
}

/* touch ADDRESS PAGES */
STEP(touch) {
    madvise((void *)arg[0], (size_t)arg[1] * 4096, MADV_NOHUGEPAGE);
    for (long page = 0; page < arg[1]; page++)
        ((volatile char *)arg[0])[page * 4096] = 1;
    return 0;
}

static FRAME void map_at_depth(long words) {
    volatile long padding[words + 1];
    padding[0] = (long)mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(padding[0] != -1);
}

/* map_at_each_depth COUNT: maps one page at each of COUNT stack depths, 16 bytes apart. */
STEP(map_at_each_depth) {
    for (long i = 0; i < arg[0]; i++)
        map_at_depth(2 * i);
    return 0;
}

/* churn_large COUNT: blocks for which the allocator maps memory each time. */
STEP(churn_large) {
    for (long i = 0; i < arg[0]; i++)
        free(keep(realloc(keep(malloc(64 << 20)), 1 << 20)));
    return 0;
}

int main(void) {
    free(keep(malloc(1))); /* links the allocator into a static build */
    return workload_serve();
}
