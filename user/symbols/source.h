/* Files, lines and inlined calls, from DWARF. */
#pragma once

#include <elfutils/libdw.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "symbols/split_dwarf.h"

struct source;

constexpr int SOURCE_MAX_DEPTH = 64;

/* The strings are untrusted, valid until the next search, and nullptr when unknown. */
struct source_position {
    const char *function; /* mangled if the compiler recorded a linkage name */
    const char *file;
    uint32_t line;
};

/* The required DWARF sections, for elf_file_load_dwarf(). */
extern const char *const source_sections[];

/* dwarf and split must outlive the result. */
NEVER_NULL struct source *source_new(Dwarf *dwarf, struct split_dwarf *split);
void source_free(struct source *source);

/* Estimates memory usage, excluding the sections. It grows with each unit that is searched. */
uint64_t source_get_size(const struct source *source);
/* Whether the expanded line tables exceed limit and address would load another unit's. */
bool source_exceeds_limit(const struct source *source, uint64_t limit, uint64_t address);
/* Whether the unit list is truncated or malformed. */
bool source_is_corrupt(const struct source *source);
/* Whether the split DWARF of a unit that was searched is missing. */
bool source_lacks_split_unit(const struct source *source);
/*
 * Sets the inlined functions at address, innermost first, then the containing one. Returns the count (>= 1).
 */
size_t source_find(struct source *source, uint64_t address,
                   struct source_position positions[SOURCE_MAX_DEPTH]);
