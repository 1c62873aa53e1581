#include "proc/task_iterator.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <string.h>

#include "base/cleanup.h"

DEFINE_SCOPED(struct bpf_link *, bpf_link__destroy)

static int run_filtered(const struct bpf_program *program, pid_t pid, pid_t tid) {
    union bpf_iter_link_info filter;
    memset(&filter, 0, sizeof(filter));
    filter.task.pid = (uint32_t)pid;
    filter.task.tid = (uint32_t)tid;
    struct bpf_iter_attach_opts options;
    memset(&options, 0, sizeof(options)); /* libbpf checks the padding too */
    options.sz = sizeof(options);
    options.link_info = &filter;
    options.link_info_len = sizeof(filter);
    scoped(bpf_link__destroy) struct bpf_link *link = bpf_program__attach_iter(program, &options);
    if (!link)
        return -errno;
    auto_close int iterator_fd = bpf_iter_create(bpf_link__fd(link));
    return iterator_fd < 0 || read(iterator_fd, &(char){0}, 1) < 0 ? -errno : 0;
}

int task_iterator_run(const struct bpf_program *program, pid_t tid) {
    return run_filtered(program, 0, tid);
}

int task_iterator_run_process(const struct bpf_program *program, pid_t pid) {
    return run_filtered(program, pid, 0);
}
