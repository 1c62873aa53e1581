#include "heap/memory_private.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/sorted.h"
#include "base/text.h"

constexpr int READ_CHUNK_SIZE = 128 * KIB; /* fits in the CPU cache between the copy and the scan */
constexpr int MAX_READAHEAD = READ_CHUNK_SIZE / GRANULE;

struct memory *memory_new(void) {
    struct memory *memory = mem_new(struct memory);
    memory->fd = memory->shared_fd = -1;
    return memory;
}

void memory_close(struct memory *memory) {
    if (!memory)
        return;
    close_scoped(&memory->fd);
    close_scoped(&memory->shared_fd);
    maps_free(memory->maps);
    free(memory->runs.items);
    free(memory);
}

void memory_add_run(struct memory *memory, struct run run) {
    struct run *last = memory->runs.count ? &memory->runs.items[memory->runs.count - 1] : nullptr;
    run.start = MAX_OF(run.start, last ? last->end : 0);
    if (run.start >= run.end)
        return;
    memory->info.readable_bytes += run.end - run.start;
    if (last && last->end == run.start && last->locator == run.locator && last->resident == run.resident &&
        last->bypass_cache == run.bypass_cache)
        last->end = run.end;
    else
        array_push(&memory->runs, run);
}

struct range file_find_data(int fd, struct range range) {
    off_t data = range.start < range.end ? lseek(fd, (off_t)range.start, SEEK_DATA) : -1;
    if (data < 0)
        return errno == ENXIO ? (struct range){range.end, range.end} : range;
    off_t hole = lseek(fd, data, SEEK_HOLE);
    return (struct range){MIN_OF((uint64_t)data, range.end),
                          hole <= data ? range.end : MIN_OF((uint64_t)hole, range.end)};
}

bool granule_is_zero(const uint8_t *granule) {
    return granule[0] == 0 && memcmp(granule, granule + 1, GRANULE - 1) == 0;
}

bool is_anonymous_hugetlb(const struct mapping *mapping) {
    return !mapping->shared && strcmp(mapping->path, "/anon_hugepage") == 0;
}

bool is_shared_memory(const struct mapping *mapping) {
    static const char *const prefixes[] = {"/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(mapping->path, prefixes[i]))
            return true;
    return false;
}

const struct memory_info *memory_get_info(const struct memory *memory) {
    return &memory->info;
}

const struct maps *memory_get_maps(const struct memory *memory) {
    return memory->maps;
}

/* Returns the index of the first run that ends after address. */
static size_t find_run(struct memory *memory, uint64_t address) {
    const struct run *runs = memory->runs.items;
    size_t last = memory->last_run;
    if (last >= memory->runs.count || address < runs[last].start || address >= runs[last].end)
        memory->last_run = array_upper_bound(&memory->runs, end, address);
    return memory->last_run;
}

struct range memory_find_written(struct memory *memory, uint64_t address) {
    size_t index = find_run(memory, address);
    if (index == memory->runs.count)
        return (struct range){UINT64_MAX, UINT64_MAX};
    return (struct range){MAX_OF(address, memory->runs.items[index].start), memory->runs.items[index].end};
}

uint64_t memory_count_resident(struct memory *memory, uint64_t start, uint64_t end) {
    uint64_t bytes = 0;
    for (size_t i = find_run(memory, start); i < memory->runs.count && start < end; i++) {
        const struct run *run = &memory->runs.items[i];
        if (run->start >= end)
            break;
        if (run->resident)
            bytes += MIN_OF(end, run->end) - MAX_OF(start, run->start);
        start = run->end;
    }
    return bytes;
}

/* Readahead doubles with each sequential miss, up to MAX_READAHEAD. */
static __attribute__((noinline)) void fill_cache(struct memory *memory, uint64_t start, size_t slot) {
    bool sequential = start - memory->next_miss <= GRANULE;
    memory->readahead_count = sequential ? MIN_OF(2 * memory->readahead_count + 1, MAX_READAHEAD) : 1;
    size_t index = find_run(memory, start);
    const struct run *run = index < memory->runs.count ? &memory->runs.items[index] : nullptr;
    ssize_t bytes_read = 0;
    if (run && run->start <= start && !run->bypass_cache)
        bytes_read = memory->read(
            memory, run, start, memory->cache[slot],
            MIN_OF(MIN_OF(memory->readahead_count, CACHED_GRANULES - slot) * GRANULE, run->end - start));
    size_t size = (size_t)MAX_OF(bytes_read, 0);
    size_t count = MAX_OF((size + GRANULE - 1) / GRANULE, 1);
    memset((uint8_t *)memory->cache + slot * GRANULE + size, 0, count * GRANULE - size);
    for (size_t i = 0; i < count; i++)
        memory->cached[slot + i] = start + i * GRANULE;
    memory->next_miss = start + count * GRANULE;
}

static inline const uint64_t *get_granule(struct memory *memory, uint64_t address) {
    uint64_t start = address - address % GRANULE;
    size_t slot = start / GRANULE % CACHED_GRANULES;
    if (memory->cached[slot] != start)
        fill_cache(memory, start, slot);
    return memory->cache[slot];
}

uint64_t memory_read_word(struct memory *memory, uint64_t address) {
    return get_granule(memory, address)[address % GRANULE / WORD];
}

void memory_read_bytes(struct memory *memory, uint64_t address, void *buffer, size_t size) {
    for (size_t done = 0, chunk_size; done < size; done += chunk_size) {
        size_t offset = (address + done) % GRANULE;
        chunk_size = MIN_OF(size - done, GRANULE - offset);
        memcpy((uint8_t *)buffer + done, (const uint8_t *)get_granule(memory, address + done) + offset,
               chunk_size);
    }
}

static int set_read_error(const struct memory *memory, uint64_t address, struct error *error) {
    const struct mapping *mapping = maps_find(memory->maps, address);
    return error_set(error, -EIO, "cannot read memory at %#" PRIx64 " (%s)", address,
                     mapping && mapping->path[0] ? mapping->path : "anonymous");
}

/* An unaligned word may continue in the next run. */
static void read_overrun(struct memory *memory, const struct run *run, uint64_t address, uint8_t *buffer) {
    memset(buffer, 0, MEMORY_OVERRUN);
    if (run + 1 < memory->runs.items + memory->runs.count && run[1].start == address)
        (void)memory->read(memory, run + 1, address, buffer, MEMORY_OVERRUN);
}

int memory_visit(struct memory *memory, memory_visitor *visit, void *context, struct error *error) {
    auto_free uint8_t *buffer = mem_alloc(READ_CHUNK_SIZE + MEMORY_OVERRUN, 1);
    int failure = 0;
    const struct run *last = memory->runs.items + memory->runs.count;
    for (const struct run *run = memory->runs.items; run < last; run++) {
        for (uint64_t start = run->start, size; start < run->end; start += size) {
            size = MIN_OF(run->end - start, READ_CHUNK_SIZE);
            size_t requested = MIN_OF(run->end - start, READ_CHUNK_SIZE + MEMORY_OVERRUN);
            ssize_t bytes_read = memory->read(memory, run, start, buffer, requested);
            if (bytes_read == 0)
                return error_set(error, -ESRCH, "the process exited during the read");
            if (bytes_read < GRANULE) {
                failure = set_read_error(memory, start, error);
                continue;
            }
            size = MIN_OF(size, (size_t)bytes_read - (size_t)bytes_read % GRANULE);
            if ((size_t)bytes_read < size + MEMORY_OVERRUN)
                read_overrun(memory, run, start + size, buffer + size);
            int status = visit(context, start, buffer, size);
            if (status < 0)
                return status;
        }
    }
    return failure;
}
