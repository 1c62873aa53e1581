#include "symbols/symtab.h"

#include <errno.h>
#include <string.h>

#include "symbols/elf_file.h"
#include "symbols/intervals.h"

/* An interval's value has the alias rank in its high bits and the name offset in its low bits. */
constexpr int NAME_OFFSET_BITS = 32;

struct symtab {
    struct intervals sized;
    struct intervals labels; /* zero-size symbols, which match only their own address */
    bool sorted, full;
    char *names;
    size_t names_size, names_capacity;
};

struct symtab *symtab_new(void) {
    return mem_new(struct symtab);
}

void symtab_free(struct symtab *symtab) {
    if (!symtab)
        return;
    intervals_clear(&symtab->sized);
    intervals_clear(&symtab->labels);
    free(symtab->names);
    free(symtab);
}

uint64_t symtab_get_size(const struct symtab *symtab) {
    return symtab->names_size +
           (symtab->sized.list.count + symtab->labels.list.count) * sizeof(struct interval);
}

/* Lower is better: strdup before __strdup before __GI___strdup, and fopen before fopen64. */
static uint64_t get_alias_rank(const struct symbol *symbol, size_t length) {
    uint64_t underscores = MIN_OF(strspn(symbol->name, "_"), 3);
    return (uint64_t)symbol->local << 18 | underscores << 16 | length;
}

static void add_symbol(void *context, const struct symbol *symbol) {
    struct symtab *symtab = context;
    symtab->full |= symtab_get_size(symtab) > ELF_MAX_TABLE;
    if (symbol->data || symtab->full)
        return;
    size_t size = strlen(symbol->name) + 1;
    if (symtab->names_size + size > symtab->names_capacity) {
        symtab->names_capacity = 2 * symtab->names_capacity + size;
        symtab->names = mem_resize(symtab->names, symtab->names_capacity, 1);
    }
    memcpy(symtab->names + symtab->names_size, symbol->name, size);
    intervals_add(symbol->size ? &symtab->sized : &symtab->labels, symbol->address,
                  symbol->address + MAX_OF(symbol->size, 1),
                  get_alias_rank(symbol, size) << NAME_OFFSET_BITS | symtab->names_size);
    symtab->names_size += size;
}

int symtab_add_symbols(struct symtab *symtab, Elf *elf) {
    symtab->sorted = false;
    int status = elf_file_visit_symbols(elf, add_symbol, symtab);
    return symtab->full ? -EBADMSG : status;
}

size_t symtab_find_names(struct symtab *symtab, uint64_t address, bool exact, const char **names,
                         size_t max_count) {
    if (!symtab->sorted) {
        intervals_sort(&symtab->sized);
        intervals_sort(&symtab->labels);
        symtab->sorted = true;
    }
    const struct intervals *set = &symtab->sized;
    const struct interval *found = intervals_find(set, address - !exact);
    if (!found && exact)
        found = intervals_find(set = &symtab->labels, address);
    size_t count = 0;
    for (size_t end = found ? (size_t)(found - set->list.items) + 1 : 0;
         end > 0 && count < max_count && set->list.items[end - 1].start == found->start; end--)
        names[count++] = symtab->names + (uint32_t)set->list.items[end - 1].value;
    return count;
}
