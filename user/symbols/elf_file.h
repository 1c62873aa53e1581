/*
 * Wrappers of libelf and libdw for untrusted files. Files are read, never mapped, because they may shrink,
 * and every loaded size is bounded. A handle is used by one thread at a time.
 */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>

#include "base/cleanup.h"
#include "symbols/module.h"

/* The maximum size of a symbol, string or frame table that is loaded. */
constexpr uint64_t ELF_MAX_TABLE = 256 * MIB;

constexpr int BUILD_ID_MAX_BYTES = 64;

struct build_id {
    char hex[2 * BUILD_ID_MAX_BYTES + 1]; /* "" for none */
};

/* Returns nullptr unless fd is an executable, shared object or debug file. fd must outlive the handle. */
Elf *elf_file_open(int fd);
DEFINE_SCOPED(Elf *, elf_end)

/* Both find only sections that have contents in the file. */
Elf_Scn *elf_file_find_section(Elf *elf, const char *name, GElf_Shdr *header);
Elf_Scn *elf_file_find_section_by_type(Elf *elf, GElf_Word type, GElf_Shdr *header);
/* Returns nullptr if section exceeds ELF_MAX_TABLE or cannot be read. */
Elf_Data *elf_file_get_data(Elf_Scn *section);
/*
 * Like elf_file_get_data(), for a DWARF section ("line" for .debug_line), decompressed. arena must outlive
 * the result; it may be nullptr for a section that elf_file_load_dwarf() has loaded.
 */
Elf_Data *elf_file_get_debug_data(Elf *elf, const char *name, struct arena *arena);
/* Returns up to size bytes at address, limited to its PT_LOAD segment. nullptr if no segment has it. */
Elf_Data *elf_file_read_segment(Elf *elf, uint64_t address, uint64_t size, Elf_Type type);

struct build_id elf_file_get_build_id(Elf *elf);
/* Returns the path of the dwz supplementary file and sets its build id, or returns nullptr. */
const char *elf_file_get_supplement(Elf *elf, struct build_id *id);

/* Visits the symbols defined in .dynsym and .symtab. Returns -EBADMSG if some could not be read. */
[[nodiscard]] int elf_file_visit_symbols(Elf *elf, void (*visit)(void *context, const struct symbol *symbol),
                                         void *context);
/* Visits the undefined symbols of .dynsym. */
void elf_file_visit_imports(Elf *elf, void (*visit)(void *context, const char *name), void *context);

bool elf_file_has_dwarf(Elf *elf);
/*
 * Loads only the DWARF sections in a nullptr-terminated list ("info" for .debug_info), and permanently hides
 * the others from this handle. *size is their memory usage. Returns -EFBIG above limit, -ENOENT if
 * sections[0] is absent, or -EBADMSG.
 */
[[nodiscard]] int elf_file_load_dwarf(Elf *elf, const char *const *sections, uint64_t limit,
                                      struct arena *arena, Dwarf **dwarf, uint64_t *size);
