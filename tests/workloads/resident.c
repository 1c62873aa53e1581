/*
 * A long-running service paced by CLOCK_MONOTONIC, so that its growth is independent of CPU speed. Usage:
 * resident ROLE [KIB_PER_S [SECONDS]]. It grows at KIB_PER_S for SECONDS, or indefinitely. With a + prefix,
 * SECONDS counts from the time a tracer probes malloc().
 */
/* variants: glibc musl_static */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

#include "workload.h"

enum {
    BLOCK = 16 * 1024,
    TICK_US = 100 * 1000
};

static void *cache[1 << 16];
static size_t cached;
static char arena[1 << 29];
static size_t arena_used;

static FRAME void leak_session(void) {
    keep(memset(malloc(BLOCK), 1, BLOCK));
}

static FRAME void leak_reply(void) {
    keep(memset(malloc(BLOCK), 2, BLOCK));
}

static FRAME void warm_cache(void) {
    REQUIRE(cached < sizeof(cache) / sizeof(cache[0]));
    cache[cached++] = memset(malloc(BLOCK), 3, BLOCK);
    keep(cache);
}

static FRAME void grow_arena(void) {
    REQUIRE(arena_used < sizeof(arena));
    keep(memset(arena + arena_used, 4, BLOCK));
    arena_used += BLOCK;
}

static FRAME void leak_segment(void) {
    void *segment = mmap(nullptr, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    REQUIRE(segment != MAP_FAILED);
    keep(memset(segment, 5, BLOCK));
}

/* Each free chunk is 32 bytes too small for the next block, and a small block prevents coalescing. */
static FRAME void leave_hole(void) {
    static size_t size = BLOCK;
    size += 32;
    void *hole = keep(memset(malloc(size), 6, size));
    keep(realloc(malloc(size), 8));
    free(hole);
}

static FRAME void serve_requests(int count) {
    for (int i = 0; i < count; i++)
        free(keep(malloc(200)));
}

static double get_time_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*grow)(void);
        int requests; /* in each tick */
    } roles[] = {
        {"idle", nullptr, 0},          {"busy", nullptr, 500},        {"cache", warm_cache, 0},
        {"sessions", leak_session, 1}, {"replies", leak_reply, 1},    {"high_rate", leak_reply, 5000},
        {"arena", grow_arena, 0},      {"segments", leak_segment, 0}, {"holes", leave_hole, 0},
    };
    size_t role = 0;
    REQUIRE(argc > 1);
    while (strcmp(roles[role].name, argv[1]) != 0)
        REQUIRE(++role < sizeof(roles) / sizeof(roles[0]));
    double blocks_per_s = argc > 2 ? strtod(argv[2], nullptr) * 1024 / (double)BLOCK : 0;
    double growing_s = argc > 3 ? strtod(argv[3], nullptr) : 1e9;

    int until_probed = argc > 3 && argv[3][0] == '+';
    char unprobed[64];
    memcpy(unprobed, keep((void *)malloc), sizeof(unprobed));

    /* Huge pages would turn a few seconds of steady growth into a few steps. */
    REQUIRE(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    double start_s = get_time_s();
    for (long grown = 0; roles[role].grow || roles[role].requests; usleep(TICK_US)) {
        double elapsed = get_time_s() - start_s;
        if (until_probed && memcmp(unprobed, keep((void *)malloc), sizeof(unprobed)) != 0) {
            until_probed = 0;
            growing_s += elapsed;
        }
        long expected_blocks =
            (long)((until_probed || elapsed < growing_s ? elapsed : growing_s) * blocks_per_s);
        for (; roles[role].grow && grown < expected_blocks; grown++)
            roles[role].grow();
        serve_requests(roles[role].requests);
    }
    return pause();
}
