/* Runs the shapes of support/shapes.h concurrently on the real allocator, and has other growth steps. */
/* flags: -Iuser -Itests tests/support/shapes.c -lm */
#include "support/shapes.h"

#include <sys/mman.h>

#include "workload.h"

enum {
    MAX_SHAPES = 30,
    MAX_CALLS = 1 << 20
};

/*
 * A shape calls its allocator by several paths, which would be separate sites. Its calls are therefore
 * queued, and then all made from one call site.
 */
static struct call {
    size_t size; /* 0 for a release */
    uintptr_t block;
    bool is_background;
} queue[MAX_CALLS];
static size_t queued;
static void *blocks[MAX_CALLS];
static uintptr_t last_block_id;
static struct shape_run runs[MAX_SHAPES];

static uintptr_t queue_allocation(void *context, size_t size, bool is_background) {
    (void)context;
    REQUIRE(last_block_id + 1 < MAX_CALLS);
    queue[queued++] = (struct call){size, ++last_block_id, is_background};
    return last_block_id;
}

static void queue_release(void *context, uintptr_t block) {
    (void)context;
    queue[queued++] = (struct call){.block = block};
}

static FRAME void *for_background(size_t size) {
    return malloc(size);
}

/* Shape number N allocates in shape_N. */
#define TEN_SITES(X, t) X(t##0) X(t##1) X(t##2) X(t##3) X(t##4) X(t##5) X(t##6) X(t##7) X(t##8) X(t##9)
#define EACH_SITE(X) TEN_SITES(X, ) TEN_SITES(X, 1) TEN_SITES(X, 2)
#define DEFINE_SITE(n)                                                                                       \
    static FRAME void *shape_##n(size_t size) {                                                              \
        return malloc(size);                                                                                 \
    }
#define LIST_SITE(n) shape_##n,
EACH_SITE(DEFINE_SITE)
static void *(*const sites[MAX_SHAPES])(size_t) = {EACH_SITE(LIST_SITE)};

/* start_shape INDEX SEED */
STEP(start_shape) {
    REQUIRE(arg[0] < MAX_SHAPES);
    shape_start(&runs[arg[0]], &shapes[arg[0]], (uint64_t)arg[1],
                (struct shape_heap){queue_allocation, queue_release, nullptr});
    return 0;
}

/* Advances every started shape by one generation. */
STEP(advance) {
    for (size_t i = 0; i < MAX_SHAPES; i++) {
        queued = 0;
        for (int tick = 0; runs[i].shape && tick < SHAPE_TICKS; tick++)
            shape_run_tick(&runs[i]);
        for (const struct call *call = queue; call < queue + queued; call++) {
            if (call->size)
                blocks[call->block] = (call->is_background ? for_background : sites[i])(call->size);
            else
                free(blocks[call->block]);
        }
    }
    return 0;
}

/* The steps below each allocate and touch arg[0] more bytes. */
STEP(append) {
    static char *buffer;
    static size_t size;
    buffer = realloc(buffer, size + (size_t)arg[0]);
    REQUIRE(buffer);
    memset(buffer + size, 1, (size_t)arg[0]);
    size += (size_t)arg[0];
    return 0;
}

STEP(map) {
    void *pages = mmap(nullptr, (size_t)arg[0], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    keep(memset(pages, 1, (size_t)arg[0]));
    return 0;
}

/* Touches a static region, as a custom arena allocator does. */
STEP(grow_arena) {
    static char region[1 << 27];
    static size_t used;
    REQUIRE(used + (size_t)arg[0] <= sizeof(region));
    keep(memset(region + used, 1, (size_t)arg[0]));
    used += (size_t)arg[0];
    return 0;
}

int main(void) {
    return workload_serve();
}
