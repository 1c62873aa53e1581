#include "session/instrumentation.h"

#include <errno.h>

#include "base/clock.h"
#include "base/log.h"
#include "session/context_private.h"
#include "session/languages.h"

constexpr uint64_t MIN_RETRY_DELAY_NS = 250 * NS_PER_MS;
constexpr uint64_t MAX_RETRY_DELAY_NS = 30 * NS_PER_S;

static int instrument_target(struct context *context, struct target *target,
                             const struct inspection *inspection, struct error *error) {
    for (size_t i = 0; i < inspection->allocators.count; i++)
        target_add_plan(target, inspection->allocators.items[i].plan);
    languages_attach(context, target, inspection);
    if (!target->heap)
        return 0;
    int allocator_status = inspection_check_allocator(inspection, error);
    target_clear_warning(target, warning_codes[WARNING_NO_ALLOCATOR]);
    target_add_warning(target, allocator_status == 0 ? inspection_get_gap(inspection)
                                                     : WARNING(WARNING_NO_ALLOCATOR, error->message));

    int status = backend_check_process(context->backend, inspection, error);
    if (status == 0 && context->options->faults_without_allocator)
        status = allocator_status;
    const struct attachment_observer observer = collector_get_observer(context->collector, target->image);
    if (status < 0)
        return status;
    bool has_gap;
    status = attachment_instrument(target->attachment, inspection, &observer, &has_gap, error);
    target_sync_backend(target);
    if (status >= 0 && context->command && context->options->scan)
        attachment_hold_before_exec(target->attachment, inspection);
    if (has_gap)
        target_set_warning(target, WARNING(WARNING_CODE_MOVED, target->pid));
    return status;
}

int instrumentation_try_refresh(struct context *context, struct target *target, struct error *error) {
    struct traced_entry traced;
    /* After an exit, the PID may have been reused. */
    if (context->stopping || target->excluded || !targets_read_current(context, target, &traced))
        return 0;
    struct inspection inspection;
    int status = context_inspect_process(context, target->pid, &inspection, error);
    if (status == 0)
        status = instrument_target(context, target, &inspection, error);
    inspection_clear(&inspection);
    /* The process may have called exec since the inspection. */
    if (status < 0 && !targets_read_current(context, target, &traced))
        status = -ESRCH;
    target->stale = status == -EINPROGRESS;
    if (target->stale)
        status = 0;

    bool missed = status > 0 || (status < 0 && !backend_is_system_wide(context->backend));
    if (target->untraced_since_ns && missed && target->heap)
        target->untraced_ns += clock_now_ns() - target->untraced_since_ns;
    target->untraced_since_ns = 0;
    return status == -ESRCH ? 0 : MIN_OF(status, 0);
}

void instrumentation_stop_heap(struct context *context, struct target *target, struct warning warning) {
    struct error error;
    if (event_source_enable_faults(context->source, &error) < 0)
        log_warning("%s", error.message);
    event_source_change_flags(context->source, target->pid, TRACE_HEAP, TRACE_FAULTS);
    attachment_detach(target->attachment);
    languages_detach(context, target);
    if (target->instance)
        collector_freeze_heap(context->collector, target->image);
    target->heap = false;
    target->mode = MODE_FAULTS;
    target_set_warning(target, warning);
}

static void fall_back_to_faults(struct context *context, struct target *target, int status,
                                const struct error *error) {
    if (status >= 0 || status == -ESRCH || !target->heap)
        return;
    instrumentation_stop_heap(
        context, target,
        WARNING(status == -ENOENT ? WARNING_NO_ALLOCATOR : WARNING_HEAP_NOT_TRACED, error->message));
    /* A thread that has just enabled a shadow stack is held only until this returns. */
    if (status == -EPERM)
        backend_wait_for_removal(context->backend);
}

void instrumentation_refresh(struct context *context, struct target *target) {
    struct error error;
    fall_back_to_faults(context, target, instrumentation_try_refresh(context, target, &error), &error);
}

static void schedule_retry(struct target *target) {
    target->retry_delay_ns =
        MIN_OF(MAX_OF(2 * target->retry_delay_ns, MIN_RETRY_DELAY_NS), MAX_RETRY_DELAY_NS);
    target->retry_ns = clock_now_ns() + target->retry_delay_ns;
}

void instrumentation_switch_backend(struct context *context, struct target *target) {
    instrumentation_isolate_all(context);
    if (!target->heap)
        return;
    struct inspection inspection;
    struct error error;
    const struct attachment_observer observer = collector_get_observer(context->collector, target->image);
    int status = context_inspect_process(context, target->pid, &inspection, &error);
    if (status == 0)
        status = attachment_switch_backend(target->attachment, &inspection, &observer, &error);
    inspection_clear(&inspection);
    struct traced_entry traced;
    if (status == -EINPROGRESS || (status < 0 && !targets_read_current(context, target, &traced)))
        return;
    enum backend_kind old_backend = target->backend;
    target_sync_backend(target);
    free(take_ptr(target->switch_error));
    if (status < 0 && target->backend != old_backend) {
        fall_back_to_faults(context, target, status, &error);
    } else if (status < 0) {
        target->switch_error = mem_strdup(error.message);
        schedule_retry(target);
    }
}

void instrumentation_retry_deferred(struct context *context, uint64_t now_ns) {
    struct target *target;
    idmap_foreach (&context->running, target) {
        if (!target->heap || now_ns < target->retry_ns || !attachment_is_instrumented(target->attachment))
            continue;
        if (attachment_should_retry_switch(target->attachment)) {
            instrumentation_switch_backend(context, target);
        } else if (target->stale) {
            instrumentation_refresh(context, target);
            schedule_retry(target);
        }
    }
}

void instrumentation_isolate_all(struct context *context) {
    if (!backend_is_system_wide(context->backend))
        return;
    struct target *target;
    struct error error;
    idmap_foreach (&context->running, target)
        if (target->heap)
            fall_back_to_faults(context, target, attachment_isolate(target->attachment, &error), &error);
    backend_end_system_wide(context->backend);
}
