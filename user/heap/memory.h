/*
 * Reads the pages that a process has written, from the live process or its core file, without increasing its
 * resident memory. The contents are untrusted, and may change unless the process is paused.
 */
#pragma once

#include "arch/arch.h"
#include "base/error.h"
#include "heap/ranges.h"
#include "proc/maps.h"

struct memory;

/* Totals and properties of a memory source. Sizes are resident bytes. */
struct memory_info {
    pid_t pid;
    char comm[16];
    uint64_t anonymous_bytes, shared_bytes, file_bytes, swap_bytes;
    uint64_t readable_bytes; /* the total that memory_visit() reads */
    bool is_core;
    bool zeros_are_ambiguous; /* zero-filled pages are indistinguishable from untouched ones */
    uint64_t missing_bytes;   /* of a truncated core */
};

/* tid may be any thread of the process. */
[[nodiscard]] int memory_open_process(pid_t tid, struct memory **memory);
/* Calls on_thread for each thread that the file records. exe, unless nullptr, replaces the program's path. */
typedef void memory_thread_visitor(void *context, pid_t tid, const struct registers *registers);
[[nodiscard]] int memory_open_core(const char *path, const char *exe, memory_thread_visitor *on_thread,
                                   void *context, struct memory **memory, struct error *error);
void memory_close(struct memory *memory);
DEFINE_SCOPED(struct memory *, memory_close)

const struct memory_info *memory_get_info(const struct memory *memory);
/* For a core, task is 0, and the inode of every file is 1. */
const struct maps *memory_get_maps(const struct memory *memory);
/* Returns the first written range that ends after address, or an empty one at UINT64_MAX. */
struct range memory_find_written(struct memory *memory, uint64_t address);
/* Returns the resident anonymous bytes in [start, end). Fast for ascending ranges. */
uint64_t memory_count_resident(struct memory *memory, uint64_t start, uint64_t end);

/* Reads the aligned word containing address, with caching. 0 if its page is unwritten or shared. */
uint64_t memory_read_word(struct memory *memory, uint64_t address);
/* Like memory_read_word(), for any byte range. */
void memory_read_bytes(struct memory *memory, uint64_t address, void *buffer, size_t size);

/* A visitor may read this many bytes past a chunk's end: the following memory, or zeros. */
constexpr int MEMORY_OVERRUN = 2 * WORD;

/*
 * Visits all memory that can hold a pointer: written pages, including swapped or protected ones, and writable
 * shared files. Chunks are whole pages, in ascending order. A visitor's error ends the visit. Unreadable
 * pages are skipped, and give -EIO at the end. One other thread may call the functions above concurrently.
 */
typedef int memory_visitor(void *context, uint64_t address, const uint8_t *bytes, size_t size);
[[nodiscard]] int memory_visit(struct memory *memory, memory_visitor *visit, void *context,
                               struct error *error);
