/* The symbols and DWARF of one module, loaded into memory. */
#pragma once

#include "model/snapshot.h"
#include "model/warning.h"
#include "symbols/debug_files.h"

struct debug_info;

/* The frames at one address: inlined ones, innermost first, then the containing function. */
struct frame_chain {
    struct frame *frames;
    size_t count;
};

/* Takes ownership of elf (the module's file, or nullptr). Its descriptor is used only during the call. */
NEVER_NULL struct debug_info *debug_info_new(const struct debug_search *search,
                                             const struct debug_query *query, Elf *elf);
void debug_info_free(struct debug_info *info);

uint64_t debug_info_get_size(const struct debug_info *info);
/* Whether no DWARF was found, in which case a debuginfod server may have it. */
bool debug_info_lacks_dwarf(const struct debug_info *info);
/* Returns a warning about the first file that could not be read, or nullptr. */
const struct warning *debug_info_get_warning(const struct debug_info *info);

/* Sets function, file, line, inlined, offset and exact. There is at least one frame. */
struct frame_chain debug_info_symbolize(struct debug_info *info, uint64_t address, bool exact,
                                        struct arena *arena);
