/*
 * Hundreds of threads that allocate, map, fork and exit continuously. Exits with status 99 if a block's
 * contents change or a child terminates abnormally.
 */
/* variants: glibc jemalloc */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "workload.h"

constexpr size_t THREAD_COUNT = 200;
constexpr size_t BLOCK_COUNT = 8;
constexpr size_t MIN_BLOCK_BYTES = 16;
constexpr size_t STACK_BYTES = 128 << 10;

struct worker {
    void (*run_iteration)(struct worker *worker);
    unsigned max_sleep_us; /* between iterations */
    unsigned seed;
    unsigned char *blocks[BLOCK_COUNT];
    atomic_long iteration_count;
};

static struct worker workers[THREAD_COUNT];
static pthread_barrier_t start_barrier;

/* Reallocates or replaces every block, and verifies the byte that was stored in it. */
static FRAME void replace_blocks(struct worker *worker) {
    for (size_t i = 0; i < BLOCK_COUNT; i++) {
        unsigned char *block = worker->blocks[i];
        size_t size = MIN_BLOCK_BYTES + (size_t)rand_r(&worker->seed) % 2000;
        if (block && size % 2) {
            block = realloc(block, size);
            REQUIRE(block && block[MIN_BLOCK_BYTES - 1] == i + 1);
        } else {
            free(block);
            block = size % 4 ? malloc(size) : calloc(1, size);
            REQUIRE(block);
            memset(block, (int)i + 1, MIN_BLOCK_BYTES);
        }
        worker->blocks[i] = block;
    }
}

static void run_allocation_burst(struct worker *worker) {
    for (int i = 0; i < 20; i++)
        replace_blocks(worker);
}

static void *run_short_thread(void *worker) {
    replace_blocks(worker);
    void *pages = mmap(nullptr, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED && munmap(pages, 1 << 16) == 0);
    return nullptr;
}

static void create_and_join_thread(struct worker *worker) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, run_short_thread, worker) == 0);
    REQUIRE(pthread_join(thread, nullptr) == 0);
}

/* The child allocates for a random time, then exits or execs. */
static void fork_and_wait(struct worker *worker) {
    int choice = rand_r(&worker->seed);
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        for (int i = 0; i <= choice % 16; i++) {
            replace_blocks(worker);
            usleep(20'000);
        }
        if (choice % 3 == 0)
            REQUIRE(execl("/bin/true", "true", (char *)nullptr) == 0);
        _exit(0);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child);
    if (status != 0)
        fprintf(stderr, "child %d terminated with wait status %#x\n", child, (unsigned)status);
    REQUIRE(status == 0);
}

static void *run_worker(void *argument) {
    struct worker *worker = argument;
    pthread_barrier_wait(&start_barrier);
    for (;; worker->iteration_count++) {
        usleep((unsigned)rand_r(&worker->seed) % worker->max_sleep_us);
        worker->run_iteration(worker);
    }
    return nullptr;
}

/* start_threads SEED: returns the number of threads. Few are always busy, so that a tracer gets CPU time. */
STEP(start_threads) {
    static const struct worker busy_workers[] = {
        {.run_iteration = fork_and_wait, .max_sleep_us = 2'000'000},
        {.run_iteration = create_and_join_thread, .max_sleep_us = 500'000},
        {.run_iteration = run_allocation_burst, .max_sleep_us = 100'000},
        {.run_iteration = run_allocation_burst, .max_sleep_us = 100'000},
    };
    static const struct worker default_worker = {.run_iteration = replace_blocks, .max_sleep_us = 10'000'000};
    pthread_attr_t attributes;
    REQUIRE(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0);
    REQUIRE(pthread_barrier_init(&start_barrier, nullptr, THREAD_COUNT) == 0);
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        workers[i] = i < sizeof(busy_workers) / sizeof(*busy_workers) ? busy_workers[i] : default_worker;
        workers[i].seed = (unsigned)arg[0] + (unsigned)i;
        pthread_t thread;
        REQUIRE(pthread_create(&thread, &attributes, run_worker, &workers[i]) == 0);
    }
    return THREAD_COUNT;
}

/* Waits until every thread has completed an iteration since the previous call. Returns the number of forks.
 */
STEP(wait_for_progress) {
    static long previous_counts[THREAD_COUNT];
    for (size_t i = 0; i < THREAD_COUNT; i++) {
        while (workers[i].iteration_count == previous_counts[i])
            usleep(500'000);
        previous_counts[i] = workers[i].iteration_count;
    }
    return workers[0].iteration_count;
}

int main(void) {
    return workload_serve();
}
