/* Reads the memory of a running process. It is untrusted, and may change between any two reads. */
#pragma once

#include "runtime/language.h"

/* Returns a descriptor that stays bound to this address space, even after exec or PID reuse. */
int target_open_memory(pid_t pid);
/* Returns the number of bytes read, and zeroes the rest of buffer. */
size_t target_read(const struct runtime *runtime, uint64_t address, void *buffer, size_t size);
/* Reads an integer of 1 to 8 bytes. Returns 0 on failure. */
uint64_t target_read_number(const struct runtime *runtime, uint64_t address, size_t size);

static inline uint64_t target_read_word(const struct runtime *runtime, uint64_t address) {
    return target_read_number(runtime, address, sizeof(uint64_t));
}

/* Returns a NUL-terminated copy in arena, or sets `failed` if size is too large or the read fails. */
struct bytes target_read_bytes(const struct runtime *runtime, struct arena *arena, uint64_t address,
                               uint64_t size);
/* Converts characters of width 1 (Latin-1), 2 (UTF-16) or 4 bytes to UTF-8. */
const char *text_convert_to_utf8(struct arena *arena, struct bytes characters, size_t width);
