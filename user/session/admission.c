#include "session/admission.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "session/context_private.h"
#include "session/instrumentation.h"
#include "session/target_stats.h"
#include "session/unsampled.h"

static int register_target(struct context *context, const struct process_status *status,
                           struct target **result) {
    const struct session_targets *targets = &context->options->targets;
    pid_t pid = status->tgid;
    bool excluded = targets_is_excluded(context, status->comm);
    const struct traced_entry traced = {
        .instance = ++context->last_image | FIRST_ADMITTED_INSTANCE,
        .flags = (uint16_t)((excluded ? 0 : targets_get_event_flags(context)) |
                            (targets->follow || targets->all ? TRACE_FOLLOW : 0)),
        .sample_bytes = context->options->sample_bytes,
    };
    uint32_t instance;
    int code = collector_add_process(context->collector, pid, &traced, &instance);
    if (code < 0)
        return code;
    struct target *target = target_new(pid, traced.instance, instance, status->comm);
    targets_attach(context, target, nullptr, traced.epoch);
    target->excluded = excluded;
    targets_add(context, target, traced.flags & TRACE_HEAP);

    /* If the process exited before it was added to the process table, no exit event will arrive. */
    struct process_status current;
    if (process_read_status(pid, &current) < 0 || current.start_ticks != status->start_ticks) {
        targets_detach(context, target);
        return -ESRCH;
    }
    *result = target;
    return 0;
}

static int validate_explicit_target(const struct context *context, const struct inspection *inspection,
                                    struct error *error) {
    if (!context_is_tracing(context, KIND_HEAP) || context->options->faults_without_allocator ||
        targets_is_excluded(context, inspection->status.comm))
        return 0;
    /* Go's garbage-collected heap is traced through its mappings. */
    if (inspection->is_go && !inspection->allocators.count && context->options->patch == PATCH_AUTO &&
        context_is_tracing(context, KIND_MMAP))
        return 0;
    int status = inspection_check_allocator(inspection, error);
    return status < 0 ? status : backend_check_process(context->backend, inspection, error);
}

static int admit_process(struct context *context, pid_t pid, bool is_explicit, struct error *error) {
    struct inspection inspection;
    struct target *target = nullptr;
    int status = context_inspect_process(context, pid, &inspection, error);
    if (status == 0 && !is_explicit && process_is_tracer(&inspection.status))
        status = error_set(error, -EINVAL, "PID %d is an unfreed process", pid);
    if (status == 0 && inspection.status.stopped &&
        backend_finish_repair(context->modules, context->plans, inspection.status.tgid)) {
        log_info("resumed PID %d, which a killed tracer left stopped while it remapped its code", pid);
        inspection_clear(&inspection);
        status = context_inspect_process(context, pid, &inspection, error);
    }
    if (status == 0 && is_explicit)
        status = validate_explicit_target(context, &inspection, error);
    if (status == 0) {
        status = register_target(context, &inspection.status, &target);
        if (status < 0)
            error_format(error, "cannot trace PID %d: %s", pid,
                         status == -ESRCH ? "the process has exited" : strerror(-status));
    }
    inspection_clear(&inspection);
    if (!target)
        return status == -EEXIST ? 0 : status;

    target_stats_update(context, target);
    if (is_explicit && !context->options->faults_without_allocator)
        status = instrumentation_try_refresh(context, target, error);
    else
        instrumentation_refresh(context, target);
    if (status == 0)
        unsampled_read_baseline(context, target);
    return status;
}

int admission_add_pid(struct context *context, pid_t pid, struct error *error) {
    return admit_process(context, pid, true, error);
}

static bool is_target_descendant(const struct context *context, pid_t pid) {
    constexpr int MAX_ANCESTORS = 64;
    struct process_status status = {.parent = pid};
    for (int i = 0; i < MAX_ANCESTORS && process_read_status(status.parent, &status) == 0; i++)
        if (status.tgid == getpid() || targets_find(context, status.parent))
            return status.tgid != getpid();
    return false;
}

void admission_add_if_matching(struct context *context, pid_t pid) {
    const struct session_targets *targets = &context->options->targets;
    struct error error;
    if (context->stopping || targets_find(context, pid))
        return;
    bool selected = targets->all || (targets->matches && targets->matches(targets->matcher, pid)) ||
                    (targets->follow && is_target_descendant(context, pid));
    int status = selected ? admit_process(context, pid, false, &error) : 0;
    if (status == -ENOEXEC)
        log_warning("%s", error.message);
    else if (status < 0)
        log_debug("%s", error.message);
}

void admission_add_all_matching(struct context *context) {
    pid_list pids = {0};
    (void)process_list_all(&pids);
    for (size_t i = 0; i < pids.count; i++)
        admission_add_if_matching(context, pids.items[i]);
    free(pids.items);
}
