/*
 * The source positions of interpreted and JIT-compiled frames. Each location is a hash of the position's
 * contents, so it is the same in every process and run. Thread-safe.
 */
#pragma once

#include "model/snapshot.h"

struct positions;

struct position {
    const char *function, *file; /* untrusted; nullptr when unknown */
    uint32_t line;
    enum language language;
};

NEVER_NULL struct positions *positions_new(void);
void positions_free(struct positions *positions);

/* Returns position's location. Above the memory limit, a new position keeps only its language. */
uint64_t positions_intern(struct positions *positions, struct position position);
/* The strings are printable, and valid until positions_free(). */
struct position positions_get(struct positions *positions, uint64_t location);
