/* The body of a library for plugin_host.c. Libraries that differ only in PLUGIN_LEAK have the same layout. */
#pragma once

#include <stdlib.h>

#ifdef __clang__
#define IN_ORDER __attribute__((noinline))
#else
#define IN_ORDER __attribute__((noipa, no_reorder))
#endif

static inline __attribute__((always_inline)) void *inlined_leak(size_t size) {
    void *block = malloc(size);
    __asm__ volatile("nop" : : "r"(block) : "memory");
    return block;
}

enum {
    PLUGIN_LEAK_LINE = __LINE__ - 6
};

/* Exported, so that a stripped library has a name just before the static function's code. */
int plugin_leak_line(void);
IN_ORDER int plugin_leak_line(void) {
    return PLUGIN_LEAK_LINE;
}

IN_ORDER static void *PLUGIN_LEAK(size_t size) {
    return inlined_leak(size);
}

void *plugin_run(size_t size);
IN_ORDER void *plugin_run(size_t size) {
    return PLUGIN_LEAK(size);
}

__attribute__((constructor)) static void plugin_constructor(void) {
    if (getenv("PLUGIN_LEAKS_AT_START"))
        plugin_run(77);
}
