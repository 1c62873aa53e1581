/* Converts a process_allocations into a snapshot's struct process. */
#include "base/clock.h"
#include "base/text.h"
#include "model/order.h"
#include "tracker/tracker_private.h"

struct span {
    uint32_t first, last; /* generations */
    struct weight live;
};

struct summary {
    struct tracker *tracker;
    const struct process_allocations *allocs;
    struct arena *arena;
    bool for_report, scanned;
    uint64_t heap_now_ns, now_ns;
    ARRAY(struct span) spans; /* of the current site */
};

/* Totals over one site's thread_usage records. */
struct sums {
    struct weight live, old;
    struct weight_total allocated;
    uint64_t sample_count, first_tick;
};

static void add_span(struct summary *summary, const struct bucket *bucket) {
    struct span span = {tracker_get_generation(summary->tracker, bucket->first),
                        tracker_get_generation(summary->tracker, bucket->last), bucket->live};
    if (summary->spans.count) {
        struct span *previous = &summary->spans.items[summary->spans.count - 1];
        if (previous->first == span.first && previous->last == span.last) {
            weight_add(&previous->live, span.live);
            return;
        }
    }
    array_push(&summary->spans, span);
}

static bool is_old(const struct tracker *tracker, const struct bucket *bucket, uint64_t now_ns) {
    const struct tracker_options *options = &tracker->options;
    uint64_t last_ns = options->start_ns + bucket->last * tracker->tick_ns;
    return !options->older_ns || (now_ns >= last_ns && now_ns - last_ns >= options->older_ns);
}

static struct share build_share(struct summary *summary, struct thread_usage *usage, uint64_t now_ns,
                                struct sums *sums) {
    struct tracker *tracker = summary->tracker;
    ages_compact(&usage->ages, &tracker->mem_usage,
                 tracker_get_age_clock(tracker, tracker_get_tick(tracker, now_ns)));

    struct weight live = {0};
    struct weight old = {0};
    for (uint32_t i = 0; i < usage->ages.count; i++) {
        const struct bucket *bucket = &usage->ages.buckets[i];
        weight_add(&live, bucket->live);
        if (is_old(tracker, bucket, now_ns))
            weight_add(&old, bucket->live);
        sums->sample_count += bucket->sample_count;
        sums->first_tick = MIN_OF(sums->first_tick, bucket->first);
        add_span(summary, bucket);
    }
    weight_add(&sums->live, live);
    weight_add(&sums->old, old);
    weight_total_add(&sums->allocated, usage->allocated);
    return (struct share){.tid = usage->thread->tid,
                          .live = weight_round(live),
                          .allocated = weight_total_round(usage->allocated),
                          .old = weight_round(old)};
}

static int compare_first_generation(const void *left, const void *right) {
    const struct span *a = left;
    const struct span *b = right;
    return (a->first > b->first) - (a->first < b->first);
}

static void set_cohorts(struct summary *summary, struct site *site) {
    struct span *spans = summary->spans.items;
    if (!summary->spans.count)
        return;
    if (site->usage.share_count > 1)
        qsort(spans, summary->spans.count, sizeof(*spans), compare_first_generation);

    size_t count = 1;
    for (size_t i = 1; i < summary->spans.count; i++) {
        struct span *previous = &spans[count - 1];
        if (spans[i].first > previous->last) {
            spans[count++] = spans[i];
        } else {
            previous->last = MAX_OF(previous->last, spans[i].last);
            weight_add(&previous->live, spans[i].live);
        }
    }
    site->usage.cohorts = arena_array(summary->arena, struct cohort, count);
    site->usage.cohort_count = count;
    for (size_t i = 0; i < count; i++)
        site->usage.cohorts[i] = (struct cohort){spans[i].first, spans[i].last, weight_round(spans[i].live)};
}

static bool is_in_use(const struct thread_usage *usage) {
    bool live = false;
    for (uint32_t i = 0; i < usage->ages.count && !live; i++)
        live = usage->ages.buckets[i].sample_count;
    return live || usage->allocated.blocks;
}

static struct sums set_shares(struct summary *summary, struct origin *origin, uint64_t now_ns,
                              struct site *site) {
    size_t count = 0;
    struct thread_usage *usage;
    LIST_FOREACH(usage, &origin->usages, origin_link) {
        count += is_in_use(usage);
    }
    site->usage.shares = arena_array(summary->arena, struct share, count);

    struct sums sums = {.first_tick = UINT64_MAX};
    summary->spans.count = 0;
    LIST_FOREACH(usage, &origin->usages, origin_link) {
        if (is_in_use(usage))
            site->usage.shares[site->usage.share_count++] = build_share(summary, usage, now_ns, &sums);
    }
    if (count > 1)
        qsort(site->usage.shares, count, sizeof(*site->usage.shares), compare_shares_by_size);
    return sums;
}

static struct path copy_path(struct arena *arena, struct path path) {
    struct link *links = path.count ? arena_copy(arena, path.links, path.count, sizeof(*links)) : nullptr;
    for (size_t i = 0; i < path.count; i++) {
        links[i].name = arena_strdup(arena, links[i].name);
        links[i].module = arena_strdup(arena, links[i].module);
        links[i].type = arena_strdup(arena, links[i].type);
    }
    return (struct path){links, path.count};
}

static void set_stack(struct site *site, const struct origin *origin, struct arena *arena) {
    site->kind = origin->kind;
    site->stack.complete = origin->complete;
    site->stack.locations = arena_copy(arena, origin->locations, origin->location_count, sizeof(uint64_t));
    site->stack.location_count = origin->location_count;
}

struct process allocations_list_sites(const struct process_allocations *allocs, struct arena *arena) {
    struct process process = process_make_empty();
    process.instance = allocs->instance;
    process.pid = allocs->pid;
    process.site_count = allocs->origins.count;
    process.sites = arena_array(arena, struct site, process.site_count);
    for (size_t i = 0; i < process.site_count; i++)
        set_stack(&process.sites[i], allocs->origins.items[i], arena);
    return process;
}

static struct site build_site(struct summary *summary, struct origin *origin) {
    const struct tracker *tracker = summary->tracker;
    uint64_t now_ns = origin->kind == KIND_HEAP ? summary->heap_now_ns : summary->now_ns;
    struct site site = site_make_empty();
    struct sums sums = set_shares(summary, origin, now_ns, &site);
    set_cohorts(summary, &site);

    set_stack(&site, origin, summary->arena);
    site.usage.live = weight_round(sums.live);
    site.usage.old = weight_round(sums.old);
    site.usage.allocated = weight_total_round(sums.allocated);
    site.usage.live_samples = sums.sample_count;
    site.usage.live_error_bytes = estimate_get_error_bytes(origin->variance);
    if (sums.sample_count) {
        uint64_t oldest_ns = tracker->options.start_ns + sums.first_tick * tracker->tick_ns;
        site.usage.oldest_s = ns_to_s(now_ns - MIN_OF(oldest_ns, now_ns));
    }

    struct allocation_totals current = kind_has_live(origin->kind) ? site.usage.live : site.usage.allocated;
    site.usage.change_bytes = (int64_t)(current.bytes - origin->reported.bytes);
    site.usage.change_blocks = (int64_t)(current.blocks - origin->reported.blocks);
    if (summary->for_report)
        origin->reported = current;
    site.usage.resident_known = origin->resident_bytes != UINT64_MAX;
    site.usage.resident_bytes =
        site.usage.resident_known ? MIN_OF(origin->resident_bytes, site.usage.live.bytes) : 0;

    if (summary->scanned && origin->kind == KIND_HEAP) {
        /* Caps at the live totals: an unreachable block that was freed after the scan was not leaked. */
        struct allocation_totals found = weight_round(origin->unreachable);
        site.usage.scanned = true;
        site.usage.unreachable = (struct allocation_totals){MIN_OF(found.bytes, site.usage.live.bytes),
                                                            MIN_OF(found.blocks, site.usage.live.blocks)};
        if (origin->number <= summary->allocs->path_count)
            site.usage.held_by = copy_path(summary->arena, summary->allocs->paths[origin->number - 1]);
    }
    return site;
}

static void set_sites(struct summary *summary, struct process_allocations *allocs, struct process *process) {
    __uint128_t variance = 0;
    process->sites = arena_array(summary->arena, struct site, allocs->origins.count);
    for (size_t i = 0; i < allocs->origins.count; i++) {
        struct site site = build_site(summary, allocs->origins.items[i]);
        variance += allocs->origins.items[i]->variance;
        if (site.kind == KIND_MMAP)
            process->mapped_bytes += site.usage.live.bytes;
        if (site.kind == KIND_SHARED)
            process->shared_mapped_bytes += site.usage.live.bytes;
        /* Skips a site with no shares: all its allocations were retracted. */
        if (site.usage.share_count)
            process->sites[process->site_count++] = site;
    }
    process->live_error_bytes = estimate_get_error_bytes(variance);
}

static void add_thread(struct process *process, struct arena *arena, const struct thread_record *thread,
                       struct weight *heap) {
    process->threads[process->thread_count++] = (struct thread){
        .tid = thread->tid,
        .name = thread->name[0] ? text_escape_copy(arena, thread->name) : nullptr,
        .ended = thread->ended,
        .live = weight_round(thread->heap),
    };
    weight_add(heap, thread->heap);
}

static void set_threads(struct arena *arena, const struct process_allocations *allocs,
                        struct process *process) {
    struct weight heap = {0};
    process->threads = arena_array(arena, struct thread, allocs->running.count + allocs->ended.count + 1);
    const struct thread_record *thread;
    idmap_foreach (&allocs->running, thread)
        add_thread(process, arena, thread, &heap);
    for (size_t i = 0; i < allocs->ended.count; i++)
        add_thread(process, arena, allocs->ended.items[i], &heap);
    if (allocs->other_threads.usages.count)
        add_thread(process, arena, &allocs->other_threads, &heap);
    qsort(process->threads, process->thread_count, sizeof(struct thread), compare_threads_by_size);
    process->live = weight_round(heap);
}

struct process allocations_summarize(struct process_allocations *allocs, struct arena *arena, uint64_t now_ns,
                                     bool for_report) {
    struct tracker *tracker = allocs->tracker;
    bool ended = allocs->state != STATE_RUNNING;
    struct summary summary = {
        .tracker = tracker,
        .allocs = allocs,
        .arena = arena,
        .for_report = for_report,
        .scanned = allocs->scan != SCAN_NONE && (ended || allocs->scan != SCAN_REPORTED),
        .now_ns = MIN_OF(now_ns, allocs->ended_ns),
        .heap_now_ns = MIN_OF(now_ns, allocs->frozen_ns),
    };
    if (for_report && allocs->scan == SCAN_PENDING)
        allocs->scan = SCAN_REPORTED;

    struct process process = process_make_empty();
    process.instance = allocs->instance;
    process.pid = allocs->pid;
    process.state = allocs->state;
    process.sample_bytes = allocs->sample_sizes[allocs->sample_index];
    process.first_generation = tracker_get_generation(tracker, allocs->opened_tick);
    thread_records_prune(allocs);
    set_threads(arena, allocs, &process);
    set_sites(&summary, allocs, &process);
    free(summary.spans.items);

    if (allocs->rejected.blocks)
        warnings_add(&process.warnings, arena,
                     WARNING(WARNING_MEMORY_LIMIT, allocs->rejected.blocks, allocs->rejected.bytes));
    if (allocs->truncated_stack_count)
        warnings_add(&process.warnings, arena,
                     WARNING(WARNING_STACKS_NEAR_MEMORY_LIMIT, allocs->truncated_stack_count));
    return process;
}
