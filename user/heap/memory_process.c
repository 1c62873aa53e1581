/* Reads a live process's memory. pagemap identifies the populated pages, so no others are faulted in. */
#include "heap/memory_private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/text.h"
#include "proc/process.h"

constexpr int PAGEMAP_BATCH = 4096;

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_SWAPPED (1ULL << 62)
#define PAGEMAP_FILE (1ULL << 61)
#define PAGEMAP_GUARD (1ULL << 58)
#define PAGEMAP_EXCLUSIVE (1ULL << 56)

/* The values of a run's locator. */
enum read_method {
    READ_DIRECT, /* process_vm_readv: one copy, but pinning breaks copy-on-write sharing */
    READ_MEM,    /* /proc/PID/mem: slower, but can read PROT_NONE pages */
    READ_FILE    /* plus the index of the mapping */
};

/* A mapping's smaps counters, in bytes. */
struct usage {
    uint64_t start;
    uint64_t resident, anonymous, swapped, huge, shared;
    bool device;
    bool writes_file; /* shared, and writable now or after an mprotect */
};

typedef ARRAY(struct usage) usage_list;

static int open_proc_file(pid_t tid, const char *name) {
    auto_free char *path = mem_printf("/proc/%d/%s", tid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

static void parse_usage(const char *line, struct usage *usage) {
    const struct {
        const char *key;
        uint64_t *sum;
    } fields[] = {{"Rss:", &usage->resident},        {"Anonymous:", &usage->anonymous},
                  {"Swap:", &usage->swapped},        {"Private_Hugetlb:", &usage->huge},
                  {"Shared_Hugetlb:", &usage->huge}, {"Shared_Clean:", &usage->shared},
                  {"Shared_Dirty:", &usage->shared}};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (line[0] == fields[i].key[0] && text_starts_with(line, fields[i].key))
            *fields[i].sum += strtoull(line + strlen(fields[i].key), nullptr, 10) * KIB;
    if (text_starts_with(line, "VmFlags:")) {
        usage->device = strstr(line, " io") || strstr(line, " pf");
        usage->writes_file = strstr(line, " sh");
    }
}

static int read_usage(pid_t task, usage_list *list) {
    auto_free char *path = mem_printf("/proc/%d/smaps", task);
    auto_fclose FILE *file = fopen(path, "re");
    if (!file)
        return -errno;
    auto_free char *line = nullptr;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        if (line[0] < 'A' || line[0] > 'Z')
            array_push(list, (struct usage){.start = strtoull(line, nullptr, 16)});
        else if (list->count)
            parse_usage(line, &list->items[list->count - 1]);
    }
    return list->count ? 0 : -ESRCH;
}

/*
 * Shared pages can exist outside this process's page tables, and a fault on a hole would allocate it. So the
 * backing file is read instead; anonymous shared memory has one too. Returns -ENXIO for a device.
 */
static int open_shared_file(struct memory *memory, const struct mapping *mapping) {
    if (memory->shared == mapping)
        return memory->shared_fd;
    auto_free char *path = maps_format_file_path(memory->maps->task, mapping);
    struct stat status;
    bool known = stat(path, &status) == 0;
    if (known && !S_ISREG(status.st_mode))
        return -ENXIO;
    close_scoped(&memory->shared_fd);
    memory->shared = mapping;
    memory->shared_fd = known ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOATIME) : -1;
    return memory->shared_fd;
}

static ssize_t read_process(struct memory *memory, const struct run *run, uint64_t address, void *buffer,
                            size_t size) {
    if (run->locator >= READ_FILE) {
        const struct mapping *mapping = &memory->maps->list.items[run->locator - READ_FILE];
        ssize_t bytes_read = pread(open_shared_file(memory, mapping), buffer, size,
                                   (off_t)(address - mapping->start + mapping->offset));
        if (bytes_read >= 0)
            memset((uint8_t *)buffer + bytes_read, 0, size - (size_t)bytes_read);
        return bytes_read < 0 ? bytes_read : (ssize_t)size;
    }
    struct iovec local = {buffer, size};
    struct iovec remote = {(void *)address, size};
    ssize_t bytes_read =
        run->locator == READ_DIRECT ? process_vm_readv(memory->maps->task, &local, 1, &remote, 1, 0) : -1;
    return bytes_read > 0 ? bytes_read : pread(memory->fd, buffer, size, (off_t)address);
}

static void list_shared_pages(struct memory *memory, const struct mapping *mapping) {
    if (text_starts_with(mapping->path, "anon_inode:") || text_starts_with(mapping->path, "/[aio]"))
        return;
    int file = open_shared_file(memory, mapping);
    /* map_files requires CAP_SYS_ADMIN. */
    if (file < 0 && file != -ENXIO)
        memory_add_run(memory, (struct run){mapping->start, mapping->end, READ_MEM, false, true});
    uint64_t base = mapping->start - mapping->offset;
    uint64_t locator = READ_FILE + (uint64_t)(mapping - memory->maps->list.items);
    for (struct range remaining = {mapping->offset, mapping->end - base};
         file >= 0 && remaining.start < remaining.end;) {
        struct range data = file_find_data(file, remaining);
        remaining.start = round_up_to_pages(data.end);
        memory_add_run(memory, (struct run){base + data.start - data.start % GRANULE, base + remaining.start,
                                            locator, false, true});
    }
}

/* Returns the first populated page at or after start; start itself before Linux 6.7 (PAGEMAP_SCAN). */
static uint64_t skip_unused_pages(int pagemap, uint64_t start, uint64_t end) {
    constexpr int PRESENT_OR_SWAPPED = 1 << 3 | 1 << 4;
    uint64_t found[3] = {0};
    struct {
        uint64_t size, flags, start, end, walk_end, found, found_capacity, max_pages;
        uint64_t inverted, all_of, any_of, reported;
    } request = {.size = sizeof(request),
                 .start = start,
                 .end = end,
                 .found = (uintptr_t)found,
                 .found_capacity = 1,
                 .max_pages = 1,
                 .any_of = PRESENT_OR_SWAPPED};
    int count = start < end ? ioctl(pagemap, _IOWR('f', 16, request), &request) : -1;
    if (count < 0)
        return start;
    return count ? found[0] : end;
}

static void add_page(struct memory *memory, const struct mapping *mapping, const struct usage *usage,
                     uint64_t address, uint64_t entry) {
    /* A page of a private file mapping becomes anonymous when the process writes to it. */
    if (!(entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) || (entry & (PAGEMAP_FILE | PAGEMAP_GUARD)))
        return;
    bool exclusive = entry & PAGEMAP_EXCLUSIVE;
    /* In a mapping with no shared pages, a non-exclusive page is the kernel's zero page. */
    bool resident = (entry & PAGEMAP_PRESENT) &&
                    (usage->huge ? is_anonymous_hugetlb(mapping) : exclusive || usage->shared);
    memory_add_run(memory,
                   (struct run){address, address + get_page_bytes(),
                                mapping->readable && exclusive ? READ_DIRECT : READ_MEM, resident, false});
}

static int list_private_pages(struct memory *memory, int pagemap, const struct mapping *mapping,
                              const struct usage *usage) {
    uint64_t entries[PAGEMAP_BATCH];
    for (uint64_t start = mapping->start; start < mapping->end;) {
        size_t count = MIN_OF((mapping->end - start) / get_page_bytes(), PAGEMAP_BATCH);
        if (pread(pagemap, entries, count * WORD, (off_t)(start / get_page_bytes() * WORD)) !=
            (ssize_t)(count * WORD))
            return -ESRCH;
        for (size_t i = 0; i < count; i++)
            add_page(memory, mapping, usage, start + i * get_page_bytes(), entries[i]);
        start = skip_unused_pages(pagemap, start + count * get_page_bytes(), mapping->end);
    }
    return 0;
}

/* The hooks' state, mapped after their code, and their channel hold block addresses but are not roots. */
static bool is_tracer_mapping(const struct maps *maps, const struct mapping *mapping) {
    return text_starts_with(mapping->path, "/memfd:unfreed-") ||
           (mapping > maps->list.items && mapping[-1].end == mapping->start &&
            strcmp(mapping[-1].path, "/memfd:unfreed-gate") == 0);
}

static void count_usage(struct memory_info *info, const struct mapping *mapping, const struct usage *usage) {
    bool shared = mapping && is_shared_memory(mapping);
    /* Rss and Anonymous exclude hugetlb pages, but a heap may consist of them. */
    info->anonymous_bytes += mapping && is_anonymous_hugetlb(mapping) ? usage->huge : usage->anonymous;
    info->swap_bytes += usage->swapped;
    *(shared ? &info->shared_bytes : &info->file_bytes) += usage->resident - usage->anonymous;
}

/* Mappings may change between reading maps and smaps, unless the process is paused. */
static int list_runs(struct memory *memory, const usage_list *usages) {
    auto_close int pagemap = open_proc_file(memory->maps->task, "pagemap");
    int status = pagemap < 0 ? -errno : 0;
    for (size_t i = 0; i < usages->count && status == 0; i++) {
        const struct usage *usage = &usages->items[i];
        const struct mapping *mapping = maps_find(memory->maps, usage->start);
        count_usage(&memory->info, mapping, usage);
        if (!mapping || usage->device || is_tracer_mapping(memory->maps, mapping))
            continue;
        if (usage->writes_file)
            list_shared_pages(memory, mapping);
        else if (!mapping->shared && (usage->anonymous || usage->swapped || usage->huge))
            status = list_private_pages(memory, pagemap, mapping, usage);
    }
    return status;
}

int memory_open_process(pid_t tid, struct memory **result) {
    scoped(memory_close) struct memory *memory = memory_new();
    memory->read = read_process;
    struct process_status process;
    int status = process_read_status(tid, &process);
    if (status == 0)
        status = maps_read(tid, &memory->maps);
    if (status < 0)
        return status;
    for (size_t i = 0; i < memory->maps->list.count; i++)
        if (is_anonymous_hugetlb(&memory->maps->list.items[i]))
            memory->maps->list.items[i].inode = 0;
    memory->info.pid = process.tgid;
    memcpy(memory->info.comm, process.comm, sizeof(memory->info.comm));
    memory->fd = open_proc_file(memory->maps->task, "mem");
    usage_list usages = {0};
    status = memory->fd < 0 ? -errno : read_usage(memory->maps->task, &usages);
    if (status == 0)
        status = list_runs(memory, &usages);
    free(usages.items);
    if (status == 0)
        *result = take_ptr(memory);
    return status;
}
