/*
 * Reads memory from a kernel or gcore core file. libelf rejects the headers of a truncated file, which is
 * common for cores, so they are parsed here.
 */
#include "heap/memory_private.h"

#include <elf.h>
#include <errno.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/procfs.h>
#include <sys/stat.h>

#include "base/sorted.h"
#include "heap/core_zstd.h"
#include "symbols/bytes.h"
#include "symbols/root.h"

constexpr uint64_t MAX_NOTE_BYTES = GIB;
#define ADDRESS_LIMIT (1ULL << 48)

constexpr int NOTE_ALIGNMENT = 4;
constexpr int ZERO_SEARCH_BYTES = 128 * KIB;

struct core {
    struct memory *memory;
    uint64_t size;
    ARRAY(Elf64_Phdr) loads;     /* by address */
    ARRAY(struct mapping) files; /* by address */
    uint64_t entry, stack;       /* an address in the program, and one on the main thread's stack */
    memory_thread_visitor *on_thread;
    void *context;
    pid_t tid; /* the thread that registers belongs to; 0 before the first */
    struct registers registers;
};

/* A run's locator is its file offset minus its address. */
static ssize_t read_core(struct memory *memory, const struct run *run, uint64_t address, void *buffer,
                         size_t size) {
    return pread(memory->fd, buffer, size, (off_t)(address + run->locator));
}

static bool is_valid_range(uint64_t start, uint64_t end) {
    return start && start < end && end <= ADDRESS_LIMIT && (start | end) % GRANULE == 0;
}

static void read_file_note(struct core *core, struct bytes note) {
    uint64_t count = bytes_read_unsigned(&note, WORD);
    uint64_t unit = bytes_read_unsigned(&note, WORD);
    uint64_t table_bytes;
    if (ckd_mul(&table_bytes, count, 3 * WORD))
        return;
    struct bytes table = bytes_read_slice(&note, table_bytes);
    while (bytes_has_more(&table) && bytes_has_more(&note)) {
        struct mapping file = {.inode = 1, .readable = true};
        file.start = bytes_read_unsigned(&table, WORD);
        file.end = bytes_read_unsigned(&table, WORD);
        bool overflows = ckd_mul(&file.offset, bytes_read_unsigned(&table, WORD), unit);
        const char *path = (const char *)note.cursor;
        size_t length = strnlen(path, (size_t)(note.end - note.cursor));
        (void)bytes_read_slice(&note, length + 1);
        if (note.failed || overflows || !is_valid_range(file.start, file.end))
            continue;
        const char *deleted = strstr(path, " (deleted)");
        file.path = arena_printf(core->memory->maps->arena, "%.*s",
                                 (int)(deleted ? (size_t)(deleted - path) : length), path);
        if (!is_anonymous_hugetlb(&file))
            array_push(&core->files, file);
    }
}

static void flush_thread(struct core *core) {
    if (core->tid)
        core->on_thread(core->context, core->tid, &core->registers);
    core->registers.other_count = 0;
}

static void read_note(struct core *core, uint32_t type, struct bytes note) {
    size_t size = (size_t)(note.end - note.cursor);
    struct elf_prstatus thread;
    struct elf_prpsinfo process;
    if (type == NT_PRSTATUS && size >= sizeof(thread)) {
        flush_thread(core);
        memcpy(&thread, note.cursor, sizeof(thread));
        core->tid = thread.pr_pid;
        registers_add_set(&core->registers, type, &thread.pr_reg, sizeof(thread.pr_reg));
    } else if (type == NT_PRPSINFO && size >= sizeof(process)) {
        memcpy(&process, note.cursor, sizeof(process));
        core->memory->info.pid = process.pr_pid;
        memcpy(core->memory->info.comm, process.pr_fname, sizeof(core->memory->info.comm) - 1);
    } else if (type == NT_FILE) {
        read_file_note(core, note);
    } else if (type == NT_AUXV) {
        while (bytes_has_more(&note)) {
            uint64_t key = bytes_read_unsigned(&note, WORD);
            uint64_t value = bytes_read_unsigned(&note, WORD);
            core->entry = key == AT_ENTRY ? value : core->entry;
            core->stack = key == AT_RANDOM ? value : core->stack;
        }
    } else if (type != NT_PRSTATUS) {
        registers_add_set(&core->registers, type, note.cursor, size);
    }
}

static void read_notes(struct core *core, uint64_t offset, uint64_t size) {
    auto_free uint8_t *buffer = mem_alloc(size, 1);
    ssize_t bytes_read = pread(core->memory->fd, buffer, size, (off_t)offset);
    for (struct bytes notes = {buffer, buffer + MAX_OF(bytes_read, 0), false}; bytes_has_more(&notes);) {
        uint64_t name_size = bytes_read_unsigned(&notes, sizeof(uint32_t));
        uint64_t note_size = bytes_read_unsigned(&notes, sizeof(uint32_t));
        uint32_t type = (uint32_t)bytes_read_unsigned(&notes, sizeof(uint32_t));
        (void)bytes_read_slice(&notes, name_size + -name_size % NOTE_ALIGNMENT);
        struct bytes note = bytes_read_slice(&notes, note_size);
        if (!note.failed)
            read_note(core, type, note);
        (void)bytes_read_slice(&notes, -note_size % NOTE_ALIGNMENT);
    }
}

/* No byte of the file is read twice, so the work is bounded by its size. */
static void read_segments(struct core *core, const Elf64_Ehdr *header) {
    struct memory *memory = core->memory;
    uint64_t count = header->e_phnum;
    Elf64_Shdr extension;
    if (count == PN_XNUM &&
        pread(memory->fd, &extension, sizeof(extension), (off_t)header->e_shoff) == sizeof(extension))
        count = extension.sh_info;
    uint64_t unread = core->size;
    for (uint64_t i = 0; i < count; i++) {
        Elf64_Phdr segment;
        if (pread(memory->fd, &segment, sizeof(segment), (off_t)(header->e_phoff + i * sizeof(segment))) !=
            sizeof(segment)) {
            memory->info.missing_bytes += (count - i) * sizeof(segment);
            break;
        }
        uint64_t present = MIN_OF(segment.p_filesz, core->size - MIN_OF(segment.p_offset, core->size));
        present = MIN_OF(present, unread);
        unread -= present;
        memory->info.missing_bytes += MIN_OF(segment.p_filesz - present, ADDRESS_LIMIT);
        segment.p_filesz = MIN_OF(present - present % GRANULE, segment.p_memsz);
        if (segment.p_type == PT_NOTE) {
            read_notes(core, segment.p_offset, MIN_OF(present, MAX_NOTE_BYTES));
        } else if (segment.p_type == PT_LOAD &&
                   is_valid_range(segment.p_vaddr, segment.p_vaddr + segment.p_memsz)) {
            array_push(&core->loads, segment);
        }
    }
    flush_thread(core);
}

/* With kernel.core_sort_vma, segments and files are ordered by size. Of overlapping ones, keeps the first. */
static void sort_by_address(struct core *core) {
    array_sort(&core->loads, p_vaddr);
    size_t count = 0;
    for (size_t i = 0, end = 0; i < core->loads.count; i++) {
        Elf64_Phdr load = core->loads.items[i];
        if (load.p_vaddr < end) {
            core->memory->info.missing_bytes += load.p_filesz;
            continue;
        }
        core->loads.items[count++] = load;
        end = load.p_vaddr + load.p_memsz;
    }
    core->loads.count = count;

    array_sort(&core->files, start);
    count = 0;
    for (size_t i = 0; i < core->files.count; i++)
        if (!count || core->files.items[i].start >= core->files.items[count - 1].end)
            core->files.items[count++] = core->files.items[i];
    core->files.count = count;
}

static void add_nonzero_pages(struct memory *memory, struct run run) {
    auto_free uint8_t *buffer = mem_resize(nullptr, ZERO_SEARCH_BYTES, 1);
    for (uint64_t start = run.start; start < run.end; start += ZERO_SEARCH_BYTES) {
        ssize_t bytes_read =
            read_core(memory, &run, start, buffer, MIN_OF(run.end - start, ZERO_SEARCH_BYTES));
        for (uint64_t offset = 0; bytes_read > 0 && offset + GRANULE <= (uint64_t)bytes_read;
             offset += GRANULE)
            if (!granule_is_zero(buffer + offset))
                memory_add_run(memory, (struct run){start + offset, start + offset + GRANULE, run.locator,
                                                    run.resident, false});
    }
}

/* The kernel writes a hole for each untouched page. gcore and piped dumps write zeros. */
static void add_contents(struct memory *memory, const struct mapping *mapping, const Elf64_Phdr *load) {
    struct memory_info *info = &memory->info;
    uint64_t before = info->readable_bytes;
    bool shared = is_shared_memory(mapping);
    bool anonymous = !shared && (!mapping->inode || mapping->writable);
    uint64_t locator = load->p_offset - load->p_vaddr;
    for (struct range remaining = {load->p_offset, load->p_offset + load->p_filesz};
         remaining.start < remaining.end;) {
        struct range data = file_find_data(memory->fd, remaining);
        struct run run = {(data.start - locator) & -(uint64_t)GRANULE,
                          (data.end - locator + GRANULE - 1) & -(uint64_t)GRANULE, locator, anonymous, false};
        if (info->zeros_are_ambiguous)
            add_nonzero_pages(memory, run);
        else
            memory_add_run(memory, run);
        remaining.start = data.end;
    }
    if (shared || anonymous)
        *(shared ? &info->shared_bytes : &info->anonymous_bytes) += info->readable_bytes - before;
}

static void add_load(struct core *core, const Elf64_Phdr *load, const struct mapping *file) {
    struct mapping mapping = file ? *file : (struct mapping){.path = ""};
    mapping.offset += file ? load->p_vaddr - file->start : 0;
    mapping.start = load->p_vaddr;
    mapping.end = load->p_vaddr + load->p_memsz;
    mapping.readable = load->p_flags & PF_R;
    mapping.writable = load->p_flags & PF_W;
    mapping.executable = load->p_flags & PF_X;
    mapping.shared = is_shared_memory(&mapping);
    if (core->stack >= mapping.start && core->stack < mapping.end)
        mapping.path = "[stack]";
    array_push(&core->memory->maps->list, mapping);
    add_contents(core->memory, &mapping, load);
}

/* gcore writes no segment for file-backed pages that it omits. */
static void list_mappings(struct core *core) {
    const struct mapping *file = core->files.items;
    const struct mapping *files_end = core->files.count ? file + core->files.count : file;
    for (size_t i = 0, end = 0; i <= core->loads.count; i++) {
        const Elf64_Phdr *load = i < core->loads.count ? &core->loads.items[i] : nullptr;
        for (; file != files_end && (!load || file->end <= load->p_vaddr); file++)
            if (file->start >= end)
                array_push(&core->memory->maps->list, *file);
        if (!load)
            break;
        add_load(core, load, file != files_end && file->start <= load->p_vaddr ? file : nullptr);
        end = load->p_vaddr + load->p_memsz;
    }
}

static void replace_program(struct core *core, const char *exe) {
    size_t rank = array_upper_bound(&core->files, start, core->entry);
    const char *old = rank ? core->files.items[rank - 1].path : nullptr;
    for (size_t i = 0; old && i < core->files.count; i++)
        if (strcmp(core->files.items[i].path, old) == 0)
            core->files.items[i].path = arena_strdup(core->memory->maps->arena, exe);
}

static int check_header(const void *bytes, size_t size, const char *path, struct error *error) {
    const Elf64_Ehdr *header = bytes;
    if (size < sizeof(*header) || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return error_set(error, -ENOEXEC,
                         "%s is not a core file; if it is compressed other than with zstd, decompress it "
                         "first, as `coredumpctl dump -o FILE` does",
                         path);
    if (header->e_type != ET_CORE)
        return error_set(
            error, -ENOEXEC,
            "%s is a program, not a core file; specify the core file, and the program with --exe", path);
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != ELF_MACHINE)
        return error_set(error, -ENOEXEC,
                         "%s is a core file of another architecture; run explain on that architecture", path);
    return 0;
}

int memory_open_core(const char *path, const char *exe, memory_thread_visitor *on_thread, void *context,
                     struct memory **result, struct error *error) {
    scoped(memory_close) struct memory *memory = memory_new();
    memory->fd = open_regular_file(path);
    bool is_compressed = memory->fd >= 0 && core_is_zstd(memory->fd);
    if (is_compressed) {
        auto_close int compressed = take_fd(&memory->fd);
        memory->fd = core_decompress_zstd(compressed, path, check_header, error);
        if (memory->fd < 0)
            return memory->fd;
    }
    struct stat file;
    if (memory->fd < 0 || fstat(memory->fd, &file) < 0)
        return error_set(error, -EIO, "cannot read %s: %s", path,
                         memory->fd == -ENXIO ? "not a regular file" : strerror(-memory->fd));
    Elf64_Ehdr header;
    ssize_t header_size = pread(memory->fd, &header, sizeof(header), 0);
    int status = check_header(&header, (size_t)MAX_OF(header_size, 0), path, error);
    if (status < 0)
        return status;
    memory->read = read_core;
    memory->maps = mem_new(struct maps);
    memory->maps->arena = arena_new();
    memory->info.is_core = true;
    off_t hole = lseek(memory->fd, 0, SEEK_HOLE);
    memory->info.zeros_are_ambiguous = is_compressed || hole < 0 || hole >= file.st_size;

    struct core core = {
        .memory = memory, .size = (uint64_t)file.st_size, .on_thread = on_thread, .context = context};
    read_segments(&core, &header);
    sort_by_address(&core);
    if (exe)
        replace_program(&core, exe);
    list_mappings(&core);
    free(core.loads.items);
    free(core.files.items);
    if (memory->runs.count == 0)
        return error_set(error, -ENODATA,
                         "%s contains no memory; it may have been truncated by `ulimit -c` or a full disk",
                         path);
    *result = take_ptr(memory);
    return 0;
}
