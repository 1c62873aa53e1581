/*
 * For programs, in C or C++, whose use of memory is known to the byte. Nothing here allocates.
 *
 *     STEP(leak) {
 *         for (long i = 0; i < arg[0]; i++)
 *             keep(malloc((size_t)arg[1]));
 *         return 0;
 *     }
 *
 *     int main(void) {
 *         return workload_serve();
 *     }
 *
 * mk/workloads.mk says how a source chooses its allocators and flags.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "protocol.h"

/* Preserves a function's stack frame and name by disabling inlining and cloning. */
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

struct workload_step {
    const char *name;
    long (*run)(const long *arg);
};

/* Defines a function of this name that a test can call. Arguments that the test leaves out are 0. */
#define STEP(name)                                                                                           \
    static FRAME long name(const long *arg);                                                                 \
    static struct workload_step step_##name                                                                  \
        __attribute__((used, aligned(8), section("workload_steps"))) = {#name, name};                        \
    static long name(__attribute__((unused)) const long *arg)

extern struct workload_step __start_workload_steps[] __attribute__((weak));
extern struct workload_step __stop_workload_steps[] __attribute__((weak));

/* Exits with status 99 if condition is false. */
#define REQUIRE(condition) ((condition) ? (void)0 : workload_die(__FILE__ ": failed: " #condition))

__attribute__((noreturn)) static inline void workload_die(const char *message) {
    fprintf(stderr, "%s\n", message);
    _exit(99);
}

/* Prevents the compiler from eliminating the allocation, without storing the pointer. */
static inline void *keep(void *block) {
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

static inline int workload_fd(int fallback) {
    static int controlled = -1;
    if (controlled < 0)
        controlled = fcntl(WORKLOAD_CONTROL_FD, F_GETFD) >= 0;
    return controlled ? WORKLOAD_CONTROL_FD : fallback;
}

/* Sends an additional reply, which the test reads with workload_receive(). */
static inline void workload_reply(long value) {
    char line[32];
    int length = snprintf(line, sizeof(line), "%ld\n", value);
    REQUIRE(write(workload_fd(STDOUT_FILENO), line, (size_t)length) == length);
}

/* Returns 0 at end of input. Reads a packet whole, and a pipe or terminal one byte at a time. */
static inline int workload_read_line(char line[WORKLOAD_MAX_LINE]) {
    int fd = workload_fd(STDIN_FILENO);
    size_t size = 0;
    while (size == 0 || line[size - 1] != '\n') {
        REQUIRE(size < WORKLOAD_MAX_LINE);
        ssize_t got = read(fd, line + size, fd == STDIN_FILENO ? 1 : WORKLOAD_MAX_LINE - size);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return 0;
        size += (size_t)got;
    }
    line[size - 1] = '\0';
    return 1;
}

/* Runs steps until end of input. Returns 0. */
static inline int workload_serve(void) {
    workload_reply(getpid());
    /* Zeroed, or the dynamic loader's stale words in its unused part could point into a lost block. */
    for (char line[WORKLOAD_MAX_LINE] = {}; workload_read_line(line);) {
        char *rest = line + strcspn(line, " ");
        if (*rest)
            *rest++ = '\0';
        long arg[WORKLOAD_MAX_ARGUMENTS];
        for (int i = 0; i < WORKLOAD_MAX_ARGUMENTS; i++)
            arg[i] = strtol(rest, &rest, 0);
        const struct workload_step *step = __start_workload_steps;
        while (step != __stop_workload_steps && strcmp(step->name, line) != 0)
            step++;
        REQUIRE(step != __stop_workload_steps);
        workload_reply(step->run(arg));
    }
    return 0;
}
