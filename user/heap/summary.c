#include "heap/summary.h"

#include "allocator/allocator.h"
#include "base/text.h"
#include "base/units.h"
#include "proc/process.h"
#include "runtime/registry.h"

constexpr int MANY_DESCRIPTORS = 500;

struct summary_context {
    const struct memory_breakdown *breakdown;
    const struct explanation *explanation;
    const char *unknown_allocator;
    const char *pid; /* formatted for a command line */
    struct arena *arena;
};

static struct units_text format_size(uint64_t bytes) {
    return units_format_size((double)bytes);
}

static const char *format_trace_hint(const struct summary_context *context, const char *action) {
    return arena_printf(context->arena, "`unfreed -p %s` shows which code %s", context->pid, action);
}

static bool is_mostly_shared(const struct holder *holder) {
    return holder->shared_bytes > holder->retained.bytes / 2;
}

static const char *describe_holder(const struct summary_context *context, const struct holder *holder) {
    struct arena *arena = context->arena;
    const struct path *path = &holder->branches[0].path;
    const struct link *blocks = &path->links[path->count - 1];
    for (size_t i = 1; i < path->count; i++)
        if (path->links[i].type && (!blocks->type || path->links[i].blocks >= blocks->blocks))
            blocks = &path->links[i];
    return arena_printf(
        arena, ", and %s retains %s%s, through %s; check the code that should remove those entries",
        link_describe(arena, &path->links[0]), format_size(holder->retained.bytes).text,
        is_mostly_shared(holder) ? " together with other roots" : "", link_describe(arena, blocks));
}

/* Each open stream, directory or connection holds one or a few blocks. */
static bool matches_descriptor_count(const struct memory_breakdown *breakdown,
                                     struct allocation_totals totals) {
    return breakdown->descriptors != NOT_MEASURED && breakdown->descriptors >= MANY_DESCRIPTORS &&
           totals.blocks >= breakdown->descriptors / 2 && totals.blocks <= breakdown->descriptors * 4;
}

static const char *describe_blocks(const struct summary_context *context, uint64_t bytes) {
    const struct explanation *explanation = context->explanation;
    struct allocation_totals lost =
        explanation ? explanation_sum_lost(explanation) : (struct allocation_totals){0};
    const struct holder *holder = explanation && explanation->holder_count ? explanation->holders : nullptr;
    if (matches_descriptor_count(context->breakdown,
                                 holder ? holder->retained : context->breakdown->allocated))
        return arena_printf(
            context->arena,
            ", in about as many blocks as it has open descriptors (%s); close them; /proc/%s/fd lists them",
            units_format_count(context->breakdown->descriptors).text, context->pid);
    if (lost.bytes >= bytes / 4 && (!holder || lost.bytes >= holder->retained.bytes))
        return arena_printf(context->arena, ", and %s is unreachable; trace it: %s",
                            format_size(lost.bytes).text, format_trace_hint(context, "allocates it"));
    /* A garbage-collected heap is not parsed, so through it every block appears to reach every other. */
    const char *runtime = context->breakdown->runtime;
    if (holder && runtime && !runtime_find_by_name(runtime)->heap_ops &&
        (is_mostly_shared(holder) || holder->branches[0].path.links[0].kind == LINK_MAPPING))
        return arena_printf(context->arena, ", which %s's objects may own; if it grows, trace it: %s",
                            runtime, format_trace_hint(context, "allocates it"));
    if (holder && holder->retained.bytes >= bytes / 4)
        return describe_holder(context, holder);
    if (!explanation)
        return arena_printf(context->arena, "; `unfreed explain -p %s` shows what retains it", context->pid);
    return arena_printf(context->arena, "; if it grows, trace it: %s",
                        format_trace_hint(context, "allocates it"));
}

static const char *describe_free_heap(const struct summary_context *context) {
    const struct memory_breakdown *breakdown = context->breakdown;
    bool can_trim = breakdown->trimmable_bytes >= breakdown->parts[PART_HEAP_FREE] / 2;
    const char *advice =
        allocator_find_by_name(breakdown->allocator)
            ->format_free_advice(context->arena, format_size(breakdown->trimmable_bytes).text, can_trim,
                                 breakdown->arenas);
    return arena_printf(context->arena, "; %s", advice);
}

/* A worker pool's parent is mostly files and shared memory. nullptr unless a child is 1.5 times as large. */
static const char *describe_children(const struct summary_context *context) {
    pid_t pid = context->explanation && !context->explanation->from_core ? context->explanation->pid : 0;
    struct process_status status;
    if (!pid || process_read_status(pid, &status) < 0)
        return nullptr;
    pid_list all = {0};
    (void)process_list_all(&all);
    pid_t largest = 0;
    uint64_t max_bytes = status.anonymous_bytes / 2 * 3 + MIB;
    for (size_t i = 0; i < all.count; i++) {
        if (process_read_status(all.items[i], &status) == 0 && status.parent == pid &&
            status.anonymous_bytes > max_bytes && !process_is_tracer(&status)) {
            largest = all.items[i];
            max_bytes = status.anonymous_bytes;
        }
    }
    free(all.items);
    return largest ? arena_printf(
                         context->arena,
                         "; its largest child has %s of anonymous memory, so try `unfreed explain -p %d`",
                         format_size(max_bytes).text, largest)
                   : nullptr;
}

static const char *describe_category(const struct summary_context *context, enum memory_part category) {
    const struct memory_breakdown *breakdown = context->breakdown;
    if (category == PART_HEAP_FREE)
        return arena_printf(context->arena, "free heap that %s retains", breakdown->allocator);
    if (category == PART_HEAP_OVERHEAD)
        return arena_printf(context->arena, "%s's own overhead", breakdown->allocator);
    if (category == PART_RUNTIME_HEAP)
        return arena_printf(context->arena, "%s's own heap", breakdown->runtime);
    if (category == PART_STACKS)
        return arena_printf(context->arena, "the stacks of %s thread%s",
                            units_format_count(breakdown->stacks).text, breakdown->stacks == 1 ? "" : "s");
    if (category == PART_ANONYMOUS && context->unknown_allocator)
        return arena_printf(context->arena, "anonymous memory, which includes the heap of %s",
                            context->unknown_allocator);
    if (category == PART_ANONYMOUS)
        return breakdown->allocator ? "anonymous memory outside the heap" : "anonymous memory";
    return category == PART_FILES ? "mapped files" : memory_part_labels[category];
}

static const char *get_advice(const struct summary_context *context, enum memory_part category) {
    const struct memory_breakdown *breakdown = context->breakdown;
    const char *children =
        category == PART_FILES || category == PART_SHARED ? describe_children(context) : nullptr;
    if (children)
        return children;
    switch (category) {
    case PART_HEAP_USED:
        return describe_blocks(context, breakdown->parts[category]);
    case PART_HEAP_FREE:
        return describe_free_heap(context);
    case PART_HEAP_OVERHEAD:
        return "; it grows with the peak of the heap and the number of arenas";
    case PART_RUNTIME_HEAP:
        if (runtime_find_by_name(breakdown->runtime)->heap_ops)
            return describe_blocks(context, breakdown->parts[category]);
        return "; its garbage collector controls that size; check the heap limit and a heap dump";
    case PART_STACKS:
        return breakdown->stacks == 1 ? "; look for deep recursion or large local arrays"
                                      : "; check the thread count, and join or detach exited threads";
    case PART_ANONYMOUS:
        return arena_printf(context->arena, "; if it grows, trace it: %s",
                            format_trace_hint(context, "maps it"));
    case PART_SHARED:
        return "; every process that maps it counts it too, and it remains until all of them unmap it";
    case PART_FILES:
    case PART_COUNT:
        break;
    }
    return "; the kernel reclaims those pages under memory pressure, so they are not a leak";
}

void summary_write(struct memory_breakdown *breakdown, int32_t pid, const char *unknown_allocator,
                   const struct explanation *explanation) {
    scoped(arena_free) struct arena *arena = arena_new();
    struct summary_context context = {breakdown, explanation, unknown_allocator,
                                      pid ? arena_printf(arena, "%d", pid) : "PID", arena};
    enum memory_part largest = PART_ANONYMOUS;
    for (enum memory_part category = 0; category < PART_COUNT; category++)
        if (breakdown->parts[category] != NOT_MEASURED &&
            breakdown->parts[category] > breakdown->parts[largest])
            largest = category;
    uint64_t bytes = breakdown->parts[largest];
    text_escape(breakdown->summary, sizeof(breakdown->summary),
                arena_printf(arena, "%s is %s (%s of %s)%s.",
                             bytes > breakdown->rss_bytes / 2 ? "Most of it" : "The largest part",
                             describe_category(&context, largest), format_size(bytes).text,
                             format_size(breakdown->rss_bytes).text, get_advice(&context, largest)));
}
