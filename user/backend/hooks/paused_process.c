#include "backend/hooks/paused_process.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

int paused_process_read(pid_t pid, const struct pause *pause, struct paused_process **process,
                        struct error *error) {
    scoped(paused_process_free) struct paused_process *created = mem_new(struct paused_process);
    *created = (struct paused_process){.pid = pid, .memory = -1};
    int result = maps_read(pid, &created->maps);
    if (result < 0)
        return error_set(error, result, "its mappings cannot be read: %s", strerror(-result));

    auto_free char *path = mem_printf("/proc/%d/mem", created->maps->task);
    created->memory = open(path, O_RDWR | O_CLOEXEC);
    if (created->memory < 0)
        return error_set(error, -errno, "%s cannot be opened: %s", path, strerror(errno));

    result = threads_read(pause, created->maps, created->memory, &created->threads);
    if (result == -ENOEXEC)
        return error_set(error, result, "it runs 32-bit code");
    if (result < 0)
        return error_set(error, result, "its threads cannot be read: %s", strerror(-result));

    result = installed_read(created->maps, &created->installed);
    if (result < 0)
        return error_set(error, result, "cannot read its existing inline hooks: %s", strerror(-result));
    *process = take_ptr(created);
    return 0;
}

void paused_process_free(struct paused_process *process) {
    if (!process)
        return;
    installed_clear(&process->installed);
    threads_clear(&process->threads);
    close_scoped(&process->memory);
    maps_free(process->maps);
    free(process);
}
