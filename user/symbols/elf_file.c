#include "symbols/elf_file.h"

#include <elfutils/libdwelf.h>
#include <endian.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <zstd.h>

#include "base/text.h"

constexpr int MAX_SECTIONS = 1 << 17;
constexpr int MAX_NOTE_BYTES = 1 << 20;
constexpr int COMPRESSED_WITH_ZSTD = 2;

static void init_libelf(void) {
    (void)elf_version(EV_CURRENT);
}

/* libelf allocates for every section on open, and a sparse file can declare billions of sections. */
static bool has_bounded_counts(int fd) {
    Elf64_Ehdr header;
    if (pread(fd, &header, sizeof(header), 0) != sizeof(header) || header.e_ident[EI_DATA] != ELFDATA2LSB)
        return false;
    if (header.e_ident[EI_CLASS] != ELFCLASS64) {
        Elf32_Ehdr header32;
        memcpy(&header32, &header, sizeof(header32));
        return header32.e_phnum != PN_XNUM && (header32.e_shnum || !header32.e_shoff);
    }
    Elf64_Shdr first;
    if (!header.e_shnum && header.e_shoff &&
        pread(fd, &first, sizeof(first), (off_t)header.e_shoff) == sizeof(first) &&
        first.sh_size > MAX_SECTIONS)
        return false;
    return header.e_phnum != PN_XNUM;
}

/* Changes only this handle's copy of the header. */
static void hide_section(Elf_Scn *section, GElf_Shdr *header) {
    header->sh_name = 0; /* libdw detects split DWARF by section name */
    header->sh_type = SHT_NOBITS;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    (void)gelf_update_shdr(section, header);
}

/* libelf implicitly loads entire string tables and notes. */
static void hide_oversized_sections(Elf *elf) {
    uint64_t string_budget = 2 * ELF_MAX_TABLE;
    uint64_t note_budget = MAX_NOTE_BYTES;
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || (header.sh_type != SHT_STRTAB && header.sh_type != SHT_NOTE))
            continue;
        uint64_t *budget = header.sh_type == SHT_NOTE ? &note_budget : &string_budget;
        if (header.sh_size > MIN_OF(*budget, ELF_MAX_TABLE) || header.sh_flags & SHF_COMPRESSED)
            hide_section(section, &header);
        else
            *budget -= header.sh_size;
    }
}

Elf *elf_file_open(int fd) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, init_libelf);
    if (!has_bounded_counts(fd))
        return nullptr;
    scoped(elf_end) Elf *elf = elf_begin(fd, ELF_C_READ, nullptr);
    GElf_Ehdr header;
    if (!elf || elf_kind(elf) != ELF_K_ELF || !gelf_getehdr(elf, &header))
        return nullptr;
    hide_oversized_sections(elf);
    return take_ptr(elf);
}

static const char *get_section_name(Elf *elf, const GElf_Shdr *header) {
    size_t names;
    const char *name =
        elf_getshdrstrndx(elf, &names) == 0 ? elf_strptr(elf, names, header->sh_name) : nullptr;
    return name ? name : "";
}

Elf_Scn *elf_file_find_section(Elf *elf, const char *name, GElf_Shdr *header) {
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS &&
            strcmp(get_section_name(elf, header), name) == 0)
            return section;
    return nullptr;
}

Elf_Scn *elf_file_find_section_by_type(Elf *elf, GElf_Word type, GElf_Shdr *header) {
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && header->sh_type == type)
            return section;
    return nullptr;
}

Elf_Data *elf_file_get_data(Elf_Scn *section) {
    GElf_Shdr header;
    if (!section || !gelf_getshdr(section, &header) || header.sh_size > ELF_MAX_TABLE)
        return nullptr;
    Elf_Data *data = elf_getdata(section, nullptr);
    return data && data->d_buf ? data : nullptr;
}

static struct build_id format_build_id(const void *bytes, size_t size) {
    struct build_id id = {""};
    for (size_t i = 0; i < size && size <= BUILD_ID_MAX_BYTES; i++)
        (void)snprintf(id.hex + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[i]);
    return id;
}

static bool has_bounded_notes(Elf *elf) {
    uint64_t budget = MAX_NOTE_BYTES;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_NOTE)
            continue;
        if (segment.p_filesz > budget)
            return false;
        budget -= segment.p_filesz;
    }
    return true;
}

struct build_id elf_file_get_build_id(Elf *elf) {
    const void *bytes = nullptr;
    bool bounded = elf_nextscn(elf, nullptr) || has_bounded_notes(elf);
    ssize_t size = bounded ? dwelf_elf_gnu_build_id(elf, &bytes) : 0;
    return format_build_id(bytes, size > 0 ? (size_t)size : 0);
}

const char *elf_file_get_supplement(Elf *elf, struct build_id *id) {
    GElf_Shdr header;
    Elf_Data *data = elf_file_get_data(elf_file_find_section(elf, ".gnu_debugaltlink", &header));
    size_t length = data ? strnlen(data->d_buf, data->d_size) : 0;
    if (!data || length + 1 >= data->d_size)
        return nullptr;
    *id = format_build_id((const char *)data->d_buf + length + 1, data->d_size - length - 1);
    return data->d_buf;
}

struct symbol_table {
    Elf_Data *symbols, *strings;
};

static int visit_table(struct symbol_table table, void (*visit)(void *context, const struct symbol *symbol),
                       void *context) {
    if (!table.symbols || !table.strings)
        return -EBADMSG;
    const char *strings = table.strings->d_buf;
    const char *last_end = memrchr(strings, '\0', table.strings->d_size);
    int status = 0;
    GElf_Sym entry;
    for (int i = 1; gelf_getsym(table.symbols, i, &entry); i++) {
        unsigned type = GELF_ST_TYPE(entry.st_info);
        if (entry.st_shndx == SHN_UNDEF || entry.st_shndx == SHN_ABS || type == STT_SECTION ||
            type == STT_TLS)
            continue;
        if (!last_end || entry.st_name > (size_t)(last_end - strings)) {
            status = -EBADMSG;
            continue;
        }
        const char *name = strings + entry.st_name;
        size_t length = strnlen(name, 4 * TEXT_MAX_NAME);
        const char *version = memchr(name, '@', length);
        auto_free char *truncated =
            version || name[length] ? strndup(name, version ? (size_t)(version - name) : length) : nullptr;
        struct symbol symbol = {
            .name = truncated ? truncated : name,
            .address = entry.st_value,
            .size = entry.st_size,
            .function = type == STT_FUNC,
            .local = GELF_ST_BIND(entry.st_info) == STB_LOCAL,
            .hidden = GELF_ST_VISIBILITY(entry.st_other) == STV_HIDDEN ||
                      GELF_ST_VISIBILITY(entry.st_other) == STV_INTERNAL,
            .data = type == STT_OBJECT,
        };
        if (symbol.name[0])
            visit(context, &symbol);
    }
    return status;
}

Elf_Data *elf_file_read_segment(Elf *elf, uint64_t address, uint64_t size, Elf_Type type) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        uint64_t offset = address - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && offset < segment.p_filesz && size && size <= ELF_MAX_TABLE)
            return elf_getdata_rawchunk(elf, (int64_t)(segment.p_offset + offset),
                                        MIN_OF(size, segment.p_filesz - offset), type);
    }
    return nullptr;
}

/* Finds .dynsym through PT_DYNAMIC, for a file whose section headers are stripped or truncated. */
static struct symbol_table read_dynamic_symbols(Elf *elf) {
    Elf_Data *dynamic = nullptr;
    GElf_Phdr segment;
    for (int i = 0; !dynamic && gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_DYNAMIC)
            dynamic = elf_file_read_segment(elf, segment.p_vaddr, segment.p_filesz, ELF_T_DYN);

    uint64_t values[DT_STRSZ + 1] = {0};
    GElf_Dyn entry;
    for (int i = 0; dynamic && gelf_getdyn(dynamic, i, &entry) && entry.d_tag != DT_NULL; i++)
        if (entry.d_tag > 0 && entry.d_tag <= DT_STRSZ)
            values[entry.d_tag] = entry.d_un.d_val;

    /* The table's length is not recorded: it ends where the next table begins. */
    uint64_t end = values[DT_STRTAB];
    for (int i = 0; dynamic && gelf_getdyn(dynamic, i, &entry) && entry.d_tag != DT_NULL; i++) {
        bool table = entry.d_tag == DT_VERSYM || entry.d_tag == DT_GNU_HASH || entry.d_tag == DT_HASH;
        if (table && entry.d_un.d_ptr > values[DT_SYMTAB])
            end = MIN_OF(end, entry.d_un.d_ptr);
    }
    return (struct symbol_table){
        elf_file_read_segment(elf, values[DT_SYMTAB], end - values[DT_SYMTAB], ELF_T_SYM),
        elf_file_read_segment(elf, values[DT_STRTAB], values[DT_STRSZ], ELF_T_BYTE)};
}

int elf_file_visit_symbols(Elf *elf, void (*visit)(void *context, const struct symbol *symbol),
                           void *context) {
    static const GElf_Word types[] = {SHT_DYNSYM, SHT_SYMTAB};
    int status = 0;
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        GElf_Shdr header;
        Elf_Scn *section = elf_file_find_section_by_type(elf, types[i], &header);
        if (!section)
            continue;
        found = true;
        struct symbol_table table = {elf_file_get_data(section),
                                     elf_file_get_data(elf_getscn(elf, header.sh_link))};
        if (visit_table(table, visit, context) < 0)
            status = -EBADMSG;
    }
    if (found)
        return status;

    (void)visit_table(read_dynamic_symbols(elf), visit, context);
    GElf_Ehdr header;
    bool lost_sections = gelf_getehdr(elf, &header) && header.e_shoff && !elf_nextscn(elf, nullptr);
    return lost_sections ? -EBADMSG : 0;
}

void elf_file_visit_imports(Elf *elf, void (*visit)(void *context, const char *name), void *context) {
    struct symbol_table table = read_dynamic_symbols(elf);
    GElf_Sym entry;
    for (int i = 1; table.symbols && table.strings && gelf_getsym(table.symbols, i, &entry); i++) {
        const char *strings = table.strings->d_buf;
        if (entry.st_shndx == SHN_UNDEF && entry.st_name < table.strings->d_size &&
            memchr(strings + entry.st_name, '\0',
                   MIN_OF(table.strings->d_size - entry.st_name, TEXT_MAX_NAME)))
            visit(context, strings + entry.st_name);
    }
}

bool elf_file_has_dwarf(Elf *elf) {
    GElf_Shdr header;
    return elf_file_find_section(elf, ".debug_info", &header) ||
           elf_file_find_section(elf, ".zdebug_info", &header);
}

static uint64_t get_inflated_size(Elf_Scn *section, const GElf_Shdr *header, bool gnu_compressed) {
    if (!(header->sh_flags & SHF_COMPRESSED) && !gnu_compressed)
        return header->sh_size;
    if (header->sh_size > ELF_MAX_TABLE)
        return UINT64_MAX;
    GElf_Chdr compression;
    if (!gnu_compressed)
        return gelf_getchdr(section, &compression) ? compression.ch_size : header->sh_size;
    ssize_t size = dwelf_scn_gnu_compressed_size(section);
    return header->sh_flags & SHF_COMPRESSED ? UINT64_MAX : size < 0 ? header->sh_size : (uint64_t)size;
}

/* libelf supports zstd only from 0.189. Sections with any other compression are left unchanged. */
static void inflate_zstd(Elf_Scn *section, GElf_Shdr *header, struct arena *arena) {
    GElf_Chdr compression;
    if (!arena || !(header->sh_flags & SHF_COMPRESSED) || !gelf_getchdr(section, &compression) ||
        compression.ch_type != COMPRESSED_WITH_ZSTD)
        return;
    Elf_Data *data = elf_getdata(section, nullptr);
    void *inflated = arena_alloc(arena, compression.ch_size, 1);
    if (data->d_size < sizeof(compression) ||
        ZSTD_decompress(inflated, compression.ch_size, (const char *)data->d_buf + sizeof(compression),
                        data->d_size - sizeof(compression)) != compression.ch_size)
        return;
    data->d_buf = inflated;
    data->d_size = header->sh_size = compression.ch_size;
    data->d_type = ELF_T_BYTE;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    (void)gelf_update_shdr(section, header);
}

Elf_Data *elf_file_get_debug_data(Elf *elf, const char *name, struct arena *arena) {
    auto_free char *standard = mem_printf(".debug_%s", name);
    auto_free char *gnu = mem_printf(".zdebug_%s", name);
    GElf_Shdr header;
    Elf_Scn *section = elf_file_find_section(elf, standard, &header);
    bool gnu_compressed = !section;
    if (!section)
        section = elf_file_find_section(elf, gnu, &header);
    if (!section || get_inflated_size(section, &header, gnu_compressed) > ELF_MAX_TABLE)
        return nullptr;
    inflate_zstd(section, &header, arena);
    if (gnu_compressed)
        (void)elf_compress_gnu(section, 0, 0); /* fails if already decompressed */
    else if (header.sh_flags & SHF_COMPRESSED && elf_compress(section, 0, 0) < 0)
        return nullptr;
    return elf_file_get_data(section);
}

static int find_index(const char *const *list, const char *text) {
    for (int i = 0; list[i]; i++)
        if (strcmp(list[i], text) == 0)
            return i;
    return -1;
}

int elf_file_load_dwarf(Elf *elf, const char *const *sections, uint64_t limit, struct arena *arena,
                        Dwarf **dwarf, uint64_t *size) {
    uint64_t total = 0;
    bool has_first = false;
    for (Elf_Scn *section = nullptr; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type == SHT_NOBITS)
            continue;
        /* This also hides .gnu_debugaltlink, whose untrusted path libdw would open. */
        const char *name = get_section_name(elf, &header);
        if (!strstr(name, "debug"))
            continue;
        bool gnu_compressed = text_starts_with(name, ".zdebug_");
        bool is_dwarf = gnu_compressed || text_starts_with(name, ".debug_");
        int index = is_dwarf ? find_index(sections, strchr(name, '_') + 1) : -1;
        if (index < 0) {
            hide_section(section, &header);
            continue;
        }
        has_first |= index == 0;
        uint64_t bytes = get_inflated_size(section, &header, gnu_compressed);
        if (bytes > limit - total)
            return -EFBIG;
        total += bytes;
        inflate_zstd(section, &header, arena);
    }
    if (!has_first)
        return -ENOENT;
    Dwarf *opened = dwarf_begin_elf(elf, DWARF_C_READ, nullptr);
    if (!opened)
        return -EBADMSG;
    *dwarf = opened;
    *size = total;
    return 0;
}
