#include "symbols/split_dwarf.h"

#include <dwarf.h>
#include <stdckdint.h>

#include "symbols/bytes.h"

constexpr uint64_t MAX_FILE_BYTES = 512 * MIB;

constexpr int RANGE_LIST_HEADER_BYTES = 12;

/* In a package, the first four sections are divided among units, by these index columns. */
static const char *const sections[] = {"info.dwo",     "abbrev.dwo", "str_offsets.dwo",
                                       "rnglists.dwo", "str.dwo",    nullptr};
static const uint64_t columns[] = {DW_SECT_INFO, DW_SECT_ABBREV, DW_SECT_STR_OFFSETS, DW_SECT_RNGLISTS};

struct split_file {
    struct debug_file file;
    struct arena *arena;
    uint64_t size;
    struct bytes index; /* empty unless the file is a package */
    struct bytes full_sections[COUNT_OF(columns)];
};

struct split_dwarf {
    struct debug_search search;
    struct root *root;
    char *path;
    bool searched_package;
    struct split_file package, single;

    Dwarf *dwarf; /* of the open unit */
    uint64_t id, base;
    Dwarf_Half version;
    struct bytes addresses, range_lists;
};

struct split_dwarf *split_dwarf_new(const struct debug_search *search, struct root *root, const char *path) {
    struct split_dwarf *split = mem_new(struct split_dwarf);
    *split = (struct split_dwarf){.search = *search, .root = root_ref(root), .path = mem_strdup(path)};
    return split;
}

static void close_file(struct split_file *file) {
    debug_file_close(&file->file);
    arena_free(file->arena);
    *file = (struct split_file){0};
}

void split_dwarf_free(struct split_dwarf *split) {
    if (!split)
        return;
    (void)dwarf_end(split->dwarf);
    close_file(&split->package);
    close_file(&split->single);
    root_unref(split->root);
    free(split->path);
    free(split);
}

uint64_t split_dwarf_get_size(const struct split_dwarf *split) {
    return split->package.size + split->single.size;
}

static struct bytes make_reader(const Elf_Data *data, uint64_t offset) {
    if (!data)
        return (struct bytes){.failed = true};
    struct bytes bytes = {data->d_buf, (const uint8_t *)data->d_buf + data->d_size, false};
    (void)bytes_read_slice(&bytes, offset);
    return bytes;
}

static void load_file(struct split_file *loaded, struct debug_file file) {
    *loaded = (struct split_file){.file = file};
    if (!file.elf)
        return;
    loaded->arena = arena_new();
    loaded->index = make_reader(elf_file_get_debug_data(file.elf, "cu_index", loaded->arena), 0);
    Dwarf *dwarf = nullptr;
    if (elf_file_load_dwarf(file.elf, sections, MAX_FILE_BYTES, loaded->arena, &dwarf, &loaded->size) < 0) {
        close_file(loaded);
        return;
    }
    (void)dwarf_end(dwarf);
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        loaded->full_sections[i] = make_reader(elf_file_get_debug_data(file.elf, sections[i], nullptr), 0);
}

static uint64_t read_element(struct bytes bytes, uint64_t index, size_t size) {
    (void)bytes_read_slice(&bytes, index * size);
    return bytes_read_unsigned(&bytes, size);
}

/* Restricts each of package's sections to the contribution of the unit with this id. */
static bool restrict_to_unit(const struct split_file *package, uint64_t id) {
    struct bytes index = package->index;
    (void)bytes_read_slice(&index, 4);
    uint64_t column_count = bytes_read_unsigned(&index, 4) % UINT8_MAX;
    uint64_t unit_count = bytes_read_unsigned(&index, 4);
    uint64_t slot_count = bytes_read_unsigned(&index, 4);
    struct bytes ids = bytes_read_slice(&index, 8 * slot_count);
    struct bytes rows = bytes_read_slice(&index, 4 * slot_count);
    uint64_t row = 0;
    for (uint64_t slot = 0; !row && bytes_has_more(&ids); slot++)
        row = bytes_read_unsigned(&ids, 8) == id ? read_element(rows, slot, 4) : 0;
    for (uint64_t column = 0; row && column < column_count; column++) {
        for (size_t i = 0; i < COUNT_OF(columns); i++) {
            Elf_Data *data = read_element(index, column, 4) == columns[i]
                                 ? elf_file_get_debug_data(package->file.elf, sections[i], nullptr)
                                 : nullptr;
            struct bytes section = package->full_sections[i];
            (void)bytes_read_slice(&section, read_element(index, row * column_count + column, 4));
            struct bytes slice = bytes_read_slice(
                &section, read_element(index, (unit_count + row) * column_count + column, 4));
            if (data && !slice.failed) {
                data->d_buf = (void *)slice.cursor;
                data->d_size = (size_t)(slice.end - slice.cursor);
            }
        }
    }
    return row != 0;
}

static bool open_unit(struct split_dwarf *split, const struct split_file *file, Dwarf_Die *unit) {
    split->dwarf = file->file.elf ? dwarf_begin_elf(file->file.elf, DWARF_C_READ, nullptr) : nullptr;
    uint8_t type;
    uint64_t id;
    for (Dwarf_CU *next = nullptr;
         split->dwarf && dwarf_get_units(split->dwarf, next, &next, nullptr, &type, unit, nullptr) == 0;) {
        if (type == DW_UT_split_compile &&
            dwarf_cu_info(next, nullptr, nullptr, nullptr, nullptr, &id, nullptr, nullptr) == 0 &&
            id == split->id) {
            if (split->version >= 5)
                split->range_lists =
                    make_reader(elf_file_get_debug_data(file->file.elf, "rnglists.dwo", nullptr),
                                RANGE_LIST_HEADER_BYTES);
            return true;
        }
    }
    (void)dwarf_end(take_ptr(split->dwarf));
    return false;
}

/* DWARF 5 standardized most of the GNU extension's attributes under different codes. */
static Dwarf_Attribute *get_attribute(Dwarf_Die *entry, unsigned standard, unsigned gnu,
                                      Dwarf_Attribute *attribute) {
    return dwarf_attr(entry, standard, attribute) ?: dwarf_attr(entry, gnu, attribute);
}

static struct bytes get_skeleton_section(Dwarf_Die *skeleton, const char *name, unsigned standard,
                                         unsigned gnu) {
    Dwarf_Attribute attribute;
    Dwarf_Word offset = 0;
    (void)dwarf_formudata(get_attribute(skeleton, standard, gnu, &attribute), &offset);
    return make_reader(elf_file_get_debug_data(dwarf_getelf(dwarf_cu_getdwarf(skeleton->cu)), name, nullptr),
                       offset);
}

bool split_dwarf_open(struct split_dwarf *split, Dwarf_Die *skeleton, Dwarf_Die *unit) {
    (void)dwarf_end(take_ptr(split->dwarf));
    close_file(&split->single);
    Dwarf_Attribute attribute;
    const char *name =
        dwarf_formstring(get_attribute(skeleton, DW_AT_dwo_name, DW_AT_GNU_dwo_name, &attribute));
    if (!name || dwarf_cu_info(skeleton->cu, &split->version, nullptr, nullptr, nullptr, &split->id, nullptr,
                               nullptr) != 0)
        return false;
    if (dwarf_lowpc(skeleton, &split->base) != 0)
        split->base = 0;
    split->addresses = get_skeleton_section(skeleton, "addr", DW_AT_addr_base, DW_AT_GNU_addr_base);
    split->range_lists =
        get_skeleton_section(skeleton, "ranges", DW_AT_GNU_ranges_base, DW_AT_GNU_ranges_base);

    if (!split->searched_package) {
        auto_free char *package = mem_printf("%s.dwp", split->path);
        load_file(&split->package,
                  debug_file_find_split(&split->search, split->root, split->path, "", package));
        split->searched_package = true;
    }
    if (restrict_to_unit(&split->package, split->id))
        return open_unit(split, &split->package, unit);
    const char *directory =
        name[0] == '/' ? "" : dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
    load_file(&split->single,
              debug_file_find_split(&split->search, split->root, split->path, directory ?: "", name));
    return open_unit(split, &split->single, unit);
}

static uint64_t read_address(const struct split_dwarf *split, uint64_t index) {
    return read_element(split->addresses, index, sizeof(uint64_t));
}

/* Decodes the raw index, since libdw returns only the resolved value. */
static uint64_t read_form_index(Dwarf_Attribute *attribute) {
    Elf_Data *info =
        elf_file_get_debug_data(dwarf_getelf(dwarf_cu_getdwarf(attribute->cu)), sections[0], nullptr);
    struct bytes value =
        make_reader(info, info ? (uint64_t)(attribute->valp - (const uint8_t *)info->d_buf) : 0);
    unsigned form = dwarf_whatform(attribute);
    if (form >= DW_FORM_addrx1 && form <= DW_FORM_addrx4)
        return bytes_read_unsigned(&value, 1 + form - DW_FORM_addrx1);
    return form == DW_FORM_sec_offset ? bytes_read_unsigned(&value, 4) : bytes_read_uleb(&value);
}

static void visit_pairs(const struct split_dwarf *split, struct bytes list, range_visitor *visit,
                        void *context) {
    for (uint64_t base = split->base; bytes_has_more(&list);) {
        uint64_t start = bytes_read_unsigned(&list, sizeof(start));
        uint64_t end = bytes_read_unsigned(&list, sizeof(end));
        if (start == UINT64_MAX)
            base = end;
        else if ((!start && !end) || !visit(context, base + start, base + end))
            return;
    }
}

static void visit_list(const struct split_dwarf *split, struct bytes list, range_visitor *visit,
                       void *context) {
    bool more = true;
    for (uint64_t base = split->base; more;) {
        uint64_t kind = bytes_read_unsigned(&list, 1);
        uint64_t first = bytes_read_uleb(&list);
        if (kind == DW_RLE_base_addressx)
            base = read_address(split, first);
        else if (kind == DW_RLE_offset_pair)
            more = visit(context, base + first, base + bytes_read_uleb(&list));
        else if (kind == DW_RLE_startx_length)
            more = visit(context, read_address(split, first),
                         read_address(split, first) + bytes_read_uleb(&list));
        else
            more = kind == DW_RLE_startx_endx &&
                   visit(context, read_address(split, first), read_address(split, bytes_read_uleb(&list)));
    }
}

void split_dwarf_visit_ranges(const struct split_dwarf *split, Dwarf_Die *entry, range_visitor *visit,
                              void *context) {
    Dwarf_Attribute attribute;
    Dwarf_Word size;
    if (dwarf_attr(entry, DW_AT_ranges, &attribute)) {
        struct bytes list = split->range_lists;
        uint64_t index = read_form_index(&attribute);
        (void)bytes_read_slice(&list, split->version >= 5 ? read_element(list, index, 4) : index);
        (split->version >= 5 ? visit_list : visit_pairs)(split, list, visit, context);
    } else if (dwarf_formudata(dwarf_attr(entry, DW_AT_high_pc, &attribute), &size) == 0 &&
               dwarf_attr(entry, DW_AT_low_pc, &attribute)) {
        uint64_t start = read_address(split, read_form_index(&attribute)), end;
        if (!ckd_add(&end, start, size))
            (void)visit(context, start, end);
    }
}
