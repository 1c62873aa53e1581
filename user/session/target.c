#include "session/target.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "heap/baseline.h"
#include "proc/pod.h"

struct target *target_new(pid_t pid, uint32_t image, uint32_t instance, const char *comm) {
    struct target *target = mem_new(struct target);
    *target = (struct target){
        .pid = pid,
        .image = image,
        .instance = instance,
        .stale = true,
        .contention.share = 1,
        .available_memory_bytes = UINT64_MAX,
        .probes_per_s = NAN,
        .overhead_percent = NAN,
        .scan_pause_s = NAN,
    };
    memcpy(target->comm, comm, COMM_SIZE);
    return target;
}

void target_free(struct target *target) {
    if (!target)
        return;
    attachment_free(target->attachment);
    for (size_t i = 0; i < target->warnings.count; i++)
        free(target->warnings.items[i]);
    free(target->warnings.items);
    for (size_t i = 0; i < target->allocators.count; i++)
        free(target->allocators.items[i].name);
    free(target->allocators.items);
    baseline_free(target->baseline);
    free(target->switch_error);
    free(target->title);
    module_unref(target->runtime.module);
    free(target->runtime_name);
    free(target->cgroup);
    free(target->unit);
    free(target->container);
    free(target->pod);
    free(target);
}

static void add_allocator(struct target *target, const char *name, bool c_library) {
    for (size_t i = 0; i < target->allocators.count; i++)
        if (strcmp(target->allocators.items[i].name, name) == 0)
            return;
    array_push(&target->allocators, (struct target_allocator){mem_strdup(name), c_library});
}

static char *copy_or_null(const char *text) {
    return text ? mem_strdup(text) : nullptr;
}

void target_inherit(struct target *target, const struct target *from, bool forked) {
    target->cgroup = copy_or_null(from->cgroup);
    target->unit = copy_or_null(from->unit);
    target->container = copy_or_null(from->container);
    target->pod = from->pod ? memcpy(mem_new(struct pod), from->pod, sizeof(struct pod)) : nullptr;
    target->inner_pid = target->pid == from->pid ? from->inner_pid : 0;
    if (!forked)
        return;
    target->title = copy_or_null(from->title);
    target->excluded = from->excluded;
    for (size_t i = 0; i < from->allocators.count; i++)
        add_allocator(target, from->allocators.items[i].name, from->allocators.items[i].c_library);
    for (size_t i = 0; i < from->warnings.count; i++)
        if (strcmp(from->warnings.items[i]->code, warning_codes[WARNING_PARTIAL_COVERAGE]) == 0)
            target_add_warning(target, *from->warnings.items[i]);
}

void target_clear_warning(struct target *target, const char *code) {
    size_t kept = 0;
    for (size_t i = 0; i < target->warnings.count; i++) {
        if (code && strcmp(target->warnings.items[i]->code, code) == 0)
            free(target->warnings.items[i]);
        else
            target->warnings.items[kept++] = target->warnings.items[i];
    }
    target->warnings.count = kept;
}

void target_add_warning(struct target *target, struct warning warning) {
    for (size_t i = 0; i < target->warnings.count; i++)
        if (warning_equals(target->warnings.items[i], &warning))
            return;
    if (warning.code)
        array_push(&target->warnings, warning_duplicate(warning));
}

void target_set_warning(struct target *target, struct warning warning) {
    target_clear_warning(target, warning.code);
    target_add_warning(target, warning);
}

struct remedy target_get_overhead_remedy(const struct target *target) {
    if (!target->heap)
        return REMEDY(REMEDY_TRACE_VM);
    return target->switch_error ? REMEDY(REMEDY_TEXT, target->switch_error)
                                : REMEDY(attachment_get_overhead_hint(target->attachment));
}

void target_add_plan(struct target *target, const struct plan *plan) {
    for (size_t i = 0; i < plan->allocators.count; i++)
        add_allocator(target, plan->allocators.items[i], plan->c_library);
    if (plan->gap)
        target_add_warning(target, *plan->gap);
}

void target_sync_backend(struct target *target) {
    if (!target->heap)
        return;
    target->mode = attachment_get_mode(target->attachment);
    target->backend = attachment_get_kind(target->attachment);
    target->sample_bytes = attachment_get_sample_bytes(target->attachment);
    target->max_sample_bytes = MAX_OF(target->max_sample_bytes, target->sample_bytes);
}

void target_set_scan_result(struct target *target, double pause_s, struct warning warning) {
    target_clear_warning(target, target->scan_warning);
    target_set_warning(target, warning);
    target->scan_warning = warning.code;
    target->scan_pause_s = pause_s;
}

/* A thread paused inside the allocator can make the heap look corrupt; traced blocks are still classified. */
bool target_is_fully_traced(const struct target *target) {
    for (size_t i = 0; i < target->warnings.count; i++)
        if (strcmp(target->warnings.items[i]->code, warning_codes[WARNING_PARTIAL_COVERAGE]) == 0)
            return false;
    return !isnan(target->scan_pause_s) &&
           (!target->scan_warning || target->scan_warning == warning_codes[WARNING_HEAP_DAMAGED]) &&
           !target->untraced_ns && target->allocators.count;
}

void target_describe(const struct target *target, struct arena *arena, struct process *process) {
    process->comm = text_escape_copy(arena, target->comm);
    process->title = text_escape_copy(arena, target->title);
    process->inner_pid = target->inner_pid;
    process->cgroup = text_escape_copy(arena, target->cgroup);
    process->unit = text_escape_copy(arena, target->unit);
    process->container = text_escape_copy(arena, target->container);
    if (target->pod) {
        process->pod = text_escape_copy(arena, target->pod->name);
        process->namespace = text_escape_copy(arena, target->pod->namespace);
        if (*target->pod->container_name)
            process->container_name = text_escape_copy(arena, target->pod->container_name);
    }
    process->mode = target->mode;
    process->backend = target->backend;
    /* A sample_bytes of 1 records every call, and is reported unchanged. */
    if (target->max_sample_bytes)
        process->sample_bytes = target->sample_bytes;
    process->max_sample_bytes = target->max_sample_bytes;
    if (target->max_sample_bytes && !target->sample_bytes)
        warnings_add(&process->warnings, arena, WARNING(WARNING_WAS_SAMPLED, target->max_sample_bytes));
    process->untraced_s = ns_to_s(target->untraced_ns);
    process->rss_bytes = target->rss_bytes;
    process->peak_rss_bytes = target->peak_rss_bytes;
    process->untraced_children = target->untraced_children;
    process->untraced_children_bytes = target->untraced_children_bytes;
    process->anonymous_bytes = target->anonymous_bytes;
    process->available_bytes = target->available_memory_bytes;
    process->unmatched_frees = target->unmatched_frees;
    process->probes_per_s = target->probes_per_s;
    process->overhead_percent = target->overhead_percent;
    process->scan_pause_s = target->scan_pause_s;
    process->has_ended_voluntarily = target->is_voluntary_end && (target->exiting || target->execing);
    if (target->runtime_name) {
        process->runtimes = arena_array(arena, const char *, 1);
        process->runtimes[process->runtime_count++] = arena_strdup(arena, target->runtime_name);
    }
    /* Lists the C library's allocator last, since any other usually replaces it. */
    process->allocators = arena_array(arena, const char *, target->allocators.count);
    for (int c_library = 0; c_library <= 1; c_library++)
        for (size_t i = 0; i < target->allocators.count; i++)
            if (target->allocators.items[i].c_library == c_library)
                process->allocators[process->allocator_count++] =
                    text_escape_copy(arena, target->allocators.items[i].name);
    for (size_t i = 0; i < target->warnings.count; i++)
        warnings_add(&process->warnings, arena, *target->warnings.items[i]);
}
