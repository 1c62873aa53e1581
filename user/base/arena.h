/* Arena allocator: many small allocations that are freed together. Not thread-safe. */
#pragma once

#include <stddef.h>

#include "base/cleanup.h"
#include "base/memory.h"

struct arena;

NEVER_NULL struct arena *arena_new(void);
void arena_free(struct arena *arena);
DEFINE_SCOPED(struct arena *, arena_free)

/* Returns count * size zeroed bytes, aligned to 8 bytes. */
NEVER_NULL void *arena_alloc(struct arena *arena, size_t count, size_t size);
NEVER_NULL void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size);
/* Returns nullptr if text is nullptr. */
const char *arena_strdup(struct arena *arena, const char *text);
NEVER_NULL const char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2);

#define arena_array(arena, type, count) ((type *)arena_alloc(arena, count, sizeof(type)))
