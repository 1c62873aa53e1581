/*
 * Probes that hold a COMMAND's thread before an exec, under either back end. ptrace reports an exec only
 * after the old heap is gone. A probe that is missing leaves the image unscanned, which the report states.
 */
#include "backend/backend_private.h"

#include "backend/probes/copies.h"
#include "base/log.h"

static void link_file(struct attachment *attachment, const struct plan *plan, pid_t thread) {
    const struct link_scope scope = {.pid = attachment->scope.pid, .thread = thread};
    struct probe_set set;
    struct links *links = nullptr;
    struct error error;
    probe_set_build_exec(plan, &set);
    if (links_new(attachment->backend->programs, &set, scope, &links, &error) < 0)
        log_debug("%s", error.message);
    free(set.points.items);
    array_push(&attachment->exec_files, (struct file_links){plan, links});
    attachment->exec_thread = thread;
}

void attachment_hold_before_exec(struct attachment *attachment, const struct inspection *inspection) {
    for (size_t i = 0; i < inspection->allocators.count && !attachment->vfork_parent; i++) {
        const struct found_allocator *file = &inspection->allocators.items[i];
        if (!file->plan->exec_probes.count || file->moved)
            continue;
        copy_guard_add(programs_get_copy_guard(attachment->backend->programs), attachment->scope.pid, file);
        if (!file_links_find(&attachment->exec_files, file->plan))
            link_file(attachment, file->plan, inspection->task);
    }
}

void exec_probes_move(struct attachment *attachment, pid_t thread) {
    file_links_list old_files = attachment->exec_files;
    attachment->exec_files = (file_links_list){0};
    for (size_t i = 0; i < old_files.count; i++)
        link_file(attachment, old_files.items[i].plan, thread);
    file_links_close(&old_files, attachment->backend);
}

/* A multi link survives an exec by the main thread. A perf event may not. */
void exec_probes_follow_exec(struct attachment *attachment, bool new_leader) {
    const struct link_scope scope = {.pid = attachment->scope.pid, .thread = attachment->exec_thread};
    if (new_leader || links_should_use_perf(attachment->backend->programs, scope))
        file_links_close(&attachment->exec_files, attachment->backend);
}
