#include "backend/backend_private.h"

#include <errno.h>
#include <linux/capability.h>

#include "backend/event_source_private.h"
#include "backend/hooks/backend.h"
#include "backend/probes/calibrate.h"
#include "backend/probes/copies.h"
#include "base/log.h"

/* Each process's probes on a file slow down every other probed process, and lengthen removal. */
constexpr int MAX_PROBED_PROCESSES = 16;
constexpr int MAX_PATCH_NOTICES = 4;

int backend_new(const struct backend_options *options, struct backend **result, struct error *error) {
    struct backend *backend = mem_new(struct backend);
    *backend = (struct backend){.options = *options,
                                .programs = options->source->programs,
                                .closer = closer_new(),
                                .hooks = hooks_new()};
    int status = calibrate_probes(options->source, backend->closer, &backend->calibration, error);
    if (status < 0) {
        backend_free(backend);
        return status;
    }
    /* System-wide links cannot exclude a process that has a hook, or that we cannot continue. */
    backend->is_system_wide = options->all_processes && options->patch != PATCH_ALWAYS &&

                              process_has_capability(gettid(), CAP_KILL) && !hooks_exist_on_host();
    /* Calibration can fill a small ring buffer. Its process has exited, so no further loss is counted. */
    programs_reset_losses(backend->programs);
    *result = backend;
    return 0;
}

void backend_free(struct backend *backend) {
    if (!backend)
        return;
    hooks_free(backend->hooks);
    closer_free(backend->closer);
    idmap_clear(&backend->attachments);
    free(backend);
}

const struct calibration *backend_get_calibration(const struct backend *backend) {
    return &backend->calibration;
}

const struct features *backend_get_features(const struct backend *backend) {
    return programs_get_features(backend->programs);
}

int backend_check_process(const struct backend *backend, const struct inspection *inspection,
                          struct error *error) {
    return backend->options.patch == PATCH_NEVER ? copy_guard_check_process(&inspection->status, error) : 0;
}

bool backend_is_system_wide(const struct backend *backend) {
    return backend->is_system_wide;
}

void backend_end_system_wide(struct backend *backend) {
    backend->is_system_wide = false;
    file_links_close(&backend->system_links, backend);
}

static bool is_in_use(void *context, const struct plan *plan) {
    struct backend *backend = context;
    const struct attachment *attachment;
    idmap_foreach (&backend->attachments, attachment)
        if (file_links_find(&attachment->files, plan) || file_links_find(&attachment->exec_files, plan))
            return true;
    struct file_links *unused = file_links_find(&backend->system_links, plan);
    if (unused) {
        closer_enqueue(backend->closer, unused->links);
        *unused = backend->system_links.items[--backend->system_links.count];
    }
    return false;
}

void backend_retire_files(struct backend *backend) {
    plan_cache_retire(backend->options.plans, is_in_use, backend);
}

void backend_wait_for_removal(struct backend *backend) {
    closer_wait(backend->closer);
}

void backend_detach_all(struct backend *backend) {
    hooks_remove_all(backend->hooks, *backend->options.command);
    struct attachment *attachment;
    idmap_foreach (&backend->attachments, attachment) {
        file_links_close(&attachment->files, backend);
        file_links_close(&attachment->exec_files, backend);
    }
    backend_end_system_wide(backend);
}

struct attachment *attachment_new(struct backend *backend, const struct attachment_options *options) {
    enum patch_policy patch = backend->options.patch;
    /* A child that inherits inline hooks is likely to be as busy as its parent. */
    bool inherits_hook = options->parent && options->parent->ops == &hook_ops;
    bool follows_parent = options->vfork_parent && options->vfork_parent != options->pid;
    bool prefers_hook =
        inherits_hook || (!follows_parent &&
                          (*backend->options.command || backend->attachments.count >= MAX_PROBED_PROCESSES));
    bool uses_hook =
        patch == PATCH_ALWAYS || (patch == PATCH_AUTO && prefers_hook && !backend->is_system_wide);
    uint64_t sample_bytes = inherits_hook ? options->parent->sample_bytes : backend->options.sample_bytes;
    struct attachment *attachment = mem_new(struct attachment);
    *attachment = (struct attachment){.backend = backend,
                                      .ops = uses_hook ? &hook_ops : &probes_ops,
                                      .vfork_parent = options->vfork_parent,
                                      .scope = {.pid = options->pid, .epoch = options->epoch},
                                      .last_epoch = options->epoch,
                                      .sample_bytes = sample_bytes > 1 ? sample_bytes : 0};
    idmap_put(&backend->attachments, (uintptr_t)attachment, attachment);
    return attachment;
}

void attachment_free(struct attachment *attachment) {
    if (!attachment)
        return;
    if (attachment->ops->release_state)
        attachment->ops->release_state(attachment);
    file_links_close(&attachment->files, attachment->backend);
    file_links_close(&attachment->exec_files, attachment->backend);
    free(idmap_remove(&attachment->backend->attachments, (uintptr_t)attachment));
}

static int choose_and_instrument(struct attachment *attachment, const struct inspection *inspection,
                                 const struct attachment_observer *observer, struct error *error) {
    if (!attachment->scope.thread)
        attachment->scope.thread = inspection->task;
    /* Perf-event probes apply per address space, so the vfork parent's also cover the child. */
    if (attachment->vfork_parent && links_should_use_perf(attachment->backend->programs, attachment->scope))
        return 0;
    bool may_choose =
        attachment->backend->options.patch == PATCH_AUTO && !attachment_is_instrumented(attachment);
    if (may_choose && copy_guard_check_process(&inspection->status, nullptr) < 0)
        attachment->ops = &hook_ops;
    if (attachment->ops == &hook_ops) {
        int status = hook_ops.instrument(attachment, inspection, observer, error);
        if (status == -EAGAIN && attachment_is_instrumented(attachment))
            return -EINPROGRESS;
        attachment->is_switch_deferred = status == -EAGAIN && !may_choose;
        may_choose |= attachment->is_switch_deferred;
        if (!may_choose || attachment_is_instrumented(attachment) || inspection->allocators.count == 0 ||
            status == -ESRCH || status == -EINPROGRESS)
            return status;
        if (status < 0)
            log_debug("%s", error->message);
        attachment->ops = &probes_ops;
    }
    int status = copy_guard_check_process(&inspection->status, error);
    return status < 0 ? status : probes_ops.instrument(attachment, inspection, observer, error);
}

static void set_sample_interval(struct attachment *attachment, uint64_t sample_bytes) {
    attachment->sample_bytes = sample_bytes > 1 ? sample_bytes : 0;
    if (attachment->ops->set_sample_interval)
        attachment->ops->set_sample_interval(attachment);
}

static int switch_to_hook(struct attachment *attachment, const struct inspection *inspection,
                          const struct attachment_observer *observer, uint64_t sample_bytes,
                          struct error *error) {
    if (attachment->vfork_parent || attachment->backend->is_system_wide || inspection->allocators.count == 0)
        return error_set(error, -ENOTSUP,
                         "cannot switch PID %d to inline hooks: no per-process probes to replace",
                         attachment->scope.pid);
    uint64_t before = attachment->sample_bytes;
    double calls = attachment_get_cost(attachment).calls;
    set_sample_interval(attachment, sample_bytes);
    int status = hook_ops.instrument(attachment, inspection, observer, error);
    if (attachment->ops == &hook_ops)
        attachment->past_cost.calls = calls;
    else
        attachment->sample_bytes = before;
    attachment->calls_at_switch = calls;
    return MIN_OF(status, 0);
}

static bool is_patched(const struct attachment *attachment) {
    return attachment->ops == &hook_ops && attachment_is_instrumented(attachment);
}

/* Logs that the process now has inline hooks, unless the user requested them or runs a COMMAND. */
static void log_patch(const struct attachment *attachment, const struct inspection *inspection,
                      const char *reason) {
    struct backend *backend = attachment->backend;
    if (!is_patched(attachment) || attachment->vfork_parent || backend->options.patch != PATCH_AUTO ||
        *backend->options.command || backend->options.quiet ||
        backend->patch_notice_count++ >= MAX_PATCH_NOTICES)
        return;
    log_info("%s, so the allocator's code in %s (PID %d) is patched until the trace ends%s; --patch never "
             "disables patching",
             reason, inspection->status.comm, attachment->scope.pid,
             backend->patch_notice_count == MAX_PATCH_NOTICES ? " (further notices are suppressed)" : "");
}

int attachment_instrument(struct attachment *attachment, const struct inspection *inspection,
                          const struct attachment_observer *observer, bool *has_gap, struct error *error) {
    const struct backend_options *options = &attachment->backend->options;
    bool was_instrumented = attachment_is_instrumented(attachment), was_patched = is_patched(attachment);
    int status = choose_and_instrument(attachment, inspection, observer, error);
    bool has_moved = status == -EXDEV && options->patch == PATCH_AUTO;
    if (has_moved)
        status = switch_to_hook(attachment, inspection, observer, attachment->sample_bytes, error);
    if (!was_patched)
        log_patch(attachment, inspection,
                  has_moved ? "probes cannot attach to remapped code" : "probes are unsafe or too expensive");
    *has_gap = has_moved && status == 0 && was_instrumented && !*options->command;
    return status;
}

int attachment_switch_backend(struct attachment *attachment, const struct inspection *inspection,
                              const struct attachment_observer *observer, struct error *error) {
    const struct backend_options *options = &attachment->backend->options;
    uint64_t initial_bytes = attachment->is_switch_deferred
                                 ? attachment->sample_bytes
                                 : tuning_choose_initial_bytes(&attachment->tuning, options->target_overhead);
    int status = switch_to_hook(attachment, inspection, observer,
                                options->fixed_sample ? options->sample_bytes : initial_bytes, error);
    auto_free char *reason = mem_printf("probe overhead exceeds %g%%", options->target_overhead);
    log_patch(attachment, inspection, reason);
    return status;
}

bool attachment_is_instrumented(const struct attachment *attachment) {
    return attachment->files.count > 0;
}

void attachment_detach(struct attachment *attachment) {
    if (attachment->ops->detach)
        attachment->ops->detach(attachment);
    file_links_close(&attachment->files, attachment->backend);
    file_links_close(&attachment->exec_files, attachment->backend);
}

int attachment_follow_exec(struct attachment *attachment, bool new_leader, struct error *error) {
    attachment->vfork_parent = 0;
    attachment->tuning = (struct tuning){0};
    exec_probes_follow_exec(attachment, new_leader);
    return attachment->ops->follow_exec(attachment, new_leader, error);
}

/* Perf events stop when the thread exits; a multi link, when any link on the same function closes. */
int attachment_handle_thread_exit(struct attachment *attachment, pid_t tid, struct error *error) {
    if (tid != attachment->scope.thread || attachment->backend->is_system_wide)
        return 0;
    pid_list tids = {0};
    (void)process_list_threads(attachment->scope.pid, &tids);
    int status = -ESRCH;
    for (size_t i = 0; i < tids.count && status == -ESRCH; i++)
        if (tids.items[i] != tid && tids.items[i] != attachment->scope.pid)
            status = file_links_move(attachment, tids.items[i], error);
    free(tids.items);
    if (status == 0)
        exec_probes_move(attachment, attachment->scope.thread);
    return status < 0 ? status : 1;
}

int attachment_isolate(struct attachment *attachment, struct error *error) {
    pid_t thread;
    int status = process_find_live_thread(attachment->scope.pid, &thread);
    return status < 0 ? -ESRCH : file_links_move(attachment, thread, error);
}

pid_t attachment_find_ended_thread(const struct attachment *attachment) {
    pid_t thread = attachment->scope.thread;
    pid_t live_tid = thread;
    struct process_status status;
    if (thread == attachment->scope.pid)
        (void)process_find_live_thread(attachment->scope.pid, &live_tid);
    return thread && (live_tid != thread || process_read_status(live_tid, &status) < 0) ? thread : 0;
}

void attachment_restore_children(struct attachment *attachment) {
    if (attachment->ops->unprobe_children)
        attachment->ops->unprobe_children(attachment);
}

struct cost attachment_get_cost(const struct attachment *attachment) {
    struct traced_entry traced = {0};
    (void)event_source_read_process(attachment->backend->options.source, attachment->scope.pid, &traced);
    const struct probe_usage *usage = &traced.usage;
    /* About half of the breakpoint hits in an allocator are frees. */
    struct cost cost = attachment->ops->get_cost ? attachment->ops->get_cost(attachment)
                                                 : (struct cost){.calls = (double)usage->hits / 2};
    cost.sampled_ns += calibration_estimate_probe_ns(&attachment->backend->calibration, usage);
    cost.fixed_ns += calibration_estimate_mapping_ns(&attachment->backend->calibration, usage);
    cost.samples += usage->stacks;
    /* Stacks and mappings count only sent events. */
    cost.probes = MAX_OF(usage->hits + usage->returns, usage->stacks + usage->mappings);
    cost.unmatched_frees += usage->unmatched_frees;
    return cost;
}

/* Estimates from recent samples what one recorded allocation and its free add to sampled_ns. */
static double estimate_sample_ns(struct attachment *attachment) {
    constexpr int MIN_SAMPLES = 64;
    const struct calibration *probe = &attachment->backend->calibration;
    struct cost now = attachment_get_cost(attachment);
    if (now.samples >= attachment->last_cost.samples + MIN_SAMPLES) {
        attachment->ns_per_sample = (now.sampled_ns - attachment->last_cost.sampled_ns) /
                                    (double)(now.samples - attachment->last_cost.samples);
        attachment->last_cost = now;
    }
    return attachment->ns_per_sample > 0 ? attachment->ns_per_sample : probe->hit_ns + probe->stack_ns;
}

bool attachment_should_retry_switch(const struct attachment *attachment) {
    return attachment->is_switch_deferred && attachment->ops != &hook_ops &&
           attachment_get_cost(attachment).calls > attachment->calls_at_switch;
}

bool attachment_is_tunable(const struct attachment *attachment) {
    const struct backend_options *options = &attachment->backend->options;
    return attachment->ops == &hook_ops && options->target_overhead > 0 && !options->fixed_sample;
}

enum tuning_result attachment_tune(struct attachment *attachment, const struct load *load) {
    double target_overhead = attachment->backend->options.target_overhead;
    if (attachment->ops == &probes_ops && tuning_should_use_hooks(&attachment->tuning, load, target_overhead))
        return TUNING_NEEDS_SWITCH;
    if (!attachment_is_tunable(attachment))
        return TUNING_STEADY;
    uint64_t old_bytes = attachment->sample_bytes;
    uint64_t new_bytes = tuning_choose_sample_bytes(&attachment->tuning, load, estimate_sample_ns(attachment),
                                                    old_bytes, target_overhead);
    if (new_bytes != old_bytes)
        set_sample_interval(attachment, new_bytes);
    return new_bytes > old_bytes ? TUNING_COST_REDUCED : TUNING_STEADY;
}

struct page_counts attachment_count_pages(const struct attachment *attachment) {
    return attachment->ops->count_pages ? attachment->ops->count_pages(attachment) : (struct page_counts){0};
}

enum backend_kind attachment_get_kind(const struct attachment *attachment) {
    return attachment->ops->kind;
}

uint64_t attachment_get_sample_bytes(const struct attachment *attachment) {
    return attachment->sample_bytes;
}

enum trace_mode attachment_get_mode(const struct attachment *attachment) {
    return attachment->sample_bytes ? attachment->ops->sampled_mode : MODE_EXACT;
}

enum remedy_id attachment_get_overhead_hint(const struct attachment *attachment) {
    return attachment->ops == &hook_ops && attachment->sample_bytes ? REMEDY_LARGER_SAMPLE : REMEDY_FAST;
}
