/* The back end that attaches uprobes to the allocator's functions. */
#include "backend/backend_private.h"

#include <errno.h>

#include "backend/hooks/backend.h"
#include "backend/kernel_bugs.h"
#include "backend/probes/copies.h"

static bool is_writable(pid_t pid, uint64_t address) {
    scoped(maps_free) struct maps *maps = nullptr;
    const struct mapping *mapping = maps_read(pid, &maps) == 0 ? maps_find(maps, address) : nullptr;
    return mapping && mapping->writable;
}

/* Waits until the copy is repaired and complete, since it may be hooked next. A COMMAND stays stopped. */
static int reject_moved_code(const struct attachment *attachment, const struct inspection *inspection,
                             const struct found_allocator *allocator, struct error *error) {
    constexpr int STEP_US = 1000;
    constexpr int STEPS = 500;

    copy_guard_wait(programs_get_copy_guard(attachment->backend->programs));
    for (int i = 0;
         i < STEPS && !*attachment->backend->options.command &&
         is_writable(attachment->scope.pid, allocator->bias + allocator->plan->functions.items[0].entry);
         i++)
        (void)usleep(STEP_US);
    return error_set(error, -EXDEV,
                     "PID %d (%s) has remapped the code of %s (for example, onto huge pages), where uprobes "
                     "cannot attach; "
                     "use --patch always",
                     attachment->scope.pid, inspection->status.comm, allocator->plan->allocators.items[0]);
}

static int check_process(const struct attachment *attachment, const struct inspection *inspection,
                         struct error *error) {
    for (size_t i = 0; i < inspection->allocators.count; i++)
        if (inspection->allocators.items[i].moved)
            return reject_moved_code(attachment, inspection, &inspection->allocators.items[i], error);
    return kernel_check_shadow_stack(inspection, error);
}

static bool is_using_perf(const struct attachment *attachment) {
    return links_should_use_perf(attachment->backend->programs, attachment->scope);
}

static int add_rare_functions(struct attachment *attachment, struct error *error) {
    attachment->probes_rare = true;
    bool needs_relink =
        attachment->files.count && is_using_perf(attachment) && !attachment->backend->is_system_wide;
    return needs_relink ? file_links_move(attachment, attachment->scope.thread, error) : 0;
}

/* A file is probed after those that it may tail-call, or the exits of its calls would be missed meanwhile. */
enum link_order {
    LINK_DEDICATED,
    LINK_C_LIBRARY,
    LINK_OTHER,
    LINK_ORDER_COUNT
};

static enum link_order get_link_order(const struct plan *plan) {
    return plan->dedicated ? LINK_DEDICATED : plan->c_library ? LINK_C_LIBRARY : LINK_OTHER;
}

/* Returns 1, or 0 if the file already has links. */
static int link_file(struct attachment *attachment, const struct found_allocator *allocator,
                     struct error *error) {
    struct backend *backend = attachment->backend;
    const struct plan *plan = allocator->plan;
    copy_guard_add(programs_get_copy_guard(backend->programs), attachment->scope.pid, allocator);
    int status = backend->is_system_wide
                     ? file_links_add(&backend->system_links, attachment, plan, (struct link_scope){0}, error)
                     : file_links_add(&attachment->files, attachment, plan, attachment->scope, error);
    if (status >= 0 && !file_links_find(&attachment->files, plan))
        array_push(&attachment->files, (struct file_links){plan, nullptr});
    return status;
}

static int instrument_allocators(struct attachment *attachment, const struct inspection *inspection,
                                 const struct attachment_observer *observer, struct error *error) {
    (void)observer;
    struct backend *backend = attachment->backend;
    int added = check_process(attachment, inspection, error);
    if (added == 0 && inspection->has_hook)
        added = hooks_evict(*backend->options.command, attachment->scope.pid, error);
    if (added >= 0 && inspection->imports_rare && !attachment->probes_rare)
        added = add_rare_functions(attachment, error);
    for (enum link_order order = 0; order < LINK_ORDER_COUNT; order++) {
        for (size_t i = 0; added >= 0 && i < inspection->allocators.count; i++) {
            const struct found_allocator *allocator = &inspection->allocators.items[i];
            int status =
                get_link_order(allocator->plan) == order ? link_file(attachment, allocator, error) : 0;
            added = status < 0 ? status : added + status;
        }
    }
    return added;
}

static void build_probe_set(const struct attachment *attachment, const struct plan *plan,
                            struct probe_set *set) {
    const struct backend *backend = attachment->backend;
    bool has_multi_links = programs_get_features(backend->programs)->multi_links;
    probe_set_build(plan, has_multi_links || backend->is_system_wide || attachment->probes_rare, set);
}

/*
 * A multi link survives exec and covers the new image from its first call, unless its thread has exited. A
 * perf event may not survive (a set-user-ID program loses it). If it did, it has reported allocations, so it
 * stays until new events can report the frees.
 */
static int follow_exec(struct attachment *attachment, bool new_leader, struct error *error) {
    if (attachment->backend->is_system_wide) {
        file_links_close(&attachment->files, attachment->backend);
    } else if (attachment->scope.thread && new_leader) {
        file_links_reset(attachment);
    } else if (attachment->files.count && is_using_perf(attachment)) {
        int status = file_links_move(attachment, attachment->scope.pid, error);
        return status < 0 ? status : 1;
    }
    return 0;
}

/*
 * A child inherits breakpoints with its memory, and keeps trapping under a multi link. Closing a link makes
 * the kernel remove its probes from every process that no other link covers, so create a link and close it.
 */
static void unprobe_children(struct attachment *attachment) {
    if (attachment->backend->is_system_wide || is_using_perf(attachment))
        return;
    struct link_scope scope = attachment->scope;
    scope.epoch = IDLE_EPOCH;
    file_links_list idle = {0};
    for (size_t i = 0; i < attachment->files.count; i++)
        (void)file_links_add(&idle, attachment, attachment->files.items[i].plan, scope, nullptr);
    file_links_close(&idle, attachment->backend);
}

const struct backend_ops probes_ops = {
    .kind = BACKEND_PROBES,
    .sampled_mode = MODE_SAMPLED,
    .instrument = instrument_allocators,
    .build_probe_set = build_probe_set,
    .follow_exec = follow_exec,
    .unprobe_children = unprobe_children,
};
