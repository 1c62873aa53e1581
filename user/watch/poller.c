#include "watch/poller.h"

#include <fcntl.h>
#include <string.h>

#include "arch/arch.h"
#include "base/hash.h"
#include "base/idmap.h"
#include "base/text.h"
#include "proc/cgroup.h"
#include "proc/pod.h"

/*
 * Hashes /proc/PID/statm, the cheapest file that reflects memory usage. Returns 0 if it is unreadable or all
 * zero, as after the main thread exits.
 */
static uint64_t hash_statm(pid_t pid) {
    char text[128];
    (void)snprintf(text, sizeof(text), "/proc/%d/statm", pid);
    auto_close int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof(text));
    return length > 0 && text[0] != '0' ? hash_bytes(text, (size_t)length, 0) : 0;
}

void poller_read(const pid_t *pids, size_t count, reading_list *readings) {
    auto_free struct reading *previous = readings->items;
    struct idmap by_pid = {0};
    for (size_t i = 0; i < readings->count; i++)
        idmap_put(&by_pid, (uint64_t)previous[i].identity.pid, &previous[i]);
    *readings = (reading_list){0};
    for (size_t i = 0; i < count; i++) {
        const struct reading *last = idmap_get(&by_pid, (uint64_t)pids[i]);
        uint64_t statm = hash_statm(pids[i]);
        struct process_status status;
        if (last && statm && last->statm == statm)
            array_push(readings, *last);
        else if (process_read_status(pids[i], &status) == 0 && !status.kernel_thread &&
                 !process_is_tracer(&status))
            array_push(readings, (struct reading){{pids[i], status.start_ticks},
                                                  status.anonymous_bytes,
                                                  status.shared_bytes,
                                                  hash_text(status.comm, 0),
                                                  statm,
                                                  status.parent});
    }
    idmap_clear(&by_pid);
}

struct machine_reading poller_read_machine(void) {
    struct machine_reading machine = {0};
    auto_fclose FILE *file = fopen("/proc/vmstat", "re");
    for (char line[128]; file && fgets(line, sizeof(line), file);) {
        if (text_starts_with(line, "nr_shmem "))
            machine.shared_bytes = strtoull(strchr(line, ' '), nullptr, 10) * get_page_bytes();
        else if (text_starts_with(line, "oom_kill "))
            machine.oom_kills = strtoull(strchr(line, ' '), nullptr, 10);
    }
    return machine;
}

uint64_t poller_get_workload(pid_t pid) {
    char name[COMM_SIZE];
    struct cgroup_identity cgroup;
    if (process_read_thread_name(pid, pid, name) < 0 || cgroup_identify(pid, &cgroup) < 0)
        return 0;
    /* Each restart of a pod's container has a new id, and a new cgroup below the pod's. */
    char *id = cgroup.container[0] && strstr(cgroup.path, POD_CGROUPS) ? strstr(cgroup.path, cgroup.container)
                                                                       : nullptr;
    if (id)
        *id = '\0';
    return hash_text(name, hash_text(cgroup.path, 0));
}
