#include "heap/images.h"

#include <stdckdint.h>
#include <string.h>

#include "base/sorted.h"
#include "base/text.h"
#include "symbols/debug_files.h"
#include "symbols/machine.h"

struct name {
    uint64_t address, size;
    const char *symbol;
    size_t rank; /* among aliases, the lowest is the public name */
};

typedef ARRAY(struct name) name_list;

struct image {
    uint64_t start, end, bias;
    const char *path;
    struct module *module;
    uint64_t tls_size;
    bool has_read_names;
    name_list names;
};

struct images {
    struct memory *memory;
    struct arena *arena;
    struct modules *modules;
    struct roots *roots;
    struct root *root;
    struct debug_search search;
    ARRAY(struct image) list; /* by address */
    name_list tls_names;      /* of the program */
    uint64_t tls_size;
    const char *missing;
};

/* A core has the first page of each file, with its headers and build id. */
static bool is_loaded_file(struct memory *memory, const struct mapping *mapping,
                           const struct module *module) {
    uint8_t loaded[KIB];
    uint8_t stored[KIB];
    memory_read_bytes(memory, mapping->start, loaded, sizeof(loaded));
    /* Skip the ELF header: strip changes the section header offset in it. */
    return memcmp(loaded, ELFMAG, SELFMAG) != 0 ||
           (module && pread(module_get_fd(module), stored, sizeof(stored), 0) == sizeof(stored) &&
            memcmp(loaded + sizeof(Elf64_Ehdr), stored + sizeof(Elf64_Ehdr),
                   sizeof(stored) - sizeof(Elf64_Ehdr)) == 0);
}

static void read_layout(struct image *image) {
    scoped(elf_end) Elf *elf = elf_file_open(module_get_fd(image->module));
    GElf_Phdr segment;
    for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
        uint64_t alignment = MAX_OF(segment.p_align, 1), end;
        if (segment.p_type == PT_TLS && !ckd_add(&end, segment.p_memsz, alignment - 1))
            image->tls_size = MIN_OF(end / alignment * alignment, GIB);
        if (segment.p_type != PT_LOAD || ckd_add(&end, segment.p_vaddr, segment.p_memsz))
            continue;
        if (!image->end)
            image->bias = image->start - (segment.p_vaddr - segment.p_offset);
        image->end = MAX_OF(image->end, image->bias + end);
    }
}

static void add_image(struct images *images, const struct mapping *mapping) {
    pid_t task = memory_get_maps(images->memory)->task;
    struct image image = {.start = mapping->start, .path = mapping->path};
    if (task) {
        (void)modules_open_mapping(images->modules, task, mapping, &image.module);
    } else {
        (void)modules_open_path(images->modules, mapping->path, &image.module);
        if (!is_loaded_file(images->memory, mapping, image.module)) {
            images->missing = images->missing ? images->missing : mapping->path;
            module_unref(take_ptr(image.module));
        }
    }
    if (image.module && module_is_native(image.module))
        read_layout(&image);
    /* A file mapped as plain data does not span the range that its program headers give. */
    const struct mapping *last = maps_find(memory_get_maps(images->memory), image.end - 1);
    if (image.end > image.start && last && (last->writable || last->executable || last != mapping)) {
        images->tls_size += image.tls_size + (image.tls_size ? CACHE_LINE_BYTES : 0);
        array_push(&images->list, image);
    } else {
        module_unref(image.module);
    }
}

struct images *images_new(struct memory *memory, const struct images_options *options) {
    const struct maps *maps = memory_get_maps(memory);
    struct images *images = mem_new(struct images);
    *images = (struct images){
        .memory = memory, .arena = arena_new(), .modules = modules_new(), .roots = roots_new()};
    images->search = (struct debug_search){.dirs = options->debug_dirs,
                                           .dir_count = options->debug_dir_count,
                                           .own_root = roots_open_self(images->roots)};
    images->root =
        maps->task ? roots_open_process(images->roots, maps->task) : roots_open_self(images->roots);
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (mapping->inode && !mapping->offset && !mapping->shared &&
            !images_contain_address(images, mapping->start))
            add_image(images, mapping);
    }
    return images;
}

void images_free(struct images *images) {
    if (!images)
        return;
    for (size_t i = 0; i < images->list.count; i++) {
        module_unref(images->list.items[i].module);
        free(images->list.items[i].names.items);
    }
    free(images->list.items);
    free(images->tls_names.items);
    modules_free(images->modules);
    root_unref(images->root);
    root_unref(images->search.own_root);
    roots_free(images->roots);
    arena_free(images->arena);
    free(images);
}

const char *images_get_missing_path(const struct images *images) {
    return images->missing;
}

uint64_t images_get_tls_size(const struct images *images) {
    return images->tls_size;
}

static struct image *find_image(const struct images *images, uint64_t address) {
    size_t rank = images->list.count ? array_upper_bound(&images->list, start, address) : 0;
    return rank && address < images->list.items[rank - 1].end ? &images->list.items[rank - 1] : nullptr;
}

bool images_contain_address(const struct images *images, uint64_t address) {
    return find_image(images, address) != nullptr;
}

struct name_reader {
    struct arena *arena;
    name_list *names;
};

static void add_name(void *context, const struct symbol *symbol) {
    const struct name_reader *reader = context;
    uint64_t end;
    if (symbol->size && !ckd_add(&end, symbol->address, symbol->size))
        array_push(reader->names,
                   (struct name){symbol->address, symbol->size, arena_strdup(reader->arena, symbol->name),
                                 strspn(symbol->name, "_") << 16 | strlen(symbol->name)});
}

static void read_tls_names(struct images *images, Elf *elf) {
    GElf_Shdr header;
    Elf_Data *symbols = elf_file_get_data(elf_file_find_section_by_type(elf, SHT_SYMTAB, &header));
    GElf_Sym entry;
    for (int i = 1; symbols && gelf_getsym(symbols, i, &entry); i++) {
        const char *name = GELF_ST_TYPE(entry.st_info) == STT_TLS && entry.st_shndx != SHN_UNDEF
                               ? elf_strptr(elf, header.sh_link, entry.st_name)
                               : nullptr;
        if (name)
            add_name(&(struct name_reader){images->arena, &images->tls_names},
                     &(struct symbol){.name = name, .address = entry.st_value, .size = entry.st_size});
    }
}

/* The preferred alias sorts last, which is the entry that the binary search returns. */
static int compare_by_address(const void *left, const void *right) {
    const struct name *a = left;
    const struct name *b = right;
    if (a->address != b->address)
        return a->address > b->address ? 1 : -1;
    return (a->rank < b->rank) - (a->rank > b->rank);
}

static void sort_names(name_list *names) {
    if (names->count)
        qsort(names->items, names->count, sizeof(*names->items), compare_by_address);
}

static void read_names(struct images *images, struct image *image) {
    if (image->has_read_names)
        return;
    image->has_read_names = true;
    scoped(elf_end) Elf *own = elf_file_open(module_get_fd(image->module));
    if (!own)
        return;
    GElf_Shdr header;
    struct build_id id = elf_file_get_build_id(own);
    struct debug_file separate = {0};
    if (!elf_file_find_section_by_type(own, SHT_SYMTAB, &header))
        separate = debug_file_find(&images->search,
                                   &(struct debug_query){.path = module_get_path(image->module),
                                                         .build_id = id.hex,
                                                         .root = images->root},
                                   own);
    Elf *files[] = {own, separate.elf};
    for (size_t i = 0; i < COUNT_OF(files) && files[i]; i++) {
        (void)elf_file_visit_symbols(files[i], add_name, &(struct name_reader){images->arena, &image->names});
        if (image == images->list.items && image->tls_size && !module_get_soname(image->module))
            read_tls_names(images, files[i]);
    }
    debug_file_close(&separate);
    sort_names(&image->names);
    sort_names(&images->tls_names);
}

static struct symbol_lookup find_symbol(const name_list *names, uint64_t bias, struct range bounds,
                                        uint64_t address) {
    struct symbol_lookup lookup = {.range = bounds, .offset = address - bias};
    size_t rank = array_upper_bound(names, address, lookup.offset);
    if (rank < names->count && names->items[rank].address < bounds.end - bias)
        lookup.range.end = bias + names->items[rank].address;
    const struct name *name = rank ? &names->items[rank - 1] : nullptr;
    if (name && lookup.offset - name->address < name->size) {
        lookup.symbol = name->symbol;
        lookup.range = (struct range){bias + name->address,
                                      bias + MIN_OF(name->address + name->size, bounds.end - bias)};
    }
    return lookup;
}

struct symbol_lookup images_find_symbol(struct images *images, uint64_t address) {
    struct image *image = find_image(images, address);
    if (!image) {
        size_t rank = array_upper_bound(&images->list, start, address);
        uint64_t next = rank < images->list.count ? images->list.items[rank].start : UINT64_MAX;
        return (struct symbol_lookup){.range = {next, next}};
    }
    read_names(images, image);
    struct symbol_lookup lookup =
        find_symbol(&image->names, image->bias, (struct range){image->start, image->end}, address);
    lookup.module = image->path;
    return lookup;
}

/* The executable's TLS block is adjacent to the thread pointer. */
struct symbol_lookup images_find_tls_symbol(struct images *images, uint64_t thread_pointer,
                                            uint64_t address) {
    struct image *program = images->list.items;
    uint64_t size = images->list.count ? program->tls_size : 0;
    uint64_t start = TLS_BELOW_THREAD_POINTER ? thread_pointer - size : thread_pointer + 2 * WORD;
    if (!size || address - start >= size)
        return (struct symbol_lookup){.range = {address, address < start ? start : UINT64_MAX}};
    read_names(images, program);
    struct symbol_lookup lookup =
        find_symbol(&images->tls_names, start, (struct range){start, start + size}, address);
    lookup.module = program->path;
    return lookup;
}

void images_read_bytes(struct images *images, uint64_t address, void *buffer, size_t size) {
    for (size_t done = 0, chunk_size; done < size; done += chunk_size) {
        uint64_t cursor = address + done;
        chunk_size = MIN_OF(size - done, MIN_PAGE_BYTES - cursor % MIN_PAGE_BYTES);
        const struct image *image = find_image(images, cursor);
        memory_read_bytes(images->memory, cursor, (char *)buffer + done, chunk_size);
        if (!image || memory_find_written(images->memory, cursor).start == cursor)
            continue;
        /* A segment may end within the page. */
        for (size_t length = chunk_size; length; length /= 2)
            if (module_read(image->module, cursor - image->bias, (char *)buffer + done, length) == 0)
                break;
    }
}

uint64_t images_read_word(struct images *images, uint64_t address) {
    uint64_t word;
    images_read_bytes(images, address, &word, sizeof(word));
    return word;
}

/*
 * The frames of exit() overlay those of main(), and their unused slots often still hold the last pointer to a
 * lost block. Their only live program data is the saved registers.
 */
static void skip_exit_frames(struct scan_thread *thread, const struct machine *caller) {
    memcpy(thread->frame, caller->registers, sizeof(thread->frame));
    thread->frames.count = 0;
}

/*
 * The frames that call main() are made before it runs, and their unused slots keep words from the dynamic
 * loader and from constructors, such as the address of a slab whose first block the program later loses.
 */
static struct range find_startup_frames(struct images *images, const struct scan_thread *thread) {
    const struct stack_frame *frames = thread->frames.items;
    size_t count = thread->frames.count;
    const char *function = count >= 2 ? images_find_symbol(images, frames[count - 2].code).symbol : nullptr;
    if (!function || !text_starts_with(function, "__libc_start_main"))
        return (struct range){};
    /* From glibc 2.34 a local function calls main(). It has no symbol in a stripped library. */
    size_t first = count - 2;
    if (first > 0 && find_image(images, frames[first - 1].code) == find_image(images, frames[first].code)) {
        function = images_find_symbol(images, frames[first - 1].code).symbol;
        first -= !function || strcmp(function, "__libc_start_call_main") == 0;
    }
    return (struct range){frames[first].start, frames[count - 1].start};
}

void images_unwind(struct images *images, struct scan_thread *thread) {
    constexpr int MAX_EXIT_FRAMES = 4;
    uint64_t registers[REGISTER_COUNT];
    memcpy(registers, thread->frame, sizeof(registers));
    struct stack_copy copy = {.registers = registers, .bytes = thread->copy, .size = thread->copy_size};
    struct machine machine = {.copy = &copy, .valid_mask = ALL_REGISTERS, .exact = true};
    memcpy(machine.registers, registers, sizeof(registers));
    for (unsigned depth = 0; depth < STACK_MAX_FRAMES; depth++) {
        uint64_t address = strip_return_address(machine.registers[REGISTER_IP]);
        uint64_t code = address - !machine.exact;
        array_push(&thread->frames, (struct stack_frame){machine.registers[REGISTER_SP], code});
        const struct image *image = find_image(images, code);
        const struct rule *rule = module_get_rule(image ? image->module : nullptr,
                                                  image ? address - image->bias : 0, machine.exact);
        struct machine caller;
        if (rule->kind == RULE_FIRST_FRAME || !machine_step(&machine, rule, &caller) ||
            caller.registers[REGISTER_SP] < machine.registers[REGISTER_SP] ||
            caller.registers[REGISTER_SP] > thread->stack.end)
            break;
        const char *function =
            thread->exiting && depth < MAX_EXIT_FRAMES ? images_find_symbol(images, code).symbol : nullptr;
        if (function && strcmp(function, "exit") == 0)
            skip_exit_frames(thread, &caller);
        machine = caller;
    }
    thread->startup_frames = find_startup_frames(images, thread);
    free(take_ptr(thread->copy));
}
