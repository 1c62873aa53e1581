#include "analysis/select.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "analysis/diagnosis.h"
#include "analysis/findings.h"
#include "analysis/frames.h"
#include "base/idmap.h"
#include "base/text.h"
#include "model/order.h"
#include "proc/process.h"

struct filter {
    const struct selection *selection;
    struct arena *arena;
    const char *match, *thread; /* patterns for fnmatch() */
    struct idmap frames;        /* match cache: frame address -> &yes or &no */
    struct idmap threads;       /* tid -> selected thread of the current process */
    char yes, no;
};

/* Escapes brackets and backslashes, so that names such as operator[] match literally. */
static const char *convert_to_glob(struct arena *arena, const char *pattern, bool whole) {
    size_t length = strlen(pattern);
    bool from_start = !whole && pattern[0] == '^';
    bool to_end = !whole && length > from_start && pattern[length - 1] == '$';
    char *glob = arena_array(arena, char, 2 * length + 3);
    char *end = glob;
    if (!whole && !from_start)
        *end++ = '*';
    for (size_t i = from_start; i < length - to_end; i++) {
        if (pattern[i] == '[' || pattern[i] == '\\')
            *end++ = '\\';
        *end++ = pattern[i];
    }
    if (!whole && !to_end)
        *end = '*';
    return glob;
}

static bool name_matches(const char *glob, const char *name) {
    return name && fnmatch(glob, name, 0) == 0;
}

static bool path_matches(const char *glob, const char *path) {
    return path && (name_matches(glob, path) || name_matches(glob, text_basename(path)));
}

static bool stack_matches(struct filter *filter, const struct site *site) {
    for (size_t i = 0; i < site->stack.depth; i++) {
        const struct frame *frame = site->stack.frames[i];
        char *cached = idmap_get(&filter->frames, (uintptr_t)frame);
        if (!cached) {
            bool matches = name_matches(filter->match, frame->function) ||
                           path_matches(filter->match, frame->file) ||
                           path_matches(filter->match, frame->module);
            cached = matches ? &filter->yes : &filter->no;
            idmap_put(&filter->frames, (uintptr_t)frame, cached);
        }
        if (cached == &filter->yes)
            return true;
    }
    return false;
}

static bool thread_matches(const struct filter *filter, const struct thread *thread) {
    const char *pattern = filter->selection->thread;
    char tid[16];
    (void)snprintf(tid, sizeof(tid), "%d", thread->tid);
    bool is_truncated = thread->name && strlen(thread->name) == COMM_SIZE - 1;
    return strcmp(tid, pattern) == 0 || name_matches(filter->thread, thread->name) ||
           (is_truncated && text_starts_with(pattern, thread->name));
}

static void filter_threads(struct filter *filter, struct process *process) {
    struct thread *selected = arena_array(filter->arena, struct thread, process->thread_count);
    size_t count = 0;
    idmap_clear(&filter->threads);
    for (size_t i = 0; i < process->thread_count; i++)
        if (thread_matches(filter, &process->threads[i])) {
            selected[count] = process->threads[i];
            idmap_put(&filter->threads, (uint32_t)selected[count].tid, &selected[count]);
            count++;
        }
    process->threads = selected;
    process->thread_count = count;
}

/* Recomputes the site's rates and verdict from its remaining thread shares. */
static void restrict_growth(struct arena *arena, struct site *site, const struct site *whole) {
    double live_fraction = 0;
    site->analysis.growth = 0;
    for (size_t i = 0; i < site->usage.share_count; i++) {
        site->analysis.growth += site->usage.shares[i].growth;
        live_fraction +=
            (double)site->usage.shares[i].live.bytes / (double)MAX_OF(whole->usage.live.bytes, 1);
    }
    site->finding.growth *=
        whole->analysis.growth > 0 ? site->analysis.growth / whole->analysis.growth : live_fraction;
    if (whole->analysis.growth > 0 && site->analysis.growth <= 0 &&
        site->analysis.verdict == VERDICT_GROWING) {
        site->analysis.verdict = site->finding.verdict = VERDICT_BOUNDED;
        site->analysis.evidence = site->finding.evidence = EVIDENCE(arena, EVIDENCE_OTHER_THREADS);
    }
}

/* Restricts site to the selected threads and block ages. Returns false if nothing remains. */
static bool restrict_site(struct filter *filter, struct site *site) {
    bool older = filter->selection->older;
    const struct site whole = *site;
    site->usage.shares = arena_array(filter->arena, struct share, whole.usage.share_count);
    site->usage.share_count = 0;
    site->usage.live = site->usage.allocated = site->usage.old = (struct allocation_totals){0};
    for (size_t i = 0; i < whole.usage.share_count; i++) {
        struct share share = whole.usage.shares[i];
        if (filter->thread && !idmap_get(&filter->threads, (uint32_t)share.tid)) {
            if (share.live.blocks) /* the oldest block may belong to this excluded thread */
                site->usage.oldest_s = NAN;
            continue;
        }
        if (older)
            share.live = share.old;
        allocation_totals_add(&site->usage.live, share.live);
        allocation_totals_add(&site->usage.allocated, share.allocated);
        allocation_totals_add(&site->usage.old, share.old);
        site->usage.shares[site->usage.share_count++] = share;
    }
    if (!filter->thread) {
        site->usage.live = site->usage.old = whole.usage.old;
        site->usage.allocated = whole.usage.allocated;
    } else if (site->usage.share_count < whole.usage.share_count) {
        restrict_growth(filter->arena, site, &whole);
    }
    /* The variance of a Poisson estimate is proportional to its size. */
    if (site->usage.live.bytes < whole.usage.live.bytes) {
        double fraction = (double)site->usage.live.bytes / (double)whole.usage.live.bytes;
        site->usage.live_error_bytes *= sqrt(fraction);
        site->usage.resident_bytes = (uint64_t)((double)whole.usage.resident_bytes * fraction);
        site->usage.live_samples = whole.usage.live_samples == whole.usage.live.blocks
                                       ? site->usage.live.blocks
                                       : (uint64_t)llround((double)whole.usage.live_samples * fraction);
    }
    return older ? site->usage.live.blocks > 0 || site->usage.live.bytes > 0 : site->usage.share_count > 0;
}

static void filter_process(struct filter *filter, struct process *process) {
    if (filter->thread)
        filter_threads(filter, process);
    struct site *selected = arena_array(filter->arena, struct site, process->site_count);
    size_t count = 0;
    for (size_t i = 0; i < process->site_count; i++) {
        selected[count] = process->sites[i];
        if (filter->match && !stack_matches(filter, &selected[count]))
            continue;
        if (!selection_splits_sites(filter->selection) || restrict_site(filter, &selected[count]))
            count++;
    }
    process->sites = selected;
    process->site_count = count;
}

struct snapshot *select_derive_snapshot(struct snapshot *parent) {
    struct snapshot *derived = snapshot_new(parent);
    /* Struct assignment would read the reference count while other threads modify it. */
    size_t start = offsetof(struct snapshot, time_ms);
    memcpy((char *)derived + start, (const char *)parent + start, sizeof(*parent) - start);
    derived->processes =
        arena_copy(derived->arena, parent->processes, parent->process_count, sizeof(struct process));
    return derived;
}

static const char *describe_filter(struct arena *arena, const struct selection *selection) {
    const char *text = selection->older ? " --older" : "";
    if (selection->thread)
        text = arena_printf(arena, " --thread '%s'%s", selection->thread, text);
    if (selection->match)
        text = arena_printf(arena, " --match '%s'%s", selection->match, text);
    return text_escape_copy(arena, text + 1);
}

struct snapshot *select_filter_sites(struct snapshot *snapshot, const struct selection *selection) {
    struct snapshot *result = select_derive_snapshot(snapshot);
    if (!selection->match && !selection_splits_sites(selection))
        return result;
    struct filter filter = {
        .selection = selection,
        .arena = result->arena,
        .match = selection->match ? convert_to_glob(result->arena, selection->match, false) : nullptr,
        .thread = selection->thread ? convert_to_glob(result->arena, selection->thread, true) : nullptr,
    };
    size_t threads = 0;
    for (size_t i = 0; i < result->process_count; i++) {
        filter_process(&filter, &result->processes[i]);
        threads += result->processes[i].thread_count;
    }
    if (selection->thread && threads == 0)
        warnings_add(&result->warnings, result->arena, WARNING(WARNING_NO_SUCH_THREAD, selection->thread));
    result->filter = describe_filter(result->arena, selection);
    findings_rank(result, 0);
    result->filtered_leaks += findings_count_leaking(snapshot) -
                              MIN_OF(findings_count_leaking(result), findings_count_leaking(snapshot));
    idmap_clear(&filter.frames);
    idmap_clear(&filter.threads);
    return result;
}

/* Larger keys come first. */
struct rank {
    const struct site *site;
    double keys[4];
};

static struct rank compute_rank(const struct site *site, struct view view, bool difference) {
    double measure = (double)view_measure_site(view, site);
    if (difference)
        return (struct rank){site, {fabs((double)view_get_change(view, site)), measure}};
    if (view.scope == VIEW_ALLOCATED)
        return (struct rank){site, {measure}};
    double resident = site->usage.resident_known && view.weight == WEIGHT_BYTES
                          ? (double)site_get_retained_bytes(site) / (double)MAX_OF(site->usage.live.bytes, 1)
                          : 1;
    if (site_is_leaking(site))
        return (struct rank){site,
                             {2, fmax(site_get_leak_growth(site), 0) * resident,
                              (double)site->usage.unreachable.bytes, measure}};
    return (struct rank){
        site,
        {measure > 0 && !site->analysis.suppressed_by && !stack_creates_thread(site), measure * resident}};
}

static int compare_ranks(const void *left, const void *right) {
    const struct rank *a = left;
    const struct rank *b = right;
    for (size_t i = 0; i < COUNT_OF(a->keys); i++)
        if (a->keys[i] != b->keys[i])
            return a->keys[i] > b->keys[i] ? -1 : 1;
    return (a->site->id > b->site->id) - (a->site->id < b->site->id);
}

static struct site copy_with_sorted_shares(struct arena *arena, struct site site) {
    if (site.usage.share_count > 1) {
        site.usage.shares =
            arena_copy(arena, site.usage.shares, site.usage.share_count, sizeof(struct share));
        qsort(site.usage.shares, site.usage.share_count, sizeof(struct share), compare_shares_by_size);
    }
    return site;
}

static bool is_listed(const struct site *site, const struct selection *selection, bool difference) {
    struct view view = selection->view;
    if (!view_includes_site(view.scope, site))
        return false;
    if (selection->keep_freed)
        return true;
    if (difference)
        return site->usage.change_bytes != 0 || site->usage.change_blocks != 0;
    /* Checks both weights, because malloc(0) is a block of 0 bytes. */
    return view_measure_site((struct view){.scope = view.scope, .weight = WEIGHT_BYTES}, site) > 0 ||
           view_measure_site((struct view){.scope = view.scope, .weight = WEIGHT_BLOCKS}, site) > 0;
}

static void rank_process(struct snapshot *snapshot, struct process *process,
                         const struct selection *selection) {
    auto_free struct rank *ranks = mem_alloc(process->site_count, sizeof(*ranks));
    size_t count = 0;
    for (size_t i = 0; i < process->site_count; i++)
        if (is_listed(&process->sites[i], selection, snapshot->difference))
            ranks[count++] = compute_rank(&process->sites[i], selection->view, snapshot->difference);
    qsort(ranks, count, sizeof(*ranks), compare_ranks);

    process->site_count = selection->top ? MIN_OF(count, selection->top) : count;
    process->sites = arena_array(snapshot->arena, struct site, process->site_count);
    for (size_t i = 0; i < process->site_count; i++)
        process->sites[i] = copy_with_sorted_shares(snapshot->arena, *ranks[i].site);
    for (size_t i = process->site_count; i < count; i++) {
        process->unlisted_sites++;
        process->unlisted_leaks += site_is_leaking(ranks[i].site);
        process->unlisted_measure += view_measure_site(selection->view, ranks[i].site);
    }
    process->threads =
        arena_copy(snapshot->arena, process->threads, process->thread_count, sizeof(struct thread));
    qsort(process->threads, process->thread_count, sizeof(struct thread), compare_threads_by_size);
}

struct snapshot *select_rank_sites(struct snapshot *snapshot, const struct selection *selection) {
    struct snapshot *result = select_derive_snapshot(snapshot);
    if (selection->top && (result->finding_count > selection->top || result->unlisted_findings)) {
        /* Copies the processes again, because finding members must point to the unranked sites. */
        findings_rank(result, selection->top);
        result->processes =
            arena_copy(result->arena, result->processes, result->process_count, sizeof(struct process));
    }
    for (size_t i = 0; i < result->process_count; i++)
        rank_process(result, &result->processes[i], selection);
    result->diagnosis = diagnosis_make(result);
    return result;
}

struct snapshot *select_sites(struct snapshot *snapshot, const struct selection *selection) {
    scoped(snapshot_unref) struct snapshot *filtered = select_filter_sites(snapshot, selection);
    return select_rank_sites(filtered, selection);
}
