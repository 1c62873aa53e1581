#include "analysis/difference.h"

#include <string.h>

#include "analysis/select.h"
#include "base/hash.h"
#include "base/text.h"

/* Site matching criteria, from the strictest to one that is stable across rebuilds. */
enum match_level {
    SAME_ID,
    SAME_LINES,
    SAME_FUNCTIONS
};

struct keyed_site {
    uint64_t key;
    const struct site *site;
};

/* Two processes and, for each site of either, the matching site of the other or nullptr. */
struct pairing {
    const struct process *processes[2];
    const struct site **matches[2];
};

static uint64_t compute_site_key(const struct site *site, enum match_level level) {
    if (level == SAME_ID)
        return site->id;
    uint64_t key = site->kind;
    for (size_t i = 0; i < site->stack.depth; i++) {
        const struct frame *frame = site->stack.frames[i];
        const char *path = frame->file ? frame->file : frame->module;
        key = hash_text(frame->function, key);
        if (!frame->function || level == SAME_LINES)
            key = hash_text(path ? text_basename(path) : nullptr, key);
        if (!frame->function && !frame->file)
            key = hash_bytes(&frame->offset, sizeof(frame->offset), key);
        else if (!frame->function || level == SAME_LINES)
            key = hash_bytes(&frame->line, sizeof(frame->line), key);
    }
    return key;
}

/* Sites with equal keys are paired in source order, which edits rarely change. */
static int compare_keyed_sites(const void *left, const void *right) {
    const struct keyed_site *a = left;
    const struct keyed_site *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    for (size_t i = 0; i < MIN_OF(a->site->stack.depth, b->site->stack.depth); i++) {
        const struct frame *x = a->site->stack.frames[i];
        const struct frame *y = b->site->stack.frames[i];
        if (x->line != y->line)
            return x->line < y->line ? -1 : 1;
        if (x->offset != y->offset)
            return x->offset < y->offset ? -1 : 1;
    }
    return 0;
}

static struct keyed_site *sort_unpaired(const struct pairing *pairing, int side, enum match_level level,
                                        size_t *count) {
    const struct process *process = pairing->processes[side];
    struct keyed_site *sorted = mem_alloc(process->site_count, sizeof(*sorted));
    *count = 0;
    for (size_t i = 0; i < process->site_count; i++)
        if (!pairing->matches[side][i])
            sorted[(*count)++] =
                (struct keyed_site){compute_site_key(&process->sites[i], level), &process->sites[i]};
    qsort(sorted, *count, sizeof(*sorted), compare_keyed_sites);
    return sorted;
}

static void pair_sites(struct pairing *pairing, enum match_level level) {
    size_t counts[2];
    auto_free struct keyed_site *before = sort_unpaired(pairing, 0, level, &counts[0]);
    auto_free struct keyed_site *after = sort_unpaired(pairing, 1, level, &counts[1]);
    for (size_t b = 0, a = 0; b < counts[0] && a < counts[1];) {
        if (before[b].key < after[a].key) {
            b++;
        } else if (before[b].key > after[a].key) {
            a++;
        } else {
            pairing->matches[0][before[b].site - pairing->processes[0]->sites] = after[a].site;
            pairing->matches[1][after[a].site - pairing->processes[1]->sites] = before[b].site;
            a++;
            b++;
        }
    }
}

static struct allocation_totals get_measured_totals(const struct site *site, struct view view) {
    if (!site)
        return (struct allocation_totals){0};
    return view_counts_allocated(view.scope, site) ? site->usage.allocated : site->usage.live;
}

static struct site copy_with_change(struct site now, const struct site *base, struct view view) {
    now.usage.change_bytes =
        (int64_t)(get_measured_totals(&now, view).bytes - get_measured_totals(base, view).bytes);
    now.usage.change_blocks =
        (int64_t)(get_measured_totals(&now, view).blocks - get_measured_totals(base, view).blocks);
    return now;
}

/* Copies the stack, because the result holds no reference to the base snapshot. */
static struct site copy_as_empty(struct arena *arena, const struct site *base) {
    struct site site = site_make_empty();
    site.id = base->id;
    site.kind = base->kind;
    site.finding.caller = base->finding.caller;
    site.stack.complete = base->stack.complete;
    site.stack.depth = base->stack.depth;
    site.stack.frames = arena_array(arena, const struct frame *, base->stack.depth);
    for (size_t i = 0; i < base->stack.depth; i++) {
        struct frame *frame = arena_copy(arena, base->stack.frames[i], 1, sizeof(*frame));
        frame->function = arena_strdup(arena, frame->function);
        frame->file = arena_strdup(arena, frame->file);
        frame->module = arena_strdup(arena, frame->module);
        frame->build_id = arena_strdup(arena, frame->build_id);
        frame->aliases = frame->callee = nullptr;
        site.stack.frames[i] = frame;
    }
    return site;
}

static void compare_process(struct arena *arena, const struct process *base, struct process *now,
                            enum difference_kind kind, struct view view) {
    auto_free const struct site **base_matches = mem_alloc(base->site_count, sizeof(*base_matches));
    auto_free const struct site **now_matches = mem_alloc(now->site_count, sizeof(*now_matches));
    struct pairing pairing = {{base, now}, {base_matches, now_matches}};
    pair_sites(&pairing, SAME_ID);
    if (kind == DIFFERENCE_OTHER_TRACE) {
        pair_sites(&pairing, SAME_LINES);
        pair_sites(&pairing, SAME_FUNCTIONS);
    }

    size_t removed_count = 0;
    for (size_t i = 0; kind != DIFFERENCE_LAST_REPORT && i < base->site_count; i++)
        removed_count += !base_matches[i];
    struct site *sites = arena_array(arena, struct site, now->site_count + removed_count);
    size_t count = 0;
    for (; count < now->site_count; count++)
        sites[count] = copy_with_change(now->sites[count], now_matches[count], view);
    for (size_t i = 0; removed_count && i < base->site_count; i++)
        if (!base_matches[i])
            sites[count++] = copy_with_change(copy_as_empty(arena, &base->sites[i]), &base->sites[i], view);
    now->sites = sites;
    now->site_count = count;
    now->change_bytes = (int64_t)(now->live.bytes - base->live.bytes);
}

static bool has_same_name(const struct process *a, const struct process *b) {
    return a->comm && b->comm && strcmp(a->comm, b->comm) == 0;
}

/* Sets matches[n] to the base process that matches process n of now, and flags it in is_paired. */
static void pair_processes(const struct snapshot *base, const struct snapshot *now, enum difference_kind kind,
                           const struct process **matches, bool *is_paired) {
    bool is_single_pair = base->process_count == 1 && now->process_count == 1;
    for (int pass = 0; pass < (kind == DIFFERENCE_OTHER_TRACE ? 2 : 1); pass++)
        for (size_t n = 0; n < now->process_count; n++)
            for (size_t b = 0; b < base->process_count && !matches[n]; b++) {
                const struct process *old = &base->processes[b];
                const struct process *new = &now->processes[n];
                bool same =
                    kind != DIFFERENCE_OTHER_TRACE
                        ? old->instance == new->instance
                        : is_single_pair || (has_same_name(old, new) && (pass == 1 || old->pid == new->pid));
                if (same && !is_paired[b]) {
                    matches[n] = old;
                    is_paired[b] = true;
                }
            }
}

static struct process make_base_only_process(struct arena *arena, const struct process *base,
                                             uint32_t instance) {
    struct process process = process_make_empty();
    process.instance = instance;
    process.pid = base->pid;
    process.comm = arena_strdup(arena, base->comm);
    process.state = STATE_EXITED;
    process.mode = base->mode;
    process.sample_bytes = base->sample_bytes;
    process.max_sample_bytes = base->max_sample_bytes;
    warnings_add(&process.warnings, arena, WARNING(WARNING_ONLY_IN_BASE, base->pid));
    return process;
}

/* Without this warning, the result would appear as exact as the newer snapshot. */
static void warn_if_base_inexact(struct snapshot *result, const struct snapshot *base) {
    bool estimated = false;
    for (size_t i = 0; i < base->process_count; i++)
        estimated |= base->processes[i].mode != MODE_EXACT;
    if (estimated || base->dropped.events)
        warnings_add(
            &result->warnings, result->arena,
            WARNING(estimated ? WARNING_BASE_INEXACT : WARNING_BASE_DROPPED_EVENTS, base->dropped.events));
}

struct snapshot *difference_compute(const struct snapshot *base, struct snapshot *now,
                                    enum difference_kind kind, struct view view) {
    struct snapshot *result = select_derive_snapshot(now);
    result->difference = kind != DIFFERENCE_LAST_REPORT;
    if (!result->difference)
        view.scope = VIEW_LIVE;
    auto_free const struct process **matches = mem_alloc(now->process_count, sizeof(*matches));
    auto_free bool *is_paired = mem_alloc(base->process_count, sizeof(*is_paired));
    pair_processes(base, now, kind, matches, is_paired);

    const struct process empty_process = process_make_empty();
    uint32_t last_instance = 0;
    result->processes = arena_array(result->arena, struct process, now->process_count + base->process_count);
    for (size_t i = 0; i < now->process_count; i++) {
        result->processes[i] = now->processes[i];
        compare_process(result->arena, matches[i] ? matches[i] : &empty_process, &result->processes[i], kind,
                        view);
        last_instance = MAX_OF(last_instance, now->processes[i].instance);
    }
    /* Within one trace, a missing process was only omitted from the report and freed nothing. */
    if (kind != DIFFERENCE_OTHER_TRACE)
        return result;
    for (size_t i = 0; i < base->process_count; i++)
        if (!is_paired[i]) {
            struct process *process = &result->processes[result->process_count++];
            *process = make_base_only_process(result->arena, &base->processes[i], ++last_instance);
            compare_process(result->arena, &base->processes[i], process, kind, view);
        }
    warn_if_base_inexact(result, base);
    return result;
}
