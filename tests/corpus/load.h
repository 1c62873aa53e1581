/* The paced loop of the C and C++ cases. cases.h specifies the output. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    TICKS_PER_S = 20,
    TICKS = 300 * TICKS_PER_S
};

struct load {
    const char *name;
    void (*tick)(size_t number);
};

static size_t leaked, leaked_second;

/* Makes the block resident, and prevents the compiler from eliminating it. */
static inline void touch_block(void *block, size_t size) {
    if (!block)
        abort();
    memset(block, 'x', size);
    __asm__ volatile("" : : "r"(block) : "memory");
}

static inline int load_run(const char *name, const struct load *loads) {
    while (loads->name && strcmp(loads->name, name) != 0)
        loads++;
    if (!loads->name) {
        fprintf(stderr, "unknown case \"%s\"\n", name);
        return 2;
    }
    for (size_t number = 0; number < TICKS; number++) {
        loads->tick(number);
        printf("%d %zu %zu\n", getpid(), leaked, leaked_second);
        fflush(stdout);
        usleep(1000000 / TICKS_PER_S);
    }
    return 0;
}
