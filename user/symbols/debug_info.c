#include "symbols/debug_info.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "symbols/demangle.h"
#include "symbols/source.h"
#include "symbols/symtab.h"

/* libdw loads whole sections, so bound them: the host may be low on memory. */
constexpr uint64_t MAX_DWARF_BYTES = 512 * MIB;
constexpr uint64_t MAX_EXPANDED_BYTES = 64 * MIB;

constexpr int MAX_ALIASES = 16; /* a linker can fold thousands of identical functions into one */

struct debug_info {
    struct symtab *symtab;
    Elf *elf, *supplement_elf; /* own the DWARF data; their descriptors are closed */
    Dwarf *dwarf, *supplement;
    struct arena *arena; /* holds the sections that libelf cannot decompress */
    struct split_dwarf *split;
    struct source *source;
    char *path;
    uint64_t dwarf_bytes;
    bool has_dwarf;
    struct warning *warning;
};

static void report_corruption(struct debug_info *info, const char *path, const char *description) {
    if (!info->warning)
        info->warning = warning_duplicate(WARNING(WARNING_DEBUG_INFO_CORRUPT, path, description));
}

/* libdw has read all its sections, so avoid keeping a descriptor for every module and debug file. */
static Elf *detach_fd(Elf **elf) {
    (void)elf_cntl(*elf, ELF_C_FDDONE);
    return take_ptr(*elf);
}

static void load_supplement(struct debug_info *info, struct debug_file *file) {
    static const char *const strings_only[] = {"str", nullptr};
    uint64_t size;
    const char *const *sections = elf_file_has_dwarf(file->elf) ? source_sections : strings_only;
    if (elf_file_load_dwarf(file->elf, sections, MAX_DWARF_BYTES - info->dwarf_bytes, info->arena,
                            &info->supplement, &size) < 0)
        return;
    dwarf_setalt(info->dwarf, info->supplement);
    info->dwarf_bytes += size;
    info->supplement_elf = detach_fd(&file->elf);
}

/* Takes ownership of *elf if its DWARF is usable. */
static void load_dwarf(struct debug_info *info, const struct debug_search *search, const struct root *root,
                       Elf **elf, const char *path) {
    info->has_dwarf = true;
    struct debug_file supplement = debug_file_find_supplement(search, root, *elf, path);
    int status = elf_file_load_dwarf(*elf, source_sections, MAX_DWARF_BYTES, info->arena, &info->dwarf,
                                     &info->dwarf_bytes);
    if (status == 0) {
        if (supplement.elf)
            load_supplement(info, &supplement);
        info->elf = detach_fd(elf);
        info->source = source_new(info->dwarf, info->split);
    }
    debug_file_close(&supplement);

    if (status == -EFBIG && !info->warning)
        info->warning = warning_duplicate(WARNING(WARNING_DWARF_TOO_LARGE, path, MAX_DWARF_BYTES));
    else if (status < 0 || source_is_corrupt(info->source))
        report_corruption(info, path, "DWARF");
}

static void load_own_symbols(struct debug_info *info, Elf *elf, const char *path) {
    if (symtab_add_symbols(info->symtab, elf) < 0)
        report_corruption(info, path, "symbols");
    struct debug_file extracted = {0};
    int status = debug_file_extract(elf, &extracted);
    if (status == 0)
        status = symtab_add_symbols(info->symtab, extracted.elf);
    if (status == -EBADMSG)
        report_corruption(info, path, "MiniDebugInfo");
    debug_file_close(&extracted);
}

struct debug_info *debug_info_new(const struct debug_search *search, const struct debug_query *query,
                                  Elf *elf) {
    scoped(elf_end) Elf *own = elf;
    struct debug_info *info = mem_new(struct debug_info);
    info->symtab = symtab_new();
    info->arena = arena_new();
    info->path = mem_strdup(query->path);
    info->split = split_dwarf_new(search, query->root, query->path);
    if (own)
        load_own_symbols(info, own, query->path);
    struct debug_file separate = {0};
    if (!own || !elf_file_has_dwarf(own))
        separate = debug_file_find(search, query, own);
    else
        load_dwarf(info, search, query->root, &own, query->path);

    if (separate.elf) {
        if (symtab_add_symbols(info->symtab, separate.elf) < 0)
            report_corruption(info, separate.path, "symbols");
        if (elf_file_has_dwarf(separate.elf))
            load_dwarf(info, search, query->root, &separate.elf, separate.path);
    }
    debug_file_close(&separate);
    return info;
}

void debug_info_free(struct debug_info *info) {
    if (!info)
        return;
    source_free(info->source);
    (void)dwarf_end(info->dwarf);
    (void)dwarf_end(info->supplement);
    (void)elf_end(info->elf);
    (void)elf_end(info->supplement_elf);
    split_dwarf_free(info->split);
    arena_free(info->arena);
    free(info->path);
    symtab_free(info->symtab);
    free(info->warning);
    free(info);
}

uint64_t debug_info_get_size(const struct debug_info *info) {
    return info->dwarf_bytes + split_dwarf_get_size(info->split) + symtab_get_size(info->symtab) +
           (info->source ? source_get_size(info->source) : 0);
}

bool debug_info_lacks_dwarf(const struct debug_info *info) {
    return !info->has_dwarf;
}

const struct warning *debug_info_get_warning(const struct debug_info *info) {
    return info->warning;
}

/* libdw frees expanded units only in dwarf_end(). The sections belong to the Elf and stay loaded. */
static void evict_expanded_units(struct debug_info *info) {
    source_free(take_ptr(info->source));
    (void)dwarf_end(info->dwarf);
    info->dwarf = dwarf_begin_elf(info->elf, DWARF_C_READ, nullptr);
    if (info->dwarf && info->supplement)
        dwarf_setalt(info->dwarf, info->supplement);
    info->source = info->dwarf ? source_new(info->dwarf, info->split) : nullptr;
}

static const char *normalize_path(struct arena *arena, const char *file) {
    while (file && text_starts_with(file, "./"))
        file += 2;
    /* libdw returns "???" for a file that the line table does not name. */
    return file && file[0] && strcmp(file, "???") != 0 ? text_escape_copy(arena, file) : nullptr;
}

/* Joins with ";" the distinct symbols whose demangled name differs from function. */
static const char *join_aliases(struct arena *arena, const char *function, const char *const *symbols,
                                size_t count) {
    const char *joined = nullptr;
    for (size_t i = 1; i < count && symbols[i]; i++) {
        bool is_new = true;
        for (size_t j = 0; j < i; j++)
            is_new &= strcmp(symbols[i], symbols[j]) != 0;
        const char *alias = is_new ? demangle_symbol(arena, symbols[i]) : function;
        if (strcmp(alias, function) != 0)
            joined = joined ? arena_printf(arena, "%s;%s", joined, alias) : alias;
    }
    return joined;
}

struct frame_chain debug_info_symbolize(struct debug_info *info, uint64_t address, bool exact,
                                        struct arena *arena) {
    struct source_position positions[SOURCE_MAX_DEPTH];
    positions[0] = (struct source_position){0};
    if (info->source && source_exceeds_limit(info->source, MAX_EXPANDED_BYTES, address - !exact))
        evict_expanded_units(info);
    /* The byte before a return address belongs to the call instruction. */
    size_t count = info->source ? source_find(info->source, address - !exact, positions) : 1;
    if (info->source && source_lacks_split_unit(info->source) && !info->warning)
        info->warning = warning_duplicate(WARNING(WARNING_SPLIT_DWARF_MISSING, info->path));
    const char *names[MAX_ALIASES + 1];
    size_t name_count = symtab_find_names(info->symtab, address, exact, names, MAX_ALIASES);
    names[name_count++] = positions[count - 1].function;
    positions[count - 1].function = names[0];

    struct frame_chain chain = {arena_array(arena, struct frame, count), count};
    for (size_t i = 0; i < count; i++) {
        const char *file = normalize_path(arena, positions[i].file);
        chain.frames[i] = (struct frame){
            .function = demangle_symbol(arena, positions[i].function),
            .file = file,
            .line = file ? positions[i].line : 0,
            .offset = address,
            .inlined = i + 1 < count,
            .exact = exact,
        };
    }
    chain.frames[count - 1].aliases =
        join_aliases(arena, chain.frames[count - 1].function, names, name_count);
    return chain;
}
