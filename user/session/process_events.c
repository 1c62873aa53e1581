#include "session/process_events.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "session/admission.h"
#include "session/context_private.h"
#include "session/instrumentation.h"
#include "session/target_stats.h"

static void mark_untraced(struct target *target, const struct event_header *event) {
    if (!(event->flags & EVENT_HELD) && !target->untraced_since_ns)
        target->untraced_since_ns = event->time_ns;
}

/* Handles the status of an attachment change. Returns true if calls may have been missed until now. */
static bool handle_attachment_result(struct context *context, struct target *target, int status,
                                     const struct error *error, uint64_t since_ns, bool held) {
    if (status < 0 && status != -ESRCH)
        instrumentation_stop_heap(context, target, WARNING(WARNING_HEAP_NOT_TRACED, error->message));
    if (status <= 0 || held)
        return false;
    target->untraced_ns += clock_now_ns() - since_ns;
    return true;
}

static struct target *new_target(const struct context *context, const struct process_event *event) {
    struct target *target = target_new(event->header.pid, event->header.instance, event->opened, event->comm);
    const struct target *previous = idmap_get(&context->listed, event->previous);
    if (previous)
        target_inherit(target, previous, event->header.type == EVENT_FORK);
    mark_untraced(target, &event->header);
    return target;
}

static void add_target(struct context *context, struct target *target, bool heap) {
    targets_add(context, target, heap);
    if (!heap && !target->excluded && context_is_tracing(context, KIND_HEAP))
        instrumentation_stop_heap(context, target, WARNING(WARNING_PARENT_HEAP_NOT_TRACED, target->pid));
}

static void on_fork(struct context *context, const struct process_event *event) {
    const struct target *parent = idmap_get(&context->listed, event->previous);
    /* A vfork child is not tracked until it execs. From then on it needs a target, even if it has exited. */
    bool shares_address_space = !event->opened;
    /* The process table takes precedence: the parent's heap tracing may have stopped since the fork. */
    struct traced_entry traced = {
        .flags = (parent ? parent->heap : context_is_tracing(context, KIND_HEAP)) ? TRACE_HEAP : 0};
    if (event_source_read_process(context->source, event->header.pid, &traced) < 0 && shares_address_space)
        return;
    struct target *target = new_target(context, event);
    targets_attach(context, target, parent, traced.epoch);
    target->at_report.time_ns = target->at_tick.time_ns = target->at_tuning.time_ns = event->header.time_ns;
    add_target(context, target, traced.flags & TRACE_HEAP && !target->excluded);
}

static void on_exec(struct context *context, struct target *old, const struct process_event *event) {
    const struct session_targets *targets = &context->options->targets;
    struct target *target = new_target(context, event);
    target->attachment = take_ptr(old->attachment);
    target->at_report = old->at_report;
    target->at_tick = old->at_tick;
    target->at_tuning = old->at_tuning;
    target->over_budget_since_ns = old->over_budget_since_ns;
    target->has_untraced_children = old->has_untraced_children;
    bool held = event->header.flags & EVENT_HELD || (old->excluded && context->command);
    if (held)
        target->untraced_since_ns = 0;
    target->excluded = targets_is_excluded(context, target->comm);
    bool heap = !target->excluded && (old->excluded ? context_is_tracing(context, KIND_HEAP) : old->heap);
    if (target->excluded != old->excluded)
        event_source_change_flags(context->source, target->pid, UINT16_MAX & ~(unsigned)TRACE_FOLLOW,
                                  target->excluded ? 0 : targets_get_event_flags(context));
    context->is_incomplete |= old->instance && !old->excluded && !target_is_fully_traced(old);
    targets_mark_ended(context, old, event->header.time_ns);
    add_target(context, target, heap);
    if (targets->matches && !targets->follow && !targets->matches(targets->matcher, target->pid)) {
        targets_detach(context, target);
        return;
    }
    struct error error;
    int status = attachment_follow_exec(target->attachment, event->header.flags & EVENT_NEW_LEADER, &error);
    (void)handle_attachment_result(context, target, status, &error, event->header.time_ns, held);
    if (target->excluded)
        attachment_detach(target->attachment);
}

static void on_exit_event(struct context *context, struct target *target, const struct event_header *event) {
    bool listed = target->instance && !target->excluded;
    if (event->flags & EVENT_OOM_KILLED)
        target_set_warning(target, WARNING(WARNING_OOM_KILLED));
    targets_mark_ended(context, target, event->time_ns);
    context->target_ended |= listed;
    context->is_incomplete |= listed && !target_is_fully_traced(target);
}

void process_events_on_thread_exit(struct context *context, struct target *target, pid_t tid,
                                   uint64_t time_ns, bool held) {
    struct error error;
    int status = target->heap ? attachment_handle_thread_exit(target->attachment, tid, &error) : 0;
    if (!handle_attachment_result(context, target, status, &error, time_ns, held))
        return;

    target_set_warning(target, WARNING(WARNING_PROBES_INTERRUPTED, tid, ns_to_s(clock_now_ns() - time_ns)));
}

static void on_target_event(struct context *context, struct target *target,
                            const struct process_event *event) {
    const struct event_header *header = &event->header;
    const struct plan *plan;
    switch (header->type) {
    case EVENT_EXIT:
        on_exit_event(context, target, header);
        break;
    case EVENT_THREAD_EXIT:
        if (header->tid == target->pid && event->comm[0])
            memcpy(target->comm, event->comm, COMM_SIZE);
        if (!(header->flags & EVENT_GROUP_EXIT))
            process_events_on_thread_exit(context, target, header->tid, header->time_ns, false);
        break;
    case EVENT_BEFORE_EXEC:
        target->exec_thread = header->tid;
        break;
    case EVENT_EXEC_FAILED:
        if (target->execing && !target->exiting)
            target_set_scan_result(target, NAN, (struct warning){0});
        target->execing = false;
        break;
    case EVENT_UNTRACED_CHILD:
        target->has_untraced_children = true;
        break;
    case EVENT_ALLOCATE:
        if ((plan = plan_cache_peek(context->plans, event->module)))
            target_add_plan(target, plan);
        break;
    case EVENT_UNMAP:
        target_set_warning(target,
                           WARNING(event->recovered ? WARNING_UNMAPS_RECOVERED : WARNING_UNMAPS_LOST));
        break;
    case EVENT_CODE:
        mark_untraced(target, header);
        /* fall through */
    default:
        target->stale = true;
    }
}

static void handle_event(struct context *context, const struct process_event *event) {
    const struct event_header *header = &event->header;
    struct target *target = targets_find(context, header->pid);
    if (header->type == EVENT_CANDIDATE) {
        admission_add_if_matching(context, header->pid);
        /* The kernel's rename tracepoint fires just before the new name is stored. */
        if (!targets_find(context, header->pid))
            array_push(&context->candidates, header->pid);
    } else if (header->type != EVENT_FORK && header->type != EVENT_EXEC) {
        if (target && target->image == header->instance)
            on_target_event(context, target, event);
    } else if (event->opened && header->type == EVENT_EXEC && target) {
        on_exec(context, target, event);
    } else if (event->opened || (header->flags & EVENT_SHARES_ADDRESS_SPACE && header->type == EVENT_FORK &&
                                 !(target && target->image == header->instance))) {
        on_fork(context, event);
    }
    target = idmap_get(&context->listed, event->evicted);
    if (target && !target->attachment) {
        context->omitted_excluded += target->excluded;
        target_free(idmap_remove(&context->listed, event->evicted));
    }
}

void process_events_handle(struct context *context, process_event_list events) {
    for (size_t i = 0; i < events.count; i++)
        handle_event(context, &events.items[i]);
    for (size_t i = 0; i < events.count; i++) {
        const struct event_header *header = &events.items[i].header;
        struct target *target = targets_find(context, header->pid);
        struct process_status status;
        if (!target || !target->stale || target->excluded)
            continue;
        instrumentation_refresh(context, target);
        if (header->type == EVENT_FORK || header->type == EVENT_EXEC)
            (void)target_stats_read_identity(context, target, &status);
    }
    free(events.items);
}

static void synthesize_event(task_event_list *events, enum event_type type, pid_t pid, uint32_t image,
                             uint32_t previous, bool shares_address_space) {
    struct task_event event = {
        .header = {(uint16_t)type, shares_address_space ? EVENT_SHARES_ADDRESS_SPACE : 0, image, pid, pid,
                   clock_now_ns()},
        .previous = previous,
    };
    (void)process_read_thread_name(pid, pid, event.comm);
    array_push(events, event);
}

/* Reconstructs lost forks, execs and exits from the process table. Later duplicates are harmless. */
static void recover_lifecycle(struct context *context) {
    task_event_list events = {0};
    struct traced_entry current;
    const struct target *target;
    idmap_foreach (&context->running, target) {
        if (event_source_read_process(context->source, target->pid, &current) < 0)
            synthesize_event(&events, EVENT_EXIT, target->pid, target->image, 0, !target->instance);
        else if (current.instance != target->image)
            synthesize_event(&events, EVENT_EXEC, target->pid, current.instance, target->image,
                             !target->instance);
    }
    for (pid_t pid = 0; (pid = event_source_get_next_process(context->source, pid));)
        if (!targets_find(context, pid) && event_source_read_process(context->source, pid, &current) == 0)
            synthesize_event(&events, EVENT_FORK, pid, current.instance, 0, current.shares_address_space);
    collector_recover_lifecycle(context->collector, &events);
    free(events.items);
}

void process_events_run_deferred(struct context *context) {
    const struct session_targets *targets = &context->options->targets;
    uint64_t lost = event_source_get_losses(context->source).lifecycle +
                    event_source_count_skipped_lifecycle(context->source);
    bool has_new_losses = lost != context->recovered_lifecycle;
    struct target *target;
    if (has_new_losses) {
        context->recovered_lifecycle = lost;
        process_events_handle(context, collector_take_events(context->collector));
        recover_lifecycle(context);
        process_events_handle(context, collector_take_events(context->collector));
        /* A target may also have mapped an allocator, or lost the thread that its probes are bound to. */
        idmap_foreach (&context->running, target) {
            pid_t thread = attachment_find_ended_thread(target->attachment);
            if (thread)
                process_events_on_thread_exit(context, target, thread, clock_now_ns(), false);
            instrumentation_refresh(context, target);
        }
        if (targets->matches || targets->all)
            admission_add_all_matching(context);
    }
    for (size_t i = 0; i < context->candidates.count; i++)
        admission_add_if_matching(context, context->candidates.items[i]);
    context->candidates.count = 0;

    idmap_foreach (&context->running, target) {
        if (target->has_untraced_children || has_new_losses)
            attachment_restore_children(target->attachment);
        target->has_untraced_children = false;
    }
}
