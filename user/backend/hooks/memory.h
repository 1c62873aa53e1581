/* Reads and writes a target's memory through /proc/PID/mem, and finds free address ranges in it. */
#pragma once

#include <elf.h>
#include <stdint.h>

#include "arch/arch.h"
#include "base/memory.h"
#include "proc/maps.h"

/* Transfer exactly `size` bytes, or fail. They also work on regular files. */
[[nodiscard]] int memory_read(int fd, uint64_t address, void *buffer, size_t size);
[[nodiscard]] int memory_write(int fd, uint64_t address, const void *buffer, size_t size);

/* Size a memfd so that no access can raise SIGBUS; and release its pages where that stays true. */
[[nodiscard]] int memory_reserve_file(int fd, size_t size);
void memory_release_pages(void *mapping, size_t size);

/* Opens the file that backs `mapping`, even if it is deleted. */
[[nodiscard]] int memory_open_mapping(const struct maps *maps, const struct mapping *mapping, int flags);

constexpr int MAX_CODE_SEGMENTS = 8;

struct code_segments {
    Elf64_Phdr items[MAX_CODE_SEGMENTS];
    size_t count;
};

/* Reads the executable segments of the ELF image at offset `start` of a file or of process memory. */
[[nodiscard]] int memory_read_code_segments(int fd, uint64_t start, struct code_segments *segments);

/*
 * Returns the address of `size` free bytes closest to `near`, outside the growth areas of the heap and stack,
 * or 0. `reserved` lists ranges that are assigned but not yet mapped.
 */
uint64_t memory_find_free_range(const struct maps *maps, const address_range_list *reserved, uint64_t near,
                                uint64_t size);
/* Returns the end of the last mapping below the stack, where the kernel's mmap search starts. */
uint64_t memory_get_mmap_top(const struct maps *maps);
