#include "backend/root_reader.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "proc/task_iterator.h"
#include "root_sources.h"
#include "roots.skel.h"

static const char *const source_names[ROOT_SOURCE_COUNT] = {
    [ROOT_SIGNAL_STACK] = "[signal stack]",
    [ROOT_TID_ADDRESS] = "[TID address]",
    [ROOT_PENDING_SIGNAL] = "[pending signal]",
    [ROOT_MESSAGE_QUEUE] = "[mq_notify]",
    [ROOT_AIO] = "[AIO]",
    [ROOT_IO_URING] = "[io_uring]",
};

struct root_reader {
    struct roots_bpf *bpf;
};

static void log_failure(const char *cause) {
    log_warning("cannot read all kernel-held pointers: %s; a block that only the kernel references may be "
                "reported as a leak",
                cause);
}

struct root_reader *root_reader_new(void) {
    struct roots_bpf *bpf = roots_bpf__open_and_load();
    if (!bpf) {
        log_failure(strerror(errno));
        return nullptr;
    }
    struct root_reader *reader = mem_new(struct root_reader);
    reader->bpf = bpf;
    return reader;
}

void root_reader_free(struct root_reader *reader) {
    if (reader)
        roots_bpf__destroy(reader->bpf);
    free(reader);
}

void root_reader_read(struct root_reader *reader, pid_t pid, kernel_root_list *roots) {
    if (!reader)
        return;
    memset(reader->bpf->bss, 0, sizeof(*reader->bpf->bss));
    int status = task_iterator_run_process(reader->bpf->progs.find_roots, pid);
    if (status < 0 || reader->bpf->bss->dropped_count)
        log_failure(status < 0 ? strerror(-status) : "their table is full");

    int map = bpf_map__fd(reader->bpf->maps.roots);
    size_t first = roots->count;
    uint64_t value;
    uint32_t source;
    for (const uint64_t *previous = nullptr; bpf_map_get_next_key(map, previous, &value) == 0;
         previous = &value)
        if (bpf_map_lookup_elem(map, &value, &source) == 0 && source < ROOT_SOURCE_COUNT)
            array_push(roots, (struct kernel_root){source_names[source], value});
    for (size_t i = first; i < roots->count; i++)
        (void)bpf_map_delete_elem(map, &roots->items[i].value);
}
