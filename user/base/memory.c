#include "base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *exit_if_null(void *memory) {
    if (!memory) {
        (void)fputs("unfreed: error: out of memory; lower --max-blocks, or trace with --sample\n", stderr);
        _exit(EXIT_FAILURE);
    }
    return memory;
}

void *mem_alloc(size_t count, size_t size) {
    return exit_if_null(calloc(MAX_OF(count, 1), MAX_OF(size, 1)));
}

void *mem_resize(void *memory, size_t count, size_t size) {
    return exit_if_null(reallocarray(memory, MAX_OF(count, 1), MAX_OF(size, 1)));
}

char *mem_strdup(const char *text) {
    return exit_if_null(strdup(text));
}

char *mem_printf(const char *format, ...) {
    char *text = nullptr;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return exit_if_null(length < 0 ? nullptr : text);
}

/*
 * By default, glibc raises both thresholds to the size of the largest freed block. An arena would then retain
 * free memory the size of a library's debug information at its top, which malloc_trim() does not release.
 */
void mem_configure(void) {
    (void)mallopt(M_MMAP_THRESHOLD, MIB);
    (void)mallopt(M_TRIM_THRESHOLD, MIB);
}

void mem_trim(void) {
    (void)malloc_trim(0);
}
