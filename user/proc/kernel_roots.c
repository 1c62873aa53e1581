#include "proc/kernel_roots.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/text.h"
#include "proc/process.h"

/* A number in a line of a /proc file, which directly follows `key`. */
struct field {
    const char *key;
    int base;
};

struct text_source {
    const char *root_name;
    const char *link; /* the target of /proc/PID/fd/N, if the file is a descriptor's fdinfo */
    struct field fields[5];
};

/* "signal: 14/000055d0c0de02a0" gives the timer's sigev_value. */
static const struct text_source timer_source = {"[POSIX timer]", nullptr, {{"/", 16}}};

static const struct text_source descriptor_sources[] = {
    {"[epoll]", "anon_inode:[eventpoll]", {{" data:", 16}}},
    /* Unsubmitted entries, unread and overflowed completions, and registered buffers. */
    {"[io_uring]",
     "anon_inode:[io_uring]",
     {{"user_data:", 10}, {"user_data=", 10}, {"addr:", 16}, {": 0x", 16}}},
};

static void read_text_file(const char *path, const struct text_source *source, kernel_root_list *roots) {
    auto_fclose FILE *file = fopen(path, "re");
    auto_free char *line = nullptr;
    for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
        for (const struct field *field = source->fields; field->key; field++) {
            const char *match = strstr(line, field->key);
            uint64_t value = match ? strtoull(match + strlen(field->key), nullptr, field->base) : 0;
            if (value)
                array_push(roots, (struct kernel_root){source->root_name, value});
        }
    }
}

static void read_descriptors(pid_t tid, kernel_root_list *roots) {
    auto_free char *path = mem_printf("/proc/%d/fd", tid);
    auto_closedir DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        char link[32] = "";
        if (readlinkat(dirfd(directory), entry->d_name, link, sizeof(link) - 1) < 0)
            continue;
        for (size_t i = 0; i < COUNT_OF(descriptor_sources); i++) {
            if (strcmp(link, descriptor_sources[i].link) != 0)
                continue;
            auto_free char *info_path = mem_printf("/proc/%d/fdinfo/%s", tid, entry->d_name);
            read_text_file(info_path, &descriptor_sources[i], roots);
        }
    }
}

/* Reads only the events from head to tail: the others were consumed, and would hide leaks. */
static void read_aio_ring(pid_t tid, const struct mapping *mapping, kernel_root_list *roots) {
    struct {
        uint32_t id, capacity, head, tail, magic, compatible_features, incompatible_features, header_bytes;
    } ring;
    auto_free char *path = mem_printf("/proc/%d/mem", tid);
    auto_close int memory = open(path, O_RDONLY | O_CLOEXEC);
    if (memory < 0 || pread(memory, &ring, sizeof(ring), (off_t)mapping->start) != sizeof(ring) ||
        ring.capacity > (mapping->end - mapping->start) / sizeof(struct io_event) ||
        ring.tail >= ring.capacity)
        return;
    for (uint32_t index = ring.head % ring.capacity; index != ring.tail;
         index = (index + 1) % ring.capacity) {
        struct io_event event;
        if (pread(memory, &event, sizeof(event),
                  (off_t)(mapping->start + sizeof(ring) + index * sizeof(event))) != sizeof(event))
            return;
        array_push(roots, (struct kernel_root){"[AIO]", event.data});
        array_push(roots, (struct kernel_root){"[AIO]", event.obj});
    }
}

static void read_robust_lists(pid_t task, kernel_root_list *roots) {
    pid_list tids = {0};
    (void)process_list_threads(task, &tids);
    for (size_t i = 0; i < tids.count; i++) {
        uint64_t head = 0;
        size_t size;
        if (syscall(SYS_get_robust_list, tids.items[i], &head, &size) == 0 && head)
            array_push(roots, (struct kernel_root){"[robust list]", head});
    }
    free(tids.items);
}

void kernel_roots_read(const struct maps *maps, kernel_root_list *roots) {
    if (!maps->task)
        return;
    auto_free char *timers_path = mem_printf("/proc/%d/timers", maps->task);
    read_text_file(timers_path, &timer_source, roots);
    read_descriptors(maps->task, roots);
    read_robust_lists(maps->task, roots);
    for (size_t i = 0; i < maps->list.count; i++)
        if (text_starts_with(maps->list.items[i].path, "/[aio]"))
            read_aio_ring(maps->task, &maps->list.items[i], roots);
}
