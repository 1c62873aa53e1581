/*
 * Allocation that never returns nullptr. Callers bound their own growth (see the allocation tracker); if
 * memory still runs out, the tracer prints an error and exits, which never harms a target.
 */
#pragma once

#include <stddef.h>

#include "base/macros.h"

#define NEVER_NULL __attribute__((returns_nonnull, warn_unused_result))

/* Returns zeroed memory. */
NEVER_NULL void *mem_alloc(size_t count, size_t size);
NEVER_NULL void *mem_resize(void *memory, size_t count, size_t size);
NEVER_NULL char *mem_strdup(const char *text);
NEVER_NULL char *mem_printf(const char *format, ...) PRINTF_LIKE(1);

/* Call once at startup: makes free() return large blocks to the system immediately. */
void mem_configure(void);
/* Returns the remaining free heap memory to the system. Takes a few milliseconds. */
void mem_trim(void);

#define mem_new(type) ((type *)mem_alloc(1, sizeof(type)))

/* A growable array. Zero-initialized means empty; release it with free(array.items). */
#define ARRAY(type)                                                                                          \
    struct {                                                                                                 \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                                \
        size_t count, capacity;                                                                              \
    }

#define array_push(array, ...)                                                                               \
    do {                                                                                                     \
        if ((array)->count == (array)->capacity) {                                                           \
            (array)->capacity = (array)->capacity ? 2 * (array)->capacity : 4;                               \
            (array)->items =                                                                                 \
                mem_resize((array)->items, (array)->capacity, sizeof(typeof((array)->items[0])));            \
        }                                                                                                    \
        (array)->items[(array)->count] = __VA_ARGS__;                                                        \
        (array)->count++;                                                                                    \
    } while (0)
