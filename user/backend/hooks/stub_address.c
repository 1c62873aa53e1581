#include "backend/hooks/stub_address.h"

/* A stub left by a killed tracer counts as unused, and sets *abandoned. */
static bool is_unused(int memory, uint64_t address, bool *abandoned) {
    uint64_t words[STUB_BYTES / sizeof(uint64_t)], used = 0;
    if (memory_read(memory, address, words, sizeof(words)) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        used |= words[i];
    *abandoned = words[0] == STUB_MAGIC;
    return used == 0 || *abandoned;
}

/* Returns the last STUB_BYTES of `code` if they are padding, or 0. `first` is the file's first mapping. */
static uint64_t find_padding(const struct mapping *first, const struct mapping *code, int memory) {
    struct code_segments segments;
    if (!code->executable || !code->readable || code->writable || code->shared ||
        code->inode != first->inode || code->device != first->device || (!code->inode && code != first) ||
        memory_read_code_segments(memory, first->start, &segments) < 0)
        return 0;

    uint64_t mapped_end = code->offset + (code->end - code->start);
    for (size_t i = 0; i < segments.count; i++) {
        uint64_t end = segments.items[i].p_offset + segments.items[i].p_memsz;
        if (round_up_to_pages(end) == mapped_end && mapped_end - end >= STUB_BYTES)
            return code->end - STUB_BYTES;
    }
    return 0;
}

/*
 * If the tracer dies, the thread leaves the stub only when next scheduled, so the stub cannot be in a library
 * that other threads may unload. The executable is tried last, because some programs move their code. An
 * abandoned stub is preferred, so that it gets erased.
 */
uint64_t stub_find_address(const struct maps *maps, int memory, const struct paused_threads *threads,
                           const struct paused_thread *thread) {
    static const uint64_t permanent_files[] = {AT_BASE, AT_SYSINFO_EHDR, AT_PHDR};
    const struct mapping *end = maps->list.items + maps->list.count;
    uint64_t best = 0;
    for (size_t i = 0; i < COUNT_OF(permanent_files); i++) {
        const struct mapping *first = maps_find(maps, process_read_auxv(maps->task, permanent_files[i]));
        for (const struct mapping *code = first; code && code < end && (code == first || code->offset);
             code++) {
            uint64_t address = find_padding(first, code, memory);
            bool abandoned;
            if (address && (!thread || stub_can_use_thread(address, thread->tid, &thread->context)) &&
                is_unused(memory, address, &abandoned) &&
                !threads_are_executing(threads, (struct address_range){address, address + STUB_BYTES}))
                best = abandoned || !best ? address : best;
        }
    }
    return best;
}
