#include "top/rows.h"

#include <math.h>
#include <string.h>

#include "analysis/select.h"
#include "base/hash.h"
#include "report/conclusion.h"
#include "report/label.h"
#include "report/parts.h"

struct builder {
    struct top_rows *rows;
    const struct top_trends *trends;
    const struct top_query *query;
};

void top_rows_clear(struct top_rows *rows) {
    free(rows->list.items);
    snapshot_unref(rows->snapshot);
    *rows = (struct top_rows){0};
}

/* Like view_measure_site(), for one share of the site. */
static struct allocation_totals get_scope_totals(enum view_scope scope, const struct site *site,
                                                 const struct share *part) {
    if (!view_includes_site(scope, site))
        return (struct allocation_totals){0};
    return view_counts_allocated(scope, site) ? part->allocated : part->live;
}

static int compare_numbers(double a, double b) {
    a = isnan(a) ? 0 : a;
    b = isnan(b) ? 0 : b;
    return (a < b) - (a > b);
}

/* As in the text report: leaking sites first, by growth; suppressed ones last; otherwise by size. */
static int compare_severity(const struct site *a, uint64_t a_bytes, const struct site *b, uint64_t b_bytes) {
    int a_rank = !a || a->analysis.suppressed_by ? 0 : 1 + site_is_leaking(a);
    int b_rank = !b || b->analysis.suppressed_by ? 0 : 1 + site_is_leaking(b);
    if (a_rank != b_rank)
        return b_rank - a_rank;
    int by_growth = a_rank == 2 ? compare_numbers(a->analysis.growth, b->analysis.growth) : 0;
    return by_growth ? by_growth : compare_numbers((double)a_bytes, (double)b_bytes);
}

static int compare_rows(const void *left, const void *right, void *context) {
    const struct top_row *a = left;
    const struct top_row *b = right;
    const struct top_query *query = context;
    int order = 0;
    if (query->order == ORDER_VERDICT && a->finding)
        order = (a->finding > b->finding) - (a->finding < b->finding);
    else if (query->order == ORDER_VERDICT)
        order = compare_severity(a->site, a->totals.bytes, b->site, b->totals.bytes);
    else if (query->order == ORDER_BLOCKS)
        order = compare_numbers((double)a->totals.blocks, (double)b->totals.blocks);
    else if (query->order == ORDER_GROWTH)
        order = compare_numbers(a->growth, b->growth);
    else if (query->order == ORDER_NAME)
        order = strcmp(a->name, b->name);
    if (!order)
        order = compare_numbers((double)a->totals.bytes, (double)b->totals.bytes);
    if (!order)
        order = (a->key > b->key) - (a->key < b->key);
    return query->reversed ? -order : order;
}

static void add_site(struct builder *builder, const struct process *process, const struct site *site) {
    const struct top_query *query = builder->query;
    struct share part = {.live = site->usage.live, .allocated = site->usage.allocated};
    if (query->finding && site->finding.id != query->finding)
        return;
    if (query->one_thread) {
        bool found = false;
        for (struct site_parts parts = site_parts_begin(site); !found && site_parts_next(&parts, &part);)
            found = part.tid == query->tid;
        if (!found)
            return;
    }
    struct allocation_totals totals = get_scope_totals(query->scope, site, &part);
    if (!totals.bytes && !totals.blocks)
        return;
    struct label_buffer buffer;
    const char *name = site->stack.depth
                           ? label_format_short(site->stack.frames[site->finding.caller], &buffer)
                           : "[no stack]";
    const struct trend *trend = top_trends_get_site(builder->trends, process, site);
    array_push(
        &builder->rows->list,
        (struct top_row){
            .key = hash_word(process->instance) ^ site->id,
            .name = name == buffer.text ? arena_strdup(builder->rows->snapshot->arena, name) : name,
            .process = process,
            .site = site,
            .totals = totals,
            .growth = query->one_thread && site->usage.share_count > 1 ? part.growth : site->analysis.growth,
            .history = trend ? trend->points : site->analysis.history,
            .history_count = trend ? trend->count : site->analysis.history_count,
        });
}

static void add_finding(struct builder *builder, const struct finding *finding) {
    enum view_scope scope = builder->query->scope;
    const struct member *largest = finding->members;
    bool allocated = view_counts_allocated(scope, largest->site);
    struct allocation_totals totals =
        allocated ? finding->allocated
                  : (struct allocation_totals){finding->resident_bytes, finding->live.blocks};
    if ((scope == VIEW_LEAKS && !finding_is_leaking(finding)) || !totals.blocks)
        return;
    const struct trend *trend = top_trends_get_site(builder->trends, largest->process, largest->site);
    array_push(&builder->rows->list,
               (struct top_row){
                   .key = finding->id,
                   .name = conclusion_format_culprit(builder->rows->snapshot->arena, finding),
                   .process = largest->process,
                   .finding = finding,
                   .site = largest->site,
                   .totals = totals,
                   .growth = finding_get_resident_growth(finding),
                   .history = trend ? trend->points : largest->site->analysis.history,
                   .history_count = trend ? trend->count : largest->site->analysis.history_count,
               });
}

static const char *format_thread_name(struct arena *arena, const struct thread *thread) {
    if (!thread->tid)
        return "other threads";
    return arena_printf(arena, "%s (%d)", thread->name ? thread->name : "thread", thread->tid);
}

/* Returns the row of thread, or of process if thread is nullptr, with its total live heap. */
static struct top_row make_summary_row(struct builder *builder, const struct process *process,
                                       const struct thread *thread) {
    struct arena *arena = builder->rows->snapshot->arena;
    struct label_buffer buffer;
    struct top_row row = {
        .key = (uint64_t)process->instance << 32 | (thread ? (uint32_t)thread->tid : 0),
        .name = thread ? format_thread_name(arena, thread)
                       : arena_strdup(arena, label_format_process(process, &buffer)),
        .process = process,
        .thread = thread,
        .growth = thread ? NAN : process->growth,
    };
    if (builder->query->scope == VIEW_LIVE)
        row.totals = thread ? thread->live : process->live;
    const struct trend *trend = top_trends_get(builder->trends, process, thread);
    if (!trend)
        return row;
    row.history = trend->points;
    row.history_count = trend->count;
    const struct history_point *first = &trend->points[0];
    const struct history_point *last = &trend->points[trend->count - 1];
    if (thread && last->elapsed_s > first->elapsed_s)
        row.growth = ((double)last->bytes - (double)first->bytes) / (last->elapsed_s - first->elapsed_s);
    return row;
}

struct row_summary {
    struct top_row row;
    uint64_t top_site_bytes;
};

static void accumulate_share(struct row_summary *summary, enum view_scope scope, const struct site *site,
                             const struct share *part) {
    struct allocation_totals totals = get_scope_totals(scope, site, part);
    if (!totals.bytes && !totals.blocks)
        return;
    if (scope != VIEW_LIVE && site->kind == KIND_HEAP)
        allocation_totals_add(&summary->row.totals, totals);
    if (!summary->row.site ||
        compare_severity(site, totals.bytes, summary->row.site, summary->top_site_bytes) < 0) {
        summary->row.site = site;
        summary->top_site_bytes = totals.bytes;
    }
}

static void add_summary_row(struct builder *builder, const struct row_summary *summary) {
    if (strstr(summary->row.name, builder->query->search) &&
        (summary->row.site || builder->query->scope != VIEW_LEAKS))
        array_push(&builder->rows->list, summary->row);
}

static void add_process(struct builder *builder, const struct process *process) {
    struct row_summary summary = {.row = make_summary_row(builder, process, nullptr)};
    for (size_t i = 0; i < process->site_count; i++) {
        const struct site *site = &process->sites[i];
        accumulate_share(&summary, builder->query->scope, site,
                         &(struct share){.live = site->usage.live, .allocated = site->usage.allocated});
    }
    add_summary_row(builder, &summary);
}

static void add_threads(struct builder *builder, const struct process *process) {
    auto_free struct row_summary *summaries = mem_alloc(process->thread_count, sizeof(*summaries));
    struct idmap by_tid = {0};
    for (size_t i = 0; i < process->thread_count; i++) {
        summaries[i].row = make_summary_row(builder, process, &process->threads[i]);
        idmap_put(&by_tid, (uint32_t)process->threads[i].tid, &summaries[i]);
    }
    for (size_t i = 0; i < process->site_count; i++) {
        struct share part;
        for (struct site_parts parts = site_parts_begin(&process->sites[i]);
             site_parts_next(&parts, &part);) {
            struct row_summary *summary = idmap_get(&by_tid, (uint32_t)part.tid);
            if (summary)
                accumulate_share(summary, builder->query->scope, &process->sites[i], &part);
        }
    }
    idmap_clear(&by_tid);
    for (size_t i = 0; i < process->thread_count; i++)
        add_summary_row(builder, &summaries[i]);
}

void top_rows_build(struct top_rows *rows, struct snapshot *snapshot, const struct top_trends *trends,
                    const struct top_query *query) {
    top_rows_clear(rows);
    bool searches_sites = query->list >= LIST_SITES && query->search[0];
    rows->snapshot =
        select_filter_sites(snapshot, &(struct selection){.match = searches_sites ? query->search : nullptr});
    struct builder builder = {rows, trends, query};
    for (size_t i = 0; query->list == LIST_FINDINGS && i < rows->snapshot->finding_count; i++)
        add_finding(&builder, &rows->snapshot->findings[i]);
    for (size_t p = 0; query->list != LIST_FINDINGS && p < rows->snapshot->process_count; p++) {
        const struct process *process = &rows->snapshot->processes[p];
        if (query->one_process && process->instance != query->instance)
            continue;
        if (query->list == LIST_PROCESSES)
            add_process(&builder, process);
        else if (query->list == LIST_THREADS)
            add_threads(&builder, process);
        else
            for (size_t i = 0; i < process->site_count; i++)
                add_site(&builder, process, &process->sites[i]);
    }
    if (rows->list.count)
        qsort_r(rows->list.items, rows->list.count, sizeof(struct top_row), compare_rows, (void *)query);
}
