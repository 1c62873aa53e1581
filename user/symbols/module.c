/* One module's file. Each query opens its own libelf handle, so threads share no state. */
#include "symbols/module_private.h"

#include <errno.h>
#include <stdckdint.h>
#include <string.h>

#include "base/hash.h"

constexpr uint64_t MAX_SEARCHED_BYTES = 64 * MIB;
constexpr uint64_t MAX_HASHED_BYTES = GIB;
constexpr uint64_t SEARCH_STRIDE = 64 * KIB;

static char *read_soname(Elf *elf) {
    GElf_Shdr header;
    Elf_Data *data = elf_file_get_data(elf_file_find_section_by_type(elf, SHT_DYNAMIC, &header));
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        const char *name =
            entry.d_tag == DT_SONAME ? elf_strptr(elf, header.sh_link, entry.d_un.d_val) : nullptr;
        if (name)
            return mem_printf("%.*s", NAME_MAX, name);
    }
    return nullptr;
}

static void read_segments(struct module *module, Elf *elf) {
    GElf_Phdr header;
    uint64_t end;
    for (int i = 0; gelf_getphdr(elf, i, &header); i++)
        if (header.p_type == PT_LOAD && !ckd_add(&end, header.p_vaddr, header.p_filesz) &&
            !ckd_add(&end, header.p_offset, header.p_filesz))
            array_push(&module->segments, (struct segment){header.p_vaddr, header.p_offset, header.p_filesz,
                                                           header.p_flags & PF_X});
}

struct module *module_new_placeholder(const char *path, int failure) {
    struct module *module = mem_new(struct module);
    module->fd = -1;
    module->open_error = failure;
    module->path = mem_strdup(path);
    (void)pthread_mutex_init(&module->lock, nullptr);
    return module;
}

struct module *module_new(int fd, const char *path) {
    auto_close int owned = fd;
    struct stat status;
    scoped(elf_end) Elf *elf = fstat(fd, &status) == 0 ? elf_file_open(fd) : nullptr;
    GElf_Ehdr header;
    if (!elf || !gelf_getehdr(elf, &header))
        return nullptr;

    struct module *module = module_new_placeholder(path, 0);
    module->fd = take_fd(&owned);
    module->status = status;
    module->native = header.e_machine == ELF_MACHINE && header.e_ident[EI_CLASS] == ELFCLASS64;
    if (module->native) {
        module->entry = header.e_entry;
        module->build_id = elf_file_get_build_id(elf);
        module->soname = read_soname(elf);
        read_segments(module, elf);
    }
    return module;
}

void module_close_file(struct module *module) {
    root_unref(take_ptr(module->root));
    cfi_clear(&module->eh_frame);
    if (module->fd >= 0) {
        (void)close(take_fd(&module->fd));
        module->open_error = -EMFILE;
    }
}

void module_free(struct module *module) {
    if (!module)
        return;
    module_close_file(module);
    if (module->user_data)
        module->release_user_data(module->user_data);
    (void)pthread_mutex_destroy(&module->lock);
    free(module->segments.items);
    free(module->soname);
    free(module->path);
    free(module);
}

uint32_t module_get_id(const struct module *module) {
    return module->id;
}

int module_get_fd(const struct module *module) {
    return module->fd;
}

const char *module_get_path(const struct module *module) {
    return module->path;
}

const char *module_get_soname(struct module *module) {
    return module->soname;
}

bool module_is_native(const struct module *module) {
    return module->native;
}

bool module_is_unchanged(const struct module *module) {
    struct stat now;
    if (fstat(module->fd, &now) < 0 || now.st_size != module->status.st_size)
        return false;
    if (now.st_mtim.tv_sec == module->status.st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == module->status.st_mtim.tv_nsec)
        return true;
    /* Only the mtime may have changed, so compare build ids. */
    scoped(elf_end) Elf *elf = module->build_id.hex[0] ? elf_file_open(module->fd) : nullptr;
    return elf && strcmp(elf_file_get_build_id(elf).hex, module->build_id.hex) == 0;
}

uint64_t module_compute_identity(const struct module *module) {
    if (module->build_id.hex[0])
        return hash_text(module->build_id.hex, 0);
    if (!module->native || !module_is_unchanged(module))
        return hash_bytes(&module->status.st_mtim, sizeof(module->status.st_mtim),
                          hash_text(module->path, 0));
    uint64_t hash = (uint64_t)module->status.st_size;
    auto_free char *chunk = mem_alloc(SEARCH_STRIDE, 1);
    for (uint64_t offset = 0; offset < MAX_HASHED_BYTES; offset += SEARCH_STRIDE) {
        ssize_t size = pread(module->fd, chunk, SEARCH_STRIDE, (off_t)offset);
        if (size <= 0)
            break;
        hash = hash_bytes(chunk, (size_t)size, hash);
    }
    return hash;
}

Elf *module_open_elf(const struct module *module) {
    return module->native && module_is_unchanged(module) ? elf_file_open(module->fd) : nullptr;
}

bool module_has_section(struct module *module, const char *name) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    GElf_Shdr header;
    return elf && elf_file_find_section(elf, name, &header);
}

uint64_t module_search_section(struct module *module, const char *name, const char *text) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    GElf_Shdr header;
    if (!elf || !elf_file_find_section(elf, name, &header))
        return 0;
    size_t length = strlen(text);
    uint64_t size = MIN_OF(header.sh_size, MAX_SEARCHED_BYTES);
    auto_free char *chunk = mem_alloc(SEARCH_STRIDE + length, 1);
    for (uint64_t offset = 0; offset < size; offset += SEARCH_STRIDE) {
        ssize_t count = pread(module->fd, chunk, MIN_OF(size - offset, SEARCH_STRIDE + length),
                              (off_t)(header.sh_offset + offset));
        const char *found = count > 0 ? memmem(chunk, (size_t)count, text, length) : nullptr;
        if (found)
            return header.sh_addr + offset + (uint64_t)(found - chunk);
    }
    return 0;
}

void module_visit_symbols(struct module *module, void (*visit)(void *context, const struct symbol *symbol),
                          void *context) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    if (elf)
        (void)elf_file_visit_symbols(elf, visit, context);
}

void module_visit_imports(struct module *module, void (*visit)(void *context, const char *name),
                          void *context) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    if (elf)
        elf_file_visit_imports(elf, visit, context);
}

const struct cfi_table *module_get_eh_frame(struct module *module) {
    (void)pthread_mutex_lock(&module->lock);
    if (!module->has_read_eh_frame) {
        scoped(elf_end) Elf *elf = module_open_elf(module);
        if (elf)
            cfi_read_eh_frame(elf, &module->eh_frame);
        module->has_read_eh_frame = true;
    }
    (void)pthread_mutex_unlock(&module->lock);
    return &module->eh_frame;
}

bool module_eh_frame_is_corrupt(struct module *module) {
    (void)pthread_mutex_lock(&module->lock);
    bool damaged = module->eh_frame.is_corrupt;
    (void)pthread_mutex_unlock(&module->lock);
    return damaged;
}

void *module_get_user_data(struct module *module, void *(*make)(struct module *module),
                           void (*release)(void *data)) {
    (void)pthread_mutex_lock(&module->lock);
    void *data = module->user_data;
    (void)pthread_mutex_unlock(&module->lock);
    if (data)
        return data;
    void *created = make(module);
    (void)pthread_mutex_lock(&module->lock);
    data = module->user_data = module->user_data ? module->user_data : take_ptr(created);
    module->release_user_data = release;
    (void)pthread_mutex_unlock(&module->lock);
    if (created)
        release(created);
    return data;
}

struct function_search {
    uint64_t address;
    struct cfi_function found;
};

static void match_function(void *context, const struct symbol *symbol) {
    struct function_search *search = context;
    if (symbol->function && search->address - symbol->address < symbol->size)
        search->found =
            (struct cfi_function){.start = symbol->address, .end = symbol->address + symbol->size};
}

int module_get_function_range(struct module *module, uint64_t address, uint64_t *start, uint64_t *end) {
    struct function_search search = {.address = address};
    const struct cfi_function *fde = cfi_find_function(module_get_eh_frame(module), address);
    if (fde)
        search.found = *fde;
    else
        module_visit_symbols(module, match_function, &search);
    if (search.found.end <= search.found.start)
        return -ENOENT;
    *start = search.found.start;
    *end = search.found.end;
    return 0;
}

bool module_has_fde_at(struct module *module, uint64_t address) {
    const struct cfi_function *fde = cfi_find_function(module_get_eh_frame(module), address);
    return fde && fde->start == address;
}

struct relocation {
    GElf_Rela entry;
    uint64_t address; /* of the entry */
    size_t symbols;   /* index of the symbol table section */
};

static bool find_relocation(Elf *elf, uint64_t target, struct relocation *found) {
    uint64_t budget = ELF_MAX_TABLE;
    for (Elf_Scn *section = nullptr; elf && (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC) ||
            header.sh_size > budget)
            continue;
        budget -= header.sh_size;
        Elf_Data *entries = elf_file_get_data(section);
        for (int i = 0; entries && gelf_getrela(entries, i, &found->entry); i++) {
            if (found->entry.r_offset != target)
                continue;
            found->address = header.sh_addr + (uint64_t)i * sizeof(Elf64_Rela);
            found->symbols = header.sh_link;
            return true;
        }
    }
    return false;
}

int module_get_import_name(struct module *module, uint64_t slot, char *name, size_t size) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    struct relocation relocation;
    if (!find_relocation(elf, slot, &relocation) || !GELF_R_SYM(relocation.entry.r_info))
        return -ENOENT;
    Elf_Scn *table = elf_getscn(elf, relocation.symbols);
    Elf_Data *symbols = elf_file_get_data(table);
    GElf_Shdr header;
    GElf_Sym symbol;
    const char *found = symbols && gelf_getshdr(table, &header) &&
                                gelf_getsym(symbols, (int)GELF_R_SYM(relocation.entry.r_info), &symbol)
                            ? elf_strptr(elf, header.sh_link, symbol.st_name)
                            : nullptr;
    if (!found)
        return -ENOENT;
    if (strlen(found) >= size)
        return -ENAMETOOLONG;
    memcpy(name, found, strlen(found) + 1);
    return 0;
}

int module_read_pointer(struct module *module, uint64_t address, uint64_t *pointer, uint64_t *origin) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    struct relocation relocation;
    bool relocated = find_relocation(elf, address, &relocation);
    if (relocated && GELF_R_SYM(relocation.entry.r_info))
        return -ENOENT;
    *origin = relocated ? relocation.address + offsetof(Elf64_Rela, r_addend) : address;
    return module_read(module, *origin, pointer, sizeof(*pointer));
}

uint64_t module_find_relocation(struct module *module, uint64_t address) {
    scoped(elf_end) Elf *elf = module_open_elf(module);
    struct relocation relocation;
    return find_relocation(elf, address, &relocation) ? relocation.address : 0;
}

const struct segment *module_find_segment(const struct module *module, uint64_t address) {
    for (size_t i = 0; i < module->segments.count; i++)
        if (address - module->segments.items[i].address < module->segments.items[i].size)
            return &module->segments.items[i];
    return nullptr;
}

uint64_t module_get_segment_size(const struct module *module, uint64_t address, uint64_t *start) {
    const struct segment *segment = module_find_segment(module, address);
    if (!segment)
        return 0;
    *start = segment->address;
    return segment->size;
}

int module_get_file_offset(const struct module *module, uint64_t address, uint64_t *offset) {
    const struct segment *segment = module_find_segment(module, address);
    if (!segment)
        return -ENOENT;
    *offset = address - segment->address + segment->offset;
    return 0;
}

int module_read(const struct module *module, uint64_t address, void *buffer, size_t size) {
    const struct segment *segment = module_find_segment(module, address);
    if (!segment || size > segment->size - (address - segment->address))
        return -ERANGE;
    ssize_t count = pread(module->fd, buffer, size, (off_t)(address - segment->address + segment->offset));
    return count < 0 ? -errno : (size_t)count == size ? 0 : -EIO;
}

uint64_t module_get_bias(const struct module *module, const struct mapping *mapping) {
    /* Segments at different addresses may share a file page, so prefer an executable one. */
    const struct segment *best = nullptr;
    for (size_t i = 0; i < module->segments.count; i++) {
        const struct segment *segment = &module->segments.items[i];
        bool overlaps = segment->offset < mapping->offset + (mapping->end - mapping->start) &&
                        mapping->offset < segment->offset + segment->size;
        if (overlaps && (!best || (segment->executable && !best->executable)))
            best = segment;
    }
    return mapping->start - mapping->offset - (best ? best->address - best->offset : 0);
}
