/* CPython. */
#pragma once

#include "runtime/language.h"

struct python_build {
    unsigned minor;
    struct python_layout layout; /* with an ELF address */
};

/*
 * Reads *layout from the _Py_DebugOffsets at runtime_address, the ELF address of _PyRuntime. version is the
 * file's sys.hexversion. layout->interpreters is relative to runtime_address. Returns false, with *layout
 * unchanged, if the version is unknown, the build is free-threaded, or the entries are inconsistent.
 */
bool python_read_debug_offsets(const struct build *build, uint64_t runtime_address, uint64_t version,
                               struct python_layout *layout);

/*
 * Finds pymalloc's functions, and sets build's allocator and redirections, or its warning. tables is the
 * address of the allocator tables in _PyRuntime from 3.12, and 0 before.
 */
void python_find_allocator(struct build *build, uint64_t tables);

struct heap;
void python_walk_pools(struct heap *heap);

/* Returns the line of the instruction at position, as BPF encodes it, or 0 if it has none. */
uint32_t python_find_line(unsigned minor, struct bytes table, uint32_t first_line, int32_t position);
