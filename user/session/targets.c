#include "session/targets.h"

#include "base/clock.h"
#include "heap/baseline.h"
#include "session/context_private.h"
#include "session/languages.h"

struct target *targets_find(const struct context *context, pid_t pid) {
    return idmap_get(&context->running, (uint64_t)pid);
}

void targets_attach(const struct context *context, struct target *target, const struct target *parent,
                    uint8_t epoch) {
    target->attachment =
        attachment_new(context->backend, &(struct attachment_options){
                                             .pid = target->pid,
                                             .vfork_parent = target->instance ? 0 : (parent ?: target)->pid,
                                             .epoch = epoch,
                                             .parent = parent && parent->heap ? parent->attachment : nullptr,
                                         });
}

void targets_add(struct context *context, struct target *target, bool heap) {
    struct target *previous = targets_find(context, target->pid);
    if (previous && previous->instance)
        collector_close_image(context->collector, previous->image);
    if (previous)
        targets_mark_ended(context, previous, clock_now_ns());
    idmap_put(&context->running, (uint64_t)target->pid, target);
    if (target->instance)
        idmap_put(&context->listed, target->instance, target);
    target->heap = heap;
    target->mode = context_is_tracing(context, KIND_FAULTS) ? MODE_FAULTS : MODE_EXACT;
    target_sync_backend(target);
}

void targets_mark_ended(struct context *context, struct target *target, uint64_t time_ns) {
    if (target->untraced_since_ns && time_ns > target->untraced_since_ns && target->heap &&
        !backend_is_system_wide(context->backend))
        target->untraced_ns += time_ns - target->untraced_since_ns;
    if (target->instance && !target->excluded) {
        context->late_target_count += target->untraced_ns != 0;
        context->longest_untraced_ns = MAX_OF(context->longest_untraced_ns, target->untraced_ns);
    }
    (void)idmap_remove(&context->running, (uint64_t)target->pid);
    attachment_free(take_ptr(target->attachment));
    baseline_free(take_ptr(target->baseline));
    module_unref(take_ptr(target->runtime.module));
    if (!target->instance)
        target_free(target);
}

void targets_detach(struct context *context, struct target *target) {
    struct traced_entry traced = {.instance = target->image};
    (void)event_source_read_process(context->source, target->pid, &traced);
    event_source_remove_process(context->source, target->pid);
    languages_detach(context, target);
    if (!traced.shares_address_space)
        collector_close_image(context->collector, traced.instance);
    targets_mark_ended(context, target, clock_now_ns());
}

void targets_clear(struct context *context) {
    struct target *target;
    backend_detach_all(context->backend);
    idmap_foreach (&context->running, target)
        languages_detach(context, target);
    idmap_foreach (&context->running, target)
        if (!target->instance)
            target_free(target);
    idmap_foreach (&context->listed, target)
        target_free(target);
    idmap_clear(&context->running);
    idmap_clear(&context->listed);
}

uint16_t targets_get_event_flags(const struct context *context) {
    return (uint16_t)((context_is_tracing(context, KIND_HEAP) ? TRACE_HEAP : 0) |
                      (context_is_tracing(context, KIND_MMAP) ? TRACE_MMAP : 0) |
                      (context_is_tracing(context, KIND_VM) ? TRACE_VM : 0) |
                      (context_is_tracing(context, KIND_FAULTS) ? TRACE_FAULTS : 0) |
                      (context->command ? TRACE_HOLD : 0));
}

bool targets_is_excluded(const struct context *context, const char *comm) {
    const struct session_targets *targets = &context->options->targets;
    return targets->is_selected && !targets->is_selected(targets->names, comm);
}

bool targets_read_current(const struct context *context, const struct target *target,
                          struct traced_entry *traced) {
    return event_source_read_process(context->source, target->pid, traced) == 0 &&
           traced->instance == target->image;
}
