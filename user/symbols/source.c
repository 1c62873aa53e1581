/*
 * libdw's lookups are unsuitable: dwarf_addrdie() needs .debug_aranges, which clang omits, and
 * dwarf_getscopes() walks a whole unit for every address.
 */
#include "symbols/source.h"

#include <dwarf.h>
#include <string.h>

#include "base/idmap.h"
#include "base/text.h"
#include "symbols/bytes.h"
#include "symbols/elf_file.h"
#include "symbols/intervals.h"

enum {
    MAX_NESTING = 200,
    /* libdw expands a unit's whole line program to about this many times its size, and caches it. */
    LINE_EXPANSION = 20,
    MAX_LINE_PROGRAM_BYTES = 16 << 20,
    MAX_ENTRIES = 16 << 20, /* per unit: sibling links can revisit the same entries */
    /* Entries can share one long range list, so a small file could otherwise exhaust memory. */
    MAX_RANGES = 4 << 20
};

const char *const source_sections[] = {"info",        "abbrev", "line",   "line_str", "str",
                                       "str_offsets", "addr",   "ranges", "rnglists", nullptr};

/* Built on the first lookup of an address in the unit. */
struct unit_index {
    struct intervals functions;
    bool has_lines;
};

struct source {
    Dwarf *dwarf;
    struct intervals units; /* values are DIE offsets, as for functions */
    struct idmap indexes;   /* by the unit's offset */
    size_t range_count, entry_budget;
    uint64_t line_bytes;
    bool is_corrupt;

    struct split_dwarf *split;
    Dwarf_CU *skeleton;    /* of the most recently requested split unit */
    Dwarf_Die split_entry; /* zero if that unit was not found */
    bool lacks_split_unit;
};

static void visit_ranges(const struct source *source, Dwarf_Die *entry, range_visitor *visit, void *context) {
    Dwarf_Addr base;
    Dwarf_Addr start;
    Dwarf_Addr end;
    if (source->split_entry.cu == entry->cu)
        split_dwarf_visit_ranges(source->split, entry, visit, context);
    else
        for (ptrdiff_t offset = 0;
             (offset = dwarf_ranges(entry, offset, &base, &start, &end)) > 0 && visit(context, start, end);)
            ;
}

struct range_sink {
    struct source *source;
    struct intervals *intervals;
    uint64_t value;
};

static bool add_range(void *context, uint64_t start, uint64_t end) {
    struct range_sink *sink = context;
    /* Linkers relocate discarded code to address 0 or 1. */
    if (start > 1)
        intervals_add(sink->intervals, start, end, sink->value);
    return ++sink->source->range_count < MAX_RANGES;
}

static void add_ranges(struct source *source, struct intervals *intervals, Dwarf_Die *entry) {
    if (source->range_count < MAX_RANGES)
        visit_ranges(source, entry, add_range,
                     &(struct range_sink){source, intervals, dwarf_dieoffset(entry)});
}

struct range_search {
    uint64_t address;
    bool found;
};

static bool match_range(void *context, uint64_t start, uint64_t end) {
    struct range_search *search = context;
    search->found = search->address >= start && search->address < end;
    return !search->found;
}

static bool contains_address(const struct source *source, Dwarf_Die *entry, uint64_t address) {
    struct range_search search = {address, false};
    visit_ranges(source, entry, match_range, &search);
    return search.found;
}

struct source *source_new(Dwarf *dwarf, struct split_dwarf *split) {
    struct source *source = mem_new(struct source);
    source->dwarf = dwarf;
    source->split = split;
    /* Do not request the split unit: libdw would open an untrusted path from the file. */
    Dwarf_Die entry;
    int status;
    for (Dwarf_CU *unit = nullptr;
         (status = dwarf_get_units(dwarf, unit, &unit, nullptr, nullptr, &entry, nullptr)) == 0;) {
        int tag = entry.addr ? dwarf_tag(&entry) : DW_TAG_invalid;
        source->is_corrupt |= tag == DW_TAG_invalid;
        if (tag == DW_TAG_compile_unit || tag == DW_TAG_skeleton_unit)
            add_ranges(source, &source->units, &entry);
    }
    source->is_corrupt |= status < 0;
    intervals_sort(&source->units);
    return source;
}

void source_free(struct source *source) {
    if (!source)
        return;
    struct unit_index *index;
    idmap_foreach (&source->indexes, index) {
        intervals_clear(&index->functions);
        free(index);
    }
    idmap_clear(&source->indexes);
    intervals_clear(&source->units);
    free(source);
}

uint64_t source_get_size(const struct source *source) {
    return source->line_bytes * LINE_EXPANSION + source->range_count * sizeof(struct interval);
}

bool source_exceeds_limit(const struct source *source, uint64_t limit, uint64_t address) {
    const struct interval *unit = intervals_find(&source->units, address);
    return source->line_bytes * LINE_EXPANSION > limit && unit && !idmap_get(&source->indexes, unit->value);
}

bool source_is_corrupt(const struct source *source) {
    return source->is_corrupt;
}

bool source_lacks_split_unit(const struct source *source) {
    return source->lacks_split_unit;
}

/* Returns the DIE that contains unit's functions: the split unit if there is one, else unit. */
static Dwarf_Die *get_unit_contents(struct source *source, Dwarf_Die *unit) {
    if (!dwarf_hasattr(unit, DW_AT_dwo_name) && !dwarf_hasattr(unit, DW_AT_GNU_dwo_name))
        return unit;
    if (source->skeleton != unit->cu && !split_dwarf_open(source->split, unit, &source->split_entry)) {
        source->split_entry = (Dwarf_Die){0};
        source->lacks_split_unit = true;
    }
    source->skeleton = unit->cu;
    return source->split_entry.cu ? &source->split_entry : unit;
}

/* Functions are defined in namespaces, in types, and (lambdas, local classes) in other functions. */
static void index_functions(struct source *source, struct intervals *functions, Dwarf_Die *parent,
                            unsigned nesting) {
    Dwarf_Die entry;
    if (nesting == MAX_NESTING || dwarf_child(parent, &entry) != 0)
        return;
    Dwarf_Off previous;
    do {
        previous = dwarf_dieoffset(&entry);
        int tag = dwarf_tag(&entry);
        if (tag == DW_TAG_subprogram)
            add_ranges(source, functions, &entry);
        if (tag == DW_TAG_subprogram || tag == DW_TAG_namespace || tag == DW_TAG_module ||
            tag == DW_TAG_lexical_block || tag == DW_TAG_class_type || tag == DW_TAG_structure_type ||
            tag == DW_TAG_union_type)
            index_functions(source, functions, &entry, nesting + 1);
    } while (source->entry_budget && --source->entry_budget && dwarf_siblingof(&entry, &entry) == 0 &&
             dwarf_dieoffset(&entry) > previous);
}

static uint64_t get_line_program_size(const struct source *source, Dwarf_Die *unit) {
    Elf_Data *data = elf_file_get_debug_data(dwarf_getelf(source->dwarf), "line", nullptr);
    Dwarf_Attribute attribute;
    Dwarf_Word offset;
    if (!data || dwarf_formudata(dwarf_attr(unit, DW_AT_stmt_list, &attribute), &offset) != 0)
        return UINT64_MAX;
    struct bytes bytes = {data->d_buf, (const uint8_t *)data->d_buf + data->d_size, false};
    (void)bytes_read_slice(&bytes, offset);
    uint64_t size = bytes_read_unsigned(&bytes, 4);
    return size == UINT32_MAX ? bytes_read_unsigned(&bytes, 8) : size;
}

static const struct unit_index *get_unit_index(struct source *source, Dwarf_Die *unit) {
    struct unit_index *index = idmap_get(&source->indexes, dwarf_dieoffset(unit));
    if (index)
        return index;
    index = mem_new(struct unit_index);
    source->entry_budget = MAX_ENTRIES;
    index_functions(source, &index->functions, get_unit_contents(source, unit), 0);
    intervals_sort(&index->functions);
    uint64_t size = get_line_program_size(source, unit);
    index->has_lines = size <= MAX_LINE_PROGRAM_BYTES;
    source->line_bytes += index->has_lines ? size : 0;
    idmap_put(&source->indexes, dwarf_dieoffset(unit), index);
    return index;
}

/* Moves scope to its direct child (inlined call or block) that contains address. */
static bool enter_child_scope(const struct source *source, Dwarf_Die *scope, uint64_t address) {
    if (dwarf_child(scope, scope) != 0)
        return false;
    Dwarf_Off previous;
    do {
        previous = dwarf_dieoffset(scope);
        int tag = dwarf_tag(scope);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block || tag == DW_TAG_try_block ||
             tag == DW_TAG_catch_block) &&
            contains_address(source, scope, address))
            return true;
    } while (dwarf_siblingof(scope, scope) == 0 && dwarf_dieoffset(scope) > previous);
    return false;
}

static const char *get_function_name(Dwarf_Die *function) {
    Dwarf_Attribute attribute;
    const char *linkage = dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));
    if (!linkage)
        linkage = dwarf_formstring(dwarf_attr_integrate(function, DW_AT_MIPS_linkage_name, &attribute));
    /* In C a linkage name is an internal alias, such as __GI_memcpy. */
    return linkage && (text_starts_with(linkage, "_Z") || text_starts_with(linkage, "_R"))
               ? linkage
               : dwarf_diename(function);
}

/* Here and below, unit is nullptr if its line table must not be read. */
static struct source_position get_code_position(Dwarf_Die *unit, uint64_t address) {
    Dwarf_Line *row = unit ? dwarf_getsrc_die(unit, address) : nullptr;
    int line;
    if (!row || dwarf_lineno(row, &line) != 0)
        return (struct source_position){0};
    return (struct source_position){.file = dwarf_linesrc(row, nullptr, nullptr),
                                    .line = (uint32_t)MAX_OF(line, 0)};
}

static struct source_position get_call_position(Dwarf_Die *unit, Dwarf_Die *call) {
    struct source_position position = {0};
    Dwarf_Attribute attribute;
    Dwarf_Word number;
    Dwarf_Files *files;
    if (unit && dwarf_formudata(dwarf_attr(call, DW_AT_call_file, &attribute), &number) == 0 &&
        dwarf_getsrcfiles(unit, &files, nullptr) == 0)
        position.file = dwarf_filesrc(files, number, nullptr, nullptr);
    if (dwarf_formudata(dwarf_attr(call, DW_AT_call_line, &attribute), &number) == 0)
        position.line = (uint32_t)number;
    return position;
}

size_t source_find(struct source *source, uint64_t address,
                   struct source_position positions[SOURCE_MAX_DEPTH]) {
    positions[0] = (struct source_position){0};
    const struct interval *found = intervals_find(&source->units, address);
    Dwarf_Die unit;
    if (!found || !dwarf_offdie(source->dwarf, found->value, &unit))
        return 1;
    const struct unit_index *index = get_unit_index(source, &unit);
    Dwarf_Die *lines = index->has_lines ? &unit : nullptr;
    positions[0] = get_code_position(lines, address);

    Dwarf_Die chain[SOURCE_MAX_DEPTH]; /* outermost first */
    found = intervals_find(&index->functions, address);
    if (!found ||
        !dwarf_offdie(dwarf_cu_getdwarf(get_unit_contents(source, &unit)->cu), found->value, &chain[0]))
        return 1;
    size_t count = 1;
    Dwarf_Die scope = chain[0];
    while (enter_child_scope(source, &scope, address)) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
            continue;
        if (count == SOURCE_MAX_DEPTH) {
            positions[0] = get_call_position(lines, &scope);
            break;
        }
        chain[count++] = scope;
    }
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            positions[i] = get_call_position(lines, &chain[count - i]);
        positions[i].function = get_function_name(&chain[count - 1 - i]);
    }
    return count;
}
