/*
 * Threads allocate along random call paths, and free or resize each other's blocks. A block's size encodes
 * its path: a leading 1, then one base-4 digit per branch, outermost first.
 */
/* variants: glibc glibc_static musl jemalloc tcmalloc mimalloc */
/* flags: -fno-optimize-sibling-calls */
#include <alloca.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "thread_group.h"

enum {
    SLOTS = 1 << 19,
    MAX_BRANCHES = 4,
};

/* At the start of each block. */
struct block_header {
    long size, tid;
};

struct request {
    long tid;
    uint64_t random;
    size_t size;
    int branches;
    void *block; /* to resize, or NULL; then the new one */
    jmp_buf *jump_buffer;
};

static void *_Atomic slots[SLOTS];
static atomic_long allocated_bytes;
static __thread struct request *interrupted;

static unsigned get_random_below(struct request *request, unsigned limit) {
    request->random = request->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (unsigned)(request->random >> 33) % limit;
}

static void follow_path(struct request *request);

static FRAME void path_1(struct request *request) {
    follow_path(request);
}

static FRAME void path_2(struct request *request) {
    follow_path(request);
}

/* Has a variable-size frame that retains stale data from earlier calls. */
static FRAME void path_3(struct request *request) {
    keep(alloca(16 * (size_t)get_random_below(request, 8) + 1));
    follow_path(request);
}

static FRAME void follow_path(struct request *request) {
    static void (*const volatile branches[])(struct request *) = {nullptr, path_1, path_2, path_3};
    if (request->branches-- > 0) {
        unsigned branch = 1 + get_random_below(request, 3);
        request->size = request->size * 4 + branch;
        branches[branch](request);
        return;
    }
    request->block = request->block ? realloc(request->block, request->size) : malloc(request->size);
    REQUIRE(request->block);
    *(struct block_header *)request->block = (struct block_header){(long)request->size, request->tid};
    if (request->jump_buffer)
        longjmp(*request->jump_buffer, 1);
}

static void on_signal(int number) {
    (void)number;
    follow_path(interrupted);
}

static FRAME void run_request(struct request *request) {
    jmp_buf jump_buffer;
    unsigned mode = get_random_below(request, 4096);
    request->size = 1;
    request->branches = 2 + (int)get_random_below(request, MAX_BRANCHES - 1);
    request->jump_buffer = mode % 16 == 1 ? &jump_buffer : nullptr;
    interrupted = request;
    if (mode == 0)
        REQUIRE(raise(SIGUSR1) == 0);
    else if (!request->jump_buffer || setjmp(jump_buffer) == 0)
        follow_path(request);
    request->jump_buffer = nullptr;
    interrupted = nullptr;
}

static void exchange_blocks(long number, const long *arg) {
    struct request request = {.tid = syscall(SYS_gettid),
                              .random = (uint64_t)(arg[3] * THREAD_GROUP_MAX + number)};
    long bytes = 0;
    for (long i = 0; i < arg[1]; i++) {
        /* Half of the blocks use the first 8 slots, and so are short-lived. */
        void *_Atomic *slot =
            &slots[get_random_below(&request, get_random_below(&request, 2) ? 8 : (unsigned)arg[2])];
        request.block = get_random_below(&request, 4) == 0 ? atomic_exchange(slot, nullptr) : nullptr;
        if (request.block && get_random_below(&request, 64) == 0)
            REQUIRE(!realloc(request.block, (size_t)arg[4] - 4096));
        run_request(&request);
        bytes += (long)request.size;
        free(atomic_exchange(slot, request.block));
    }
    allocated_bytes += bytes;
}

/*
 * exchange THREADS COUNT SLOTS SEED: makes COUNT allocations in each thread, or in the main thread if
 * THREADS is 0. Returns the total bytes allocated.
 */
STEP(exchange) {
    REQUIRE(arg[2] <= SLOTS);
    const long job[WORKLOAD_MAX_ARGUMENTS] = {arg[0], arg[1], arg[2], arg[3], INT64_MAX / 2};
    if (arg[0])
        thread_group_run(arg[0], exchange_blocks, job);
    else
        exchange_blocks(0, job);
    return allocated_bytes;
}

/* count_live BYTES TID: returns the live bytes, or blocks if BYTES is 0, of thread TID (0 for all). */
STEP(count_live) {
    long total = 0;
    for (size_t i = 0; i < SLOTS; i++) {
        const struct block_header *block_header = slots[i];
        if (block_header && (!arg[1] || block_header->tid == arg[1]))
            total += arg[0] ? block_header->size : 1;
    }
    return total;
}

STEP(free_all) {
    for (size_t i = 0; i < SLOTS; i++)
        free(atomic_exchange(&slots[i], nullptr));
    return 0;
}

int main(void) {
    REQUIRE(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, nullptr) == 0);
    return workload_serve();
}
