#include "base/arena.h"

#include <stdarg.h>
#include <stdckdint.h>
#include <stdint.h>
#include <string.h>

constexpr int FIRST_CHUNK_WORDS = 512;
constexpr int MAX_CHUNK_WORDS = 32 * 1024;

struct chunk {
    struct chunk *next;
    uint64_t words[];
};

struct arena {
    struct chunk *chunks;
    uint64_t *next_free;
    size_t free_words;
    size_t chunk_words;
};

struct arena *arena_new(void) {
    struct arena *arena = mem_new(struct arena);
    arena->chunk_words = FIRST_CHUNK_WORDS;
    return arena;
}

void arena_free(struct arena *arena) {
    if (!arena)
        return;
    for (struct chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    free(arena);
}

static uint64_t *add_chunk(struct arena *arena, size_t words) {
    struct chunk *chunk = mem_alloc(words + 1, sizeof(uint64_t));
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    return chunk->words;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (ckd_mul(&bytes, count, size))
        bytes = SIZE_MAX; /* fails as out of memory */
    size_t words = MAX_OF(bytes / 8 + (bytes % 8 != 0), 1);
    if (words > arena->free_words) {
        if (words > arena->chunk_words / 4)
            return add_chunk(arena, words);
        arena->next_free = add_chunk(arena, arena->chunk_words);
        arena->free_words = arena->chunk_words;
        arena->chunk_words = MIN_OF(2 * arena->chunk_words, MAX_CHUNK_WORDS);
    }
    void *memory = arena->next_free;
    arena->next_free += words;
    arena->free_words -= words;
    return memory;
}

void *arena_copy(struct arena *arena, const void *items, size_t count, size_t size) {
    void *copy = arena_alloc(arena, count, size);
    return count ? memcpy(copy, items, count * size) : copy;
}

const char *arena_strdup(struct arena *arena, const char *text) {
    return text ? arena_copy(arena, text, strlen(text) + 1, 1) : nullptr;
}

const char *arena_printf(struct arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(nullptr, 0, format, arguments);
    va_end(arguments);

    size_t size = (size_t)MAX_OF(length, 0) + 1;
    char *text = arena_alloc(arena, size, 1);
    va_start(arguments, format);
    (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}
