/*
 * Extracts candidate pointers from a stream of memory and stores them in eight bytes each. This is the only
 * work done while the process is paused.
 */
#pragma once

#include "heap/ranges.h"
#include "proc/maps.h"

struct pointers;

struct pointer {
    uint64_t location, value;
    bool tagged; /* high tag bits were set, and are stripped from value */
};

NEVER_NULL struct pointers *pointers_new(const struct maps *maps);
void pointers_free(struct pointers *pointers);

/* Returns word without the tag in its high bits. */
uint64_t pointer_strip_tag(uint64_t word);
/* Scans a chunk from memory_visit(). An unaligned word counts as a pointer only if untagged. */
void pointers_read(struct pointers *pointers, uint64_t address, const uint8_t *bytes, size_t size);
uint64_t pointers_get_size(const struct pointers *pointers);
/* Dequeues up to capacity pointers, in ascending order of location, and returns their count. */
size_t pointers_dequeue(struct pointers *pointers, struct pointer *output, size_t capacity);
