/* Exercises each allocation function and each of its outcomes from a separate call site. */
/* variants: all */
#include <malloc.h>
#include <stdint.h>

#include "workload.h"

/* The build renames the calls to a prefixed allocator, and libc's own blocks must not be passed to it. */
#ifdef malloc
#define PREFIXED 1
#else
#define PREFIXED 0
#endif

static volatile size_t oversized_bytes = SIZE_MAX / 2 - 4096;
static volatile size_t overflow_factor = (size_t)1 << 32; /* its square overflows to 0 */
static void *block;

static void *get_aligned_block(size_t alignment, size_t size) {
    void *result = nullptr;
    REQUIRE(posix_memalign(&result, alignment, size) == 0);
    return result;
}

#define SITE(name, call)                                                                                     \
    static FRAME void *name(void) {                                                                          \
        return keep(call);                                                                                   \
    }

SITE(by_malloc, malloc(101))
SITE(by_calloc, calloc(3, 34))
SITE(by_realloc, realloc(nullptr, 103))
SITE(by_posix_memalign, get_aligned_block(64, 105))
SITE(by_aligned_alloc, aligned_alloc(64, 128))
SITE(by_memalign, memalign(256, 107))
SITE(by_small_alignment, memalign(8, 108))
SITE(by_valloc, valloc(109))
SITE(by_empty_malloc, malloc(0)) /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */
SITE(by_reallocarray, reallocarray(nullptr, 4, 26))
SITE(by_strdup, strdup("hello"))

static void *(*const sites[])(void) = {
    by_malloc,          by_calloc, by_realloc,      by_posix_memalign, by_aligned_alloc, by_memalign,
    by_small_alignment, by_valloc, by_empty_malloc, by_reallocarray,   by_strdup,
};
enum {
    SITE_COUNT = sizeof(sites) / sizeof(sites[0]),
    LIBC_SITES = 2
};
static void *blocks[SITE_COUNT];

STEP(allocate_each) {
    for (int i = 0; i < SITE_COUNT; i++)
        REQUIRE(blocks[i] = sites[i]());
    return 0;
}

/* Returns the number of blocks not freed because they belong to libc's allocator. */
STEP(free_each) {
    for (int i = 0; i < SITE_COUNT - PREFIXED * LIBC_SITES; i++)
        free(blocks[i]);
    free(nullptr);
    return PREFIXED * LIBC_SITES;
}

/* Returns 1 if the C library has pvalloc(). */
STEP(by_pvalloc) {
#ifdef __GLIBC__
    return keep(pvalloc(110)) != nullptr;
#else
    return 0;
#endif
}

/* set_block SIZE: allocates the block for `resize` and `free_block`. */
STEP(set_block) {
    REQUIRE(block = malloc((size_t)arg[0]));
    return 0;
}

/* resize SIZE: returns 1 if realloc() returned a block. */
STEP(resize) {
    block = realloc(block, (size_t)arg[0]);
    return block != nullptr;
}

STEP(free_block) {
    free(block);
    return 0;
}

STEP(fail_each) {
    void *stale = block;
    REQUIRE(!malloc(oversized_bytes));
    REQUIRE(!calloc(oversized_bytes, 4));
    REQUIRE(!calloc(overflow_factor, overflow_factor));
    REQUIRE(!aligned_alloc(64, oversized_bytes & ~(size_t)63));
    REQUIRE(posix_memalign(&stale, 3, 100) == EINVAL);
    REQUIRE(posix_memalign(&stale, 64, oversized_bytes) == ENOMEM);
    REQUIRE(!realloc(block, oversized_bytes));
    REQUIRE(PREFIXED || !reallocarray(block, overflow_factor, overflow_factor));
    return 0;
}

/* run_random_calls SEED COUNT: replies with the number of live blocks, then returns their bytes. */
STEP(run_random_calls) {
    enum {
        SLOTS = 256
    };
    static void *slots[SLOTS];
    static long sizes[SLOTS];
    unsigned short seed[3] = {(unsigned short)arg[0], 1, 2};
    for (long i = 0; i < arg[1]; i++) {
        long slot = nrand48(seed) % SLOTS, choice = nrand48(seed) % 6;
        size_t size = 1 + (size_t)nrand48(seed) % ((size_t)1 << nrand48(seed) % 20);
        if (choice < 2) {
            slots[slot] = realloc(slots[slot], size);
        } else {
            free(slots[slot]);
            slots[slot] = choice == 2   ? malloc(size)
                          : choice == 3 ? calloc(1, size)
                          : choice == 4 ? get_aligned_block(128, size)
                                        : nullptr;
        }
        sizes[slot] = slots[slot] ? (long)size : 0;
    }
    long bytes = 0, count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        bytes += sizes[slot];
        count += sizes[slot] > 0;
    }
    workload_reply(count);
    return bytes;
}

int main(void) {
    return workload_serve();
}
