#include "backend/hooks/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

constexpr uint64_t MIN_ADDRESS = MIB;
#define MAX_ADDRESS (1ULL << USER_ADDRESS_BITS)

int memory_read(int fd, uint64_t address, void *buffer, size_t size) {
    ssize_t done = pread(fd, buffer, size, (off_t)address);
    return done < 0 ? -errno : (size_t)done == size ? 0 : -EIO;
}

int memory_write(int fd, uint64_t address, const void *buffer, size_t size) {
    ssize_t done = pwrite(fd, buffer, size, (off_t)address);
    return done < 0 ? -errno : (size_t)done == size ? 0 : -EIO;
}

/* In mode 2, a memfd page is charged on first access, and a failed charge raises SIGBUS. */
static bool is_overcommit_disabled(void) {
    auto_close int fd = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
    char mode = 0;
    return read(fd, &mode, 1) == 1 && mode == '2';
}

int memory_reserve_file(int fd, size_t size) {
    return (is_overcommit_disabled() ? fallocate(fd, 0, 0, (off_t)size) : ftruncate(fd, (off_t)size)) < 0
               ? -errno
               : 0;
}

void memory_release_pages(void *mapping, size_t size) {
    if (!is_overcommit_disabled())
        (void)madvise(mapping, round_up_to_pages(size), MADV_REMOVE);
}

int memory_open_mapping(const struct maps *maps, const struct mapping *mapping, int flags) {
    auto_free char *path = maps_format_file_path(maps->task, mapping);
    int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -errno : fd;
}

int memory_read_code_segments(int fd, uint64_t start, struct code_segments *segments) {
    Elf64_Ehdr header;
    Elf64_Phdr table[64];
    if (memory_read(fd, start, &header, sizeof(header)) < 0 || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
        header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phentsize != sizeof(table[0]) ||
        header.e_phnum > COUNT_OF(table) ||
        memory_read(fd, start + header.e_phoff, table, header.e_phnum * sizeof(table[0])) < 0)
        return -ENOEXEC;

    struct code_segments found = {0};
    for (size_t i = 0; i < header.e_phnum; i++) {
        if (table[i].p_type != PT_LOAD || !(table[i].p_flags & PF_X))
            continue;
        if (found.count == MAX_CODE_SEGMENTS)
            return -ENOEXEC;
        found.items[found.count++] = table[i];
    }
    *segments = found;
    return 0;
}

static bool is_stack(const struct mapping *mapping) {
    return strcmp(mapping->path, "[stack]") == 0;
}

/*
 * Uses the top of a gap, as the kernel does, since the heap grows from the bottom. Directly below the stack,
 * uses the bottom.
 */
static uint64_t find_address_in_gap(struct address_range gap, bool under_stack,
                                    const address_range_list *reserved, uint64_t size) {
    if (under_stack)
        gap.end -= MIN_OF(gap.end - gap.start, 128 * MIB);
    /* Reserved ranges were allocated from the same end. */
    for (size_t i = 0; i < reserved->count; i++) {
        if (reserved->items[i].end <= gap.start || reserved->items[i].start >= gap.end)
            continue;
        if (under_stack)
            gap.start = reserved->items[i].end;
        else
            gap.end = reserved->items[i].start;
    }
    if (gap.end < gap.start + size)
        return 0;
    return under_stack ? gap.start : gap.end - size;
}

static uint64_t get_distance(uint64_t a, uint64_t b) {
    return a > b ? a - b : b - a;
}

uint64_t memory_find_free_range(const struct maps *maps, const address_range_list *reserved, uint64_t near,
                                uint64_t size) {
    uint64_t best = 0, free_from = MIN_ADDRESS;
    for (size_t i = 0; i < maps->list.count && maps->list.items[i].start < MAX_ADDRESS; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        uint64_t address = mapping->start > free_from
                               ? find_address_in_gap((struct address_range){free_from, mapping->start},
                                                     is_stack(mapping), reserved, size)
                               : 0;
        if (address && (!best || get_distance(address, near) < get_distance(best, near)))
            best = address;
        free_from = MAX_OF(free_from, mapping->end);
    }
    return best;
}

uint64_t memory_get_mmap_top(const struct maps *maps) {
    uint64_t top = MIN_ADDRESS;
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (is_stack(mapping) || mapping->start >= MAX_ADDRESS)
            break;
        top = mapping->end;
    }
    return top;
}
