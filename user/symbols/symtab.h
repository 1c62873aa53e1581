/* Function names by address, gathered from the symbol tables of a module and of its debug files. */
#pragma once

#include <gelf.h>

#include "base/cleanup.h"
#include "base/memory.h"

struct symtab;

NEVER_NULL struct symtab *symtab_new(void);
void symtab_free(struct symtab *symtab);

/* Copies the symbols. -EBADMSG if some could not be read. */
[[nodiscard]] int symtab_add_symbols(struct symtab *symtab, Elf *elf);
uint64_t symtab_get_size(const struct symtab *symtab);
/*
 * Sets up to max_count mangled names and returns their count, 0 if no symbol contains address. Among aliases,
 * the public name comes first.
 */
size_t symtab_find_names(struct symtab *symtab, uint64_t address, bool exact, const char **names,
                         size_t max_count);
