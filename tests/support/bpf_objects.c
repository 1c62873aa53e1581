#include "support/bpf_objects.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <glob.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "support/environment.h"

void bpf_objects_list(pid_t pid, bpf_handles *handles) {
    static const struct {
        const char *key;
        int (*open)(__u32 id);
    } kinds[] = {{"\nprog_id:", bpf_prog_get_fd_by_id},
                 {"\nmap_id:", bpf_map_get_fd_by_id},
                 {"\nlink_id:", bpf_link_get_fd_by_id}};
    glob_t descriptors = {0};
    (void)glob(format_string("/proc/%d/fdinfo/*", pid), GLOB_NOSORT, nullptr, &descriptors);
    for (size_t i = 0; i < descriptors.gl_pathc; i++) {
        const char *info = read_file(descriptors.gl_pathv[i]);
        for (size_t k = 0; info && k < COUNT_OF(kinds); k++) {
            const char *line = strstr(info, kinds[k].key);
            if (line)
                array_push(handles,
                           (struct bpf_handle){kinds[k].open,
                                               (__u32)strtoul(line + strlen(kinds[k].key), nullptr, 10)});
        }
    }
    globfree(&descriptors);
}

static bool is_released(struct bpf_handle handle) {
    auto_close int fd = handle.open_by_id(handle.id);
    return fd == -ENOENT;
}

void bpf_objects_wait_for_release(bpf_handles *handles) {
    for (size_t i = 0; i < handles->count; i++)
        wait_until(is_released(handles->items[i]));
    free(handles->items);
}
