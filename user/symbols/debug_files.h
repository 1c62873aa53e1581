/* Finds the files with a module's symbols and DWARF. Each is verified by build id or checksum. */
#pragma once

#include "symbols/downloads.h"
#include "symbols/elf_file.h"
#include "symbols/root.h"

/* The search locations, shared by all modules. */
struct debug_search {
    const char *const *dirs;
    size_t dir_count;
    struct root *own_root;
    struct downloads *downloads; /* may be nullptr */
};

/* Identifies the module whose debug file is searched for. */
struct debug_query {
    const char *path;     /* within root */
    const char *build_id; /* "" for none */
    struct root *root;    /* may be nullptr */
};

/* A zeroed struct means no file. */
struct debug_file {
    Elf *elf;
    int fd;
    char *path;
};

void debug_file_close(struct debug_file *file);

/* module is the module's ELF, for .gnu_debuglink; if nullptr, a file at query->path is also accepted. */
struct debug_file debug_file_find(const struct debug_search *search, const struct debug_query *query,
                                  Elf *module);
/* Finds the dwz supplementary file of elf, the DWARF file at path. */
struct debug_file debug_file_find_supplement(const struct debug_search *search, const struct root *root,
                                             Elf *elf, const char *path);
/* Finds split DWARF for the file at path. It has no build id, so the caller must verify it. */
struct debug_file debug_file_find_split(const struct debug_search *search, const struct root *root,
                                        const char *path, const char *directory, const char *name);
/* MiniDebugInfo: a compressed file of symbols in .gnu_debugdata. -ENOENT if there is none, or -EBADMSG. */
[[nodiscard]] int debug_file_extract(Elf *module, struct debug_file *file);
