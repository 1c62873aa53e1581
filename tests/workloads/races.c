/* Provokes races between the tracer and fork, exit, exec and signal delivery. */
/* variants: glibc glibc_static */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "workload.h"

static int release[2];

/* fork_waiting COUNT: forks children that block until `reap_children`. */
STEP(fork_waiting) {
    REQUIRE(pipe(release) == 0);
    for (long i = 0; i < arg[0]; i++) {
        if (fork() == 0) {
            char byte;
            close(release[1]);
            _exit((int)read(release[0], &byte, 1));
        }
    }
    return 0;
}

/* fork_exiting COUNT: forks children that exit immediately. */
STEP(fork_exiting) {
    for (long i = 0; i < arg[0]; i++) {
        pid_t child = fork();
        if (child == 0)
            _exit(0);
        REQUIRE(waitpid(child, nullptr, 0) == child);
    }
    return 0;
}

STEP(reap_children) {
    close(release[1]);
    while (wait(nullptr) > 0)
        continue;
    return 0;
}

/* The new image allocates 250 blocks at startup and frees them over 500 ms. */
STEP(exec_self) {
    return execl("/proc/self/exe", "races", "again", (char *)nullptr);
}

static FRAME void hold_briefly(void) {
    void *blocks[250];
    for (size_t i = 0; i < 250; i++)
        blocks[i] = keep(malloc(64));
    for (size_t i = 0; i < 250; i++) {
        free(blocks[i]);
        usleep(2000);
    }
}

static volatile long signals_left;

/* An oversized request fails before it locks the heap, so it is safe inside another malloc(). */
static void fail_allocation(int number) {
    (void)number;
    signals_left--;
    volatile size_t oversized_bytes = 1UL << 63;
    keep(malloc(oversized_bytes));
}

static void *allocate_under_signals(void *stack) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR2};
    event._sigev_un._tid = gettid();
    free(keep(malloc(100)));
    REQUIRE(sigaltstack(stack, nullptr) == 0 && timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    REQUIRE(timer_settime(timer, 0, &(struct itimerspec){{0, 97000}, {0, 97000}}, nullptr) == 0);
    while (signals_left > 0)
        free(keep(malloc(100)));
    timer_delete(timer);
    return nullptr;
}

/*
 * send_signals COUNT: interrupts a thread at arbitrary instructions. The handler's alternate stack is at a
 * higher address than the thread's stack.
 */
STEP(send_signals) {
    char above[1 << 16];
    pthread_t thread;
    signals_left = arg[0];
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = fail_allocation, .sa_flags = SA_ONSTACK}, nullptr);
    REQUIRE(pthread_create(&thread, nullptr, allocate_under_signals, &(stack_t){above, 0, sizeof(above)}) ==
            0);
    return pthread_join(thread, nullptr);
}

static void *held[4];

STEP(hold) {
    for (size_t i = 0; i < 3; i++)
        held[i] = malloc(100U << i);
    held[3] = mmap(nullptr, 1 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return 0;
}

/* held[0] stays live, although its address is the first argument of a malloc() call. */
static void *release_all_but_first(void *unused) {
    free(keep(malloc((size_t)held[0])));
    free(held[1]);
    free(keep(realloc(held[2], 1 << 16)));
    REQUIRE(munmap(held[3], 1 << 20) == 0);
    return unused;
}

STEP(release_in_thread) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, nullptr, release_all_but_first, nullptr) == 0);
    return pthread_join(thread, nullptr);
}

int main(int argc, char **argv) {
    (void)argv;
    if (argc > 1)
        hold_briefly();
    return workload_serve();
}
