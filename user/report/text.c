/* The human-readable report. This file selects the sections; text_*.c format them. */
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/hash.h"
#include "model/leaks.h"
#include "report/conclusion.h"
#include "report/format.h"
#include "report/text_page.h"

constexpr int DEFAULT_TOP = 10;
constexpr int MAX_FULL_ENDED = 5;
constexpr int MAX_FULL_WARNED = 2;
constexpr int MAX_BESIDE_FINDINGS = 4;
constexpr int MAX_BRIEF_PROCESSES = 20;
constexpr int RULE_WIDTH = 80;

struct ranked_process {
    const struct process *process;
    size_t leaks;
    double leak_growth;
    uint64_t listed; /* measured in the view, after filtering */
    bool brief;
};

static struct ranked_process rank_process(const struct process *process, struct view view) {
    struct leaks leaks = leaks_sum_process(process);
    struct ranked_process ranked = {process, leaks.site_count + process->unlisted_leaks, leaks.growth,
                                    .listed = process->unlisted_measure};
    for (size_t i = 0; i < process->site_count; i++)
        ranked.listed += view_measure_site(view, &process->sites[i]);
    return ranked;
}

static int compare_processes(const void *left, const void *right) {
    const struct ranked_process *a = left;
    const struct ranked_process *b = right;
    if (!a->leaks != !b->leaks)
        return a->leaks ? -1 : 1;
    if (a->leak_growth != b->leak_growth)
        return a->leak_growth > b->leak_growth ? -1 : 1;
    if ((a->process->state == STATE_RUNNING) != (b->process->state == STATE_RUNNING))
        return a->process->state == STATE_RUNNING ? -1 : 1;
    if (a->listed != b->listed)
        return a->listed > b->listed ? -1 : 1;
    return (a->process > b->process) - (a->process < b->process);
}

static void write_title(const struct page *page, size_t leaks) {
    static const char rule[RULE_WIDTH + 1] =
        "================================================================================";
    const struct snapshot *snapshot = page->snapshot;
    char when[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){snapshot->time_ms / 1000}, &local))
        strftime(when, sizeof(when), "%Y-%m-%d %H:%M:%S", &local);
    const char *kind = snapshot->difference ? "difference" : snapshot->final ? "final report" : "report";
    struct formatted_text title =
        page->timed
            ? text_format("%s at %s, after %s", kind, when, units_format_time(snapshot->elapsed_s).text)
            : text_format("%s at GC generation %u", snapshot->difference ? kind : "heap dump",
                          snapshot->generation);
    struct formatted_text finding =
        text_format(": %s", conclusion_format_counts(page->arena, findings_count_verdicts(snapshot)));
    int width = page_measure_width(title.text) + (leaks ? page_measure_width(finding.text) : 0) + 4;
    page_print(page, TEXT_DIM, "== ");
    page_print(page, TEXT_BOLD, "%s", title.text);
    if (leaks)
        page_print(page, TEXT_LEAK, "%s", finding.text);
    page_print(page, TEXT_DIM, " %.*s", MAX_OF(RULE_WIDTH - width, 2), rule);
    page_print(page, TEXT_PLAIN, "\n");
}

static void write_trace_warnings(const struct page *page) {
    const struct snapshot *snapshot = page->snapshot;
    if (snapshot->dropped.events || snapshot->dropped.stacks)
        page_print(page, TEXT_WARNING, "dropped: %s and %s since the start\n",
                   text_format_count(snapshot->dropped.events, "event", "events").text,
                   text_format_count(snapshot->dropped.stacks, "stack", "stacks").text);
    text_write_warnings(page, &snapshot->warnings, 0);
}

/* A script leaves dozens of ended processes, which would otherwise dominate every report. */
static void mark_brief_processes(const struct page *page, struct ranked_process *ranked) {
    const struct snapshot *snapshot = page->snapshot;
    size_t full_slots = snapshot->final || snapshot->difference ? MAX_FULL_ENDED : 0;
    full_slots = page->view.sites ? full_slots : MAX_FULL_WARNED;
    for (size_t i = 0; snapshot->process_count > 1 && i < snapshot->process_count; i++) {
        const struct process *process = ranked[i].process;
        bool is_empty = process->site_count == 0 && process->warnings.count == 0;
        /* Findings already name their processes, so only a process with warnings gets more than one line. */
        if (!page->view.sites) {
            ranked[i].brief = !process->warnings.count || full_slots == 0;
            full_slots -= !ranked[i].brief;
            continue;
        }
        if (ranked[i].leaks)
            continue;
        if (process->state == STATE_RUNNING)
            ranked[i].brief = is_empty && snapshot->process_count > MAX_BRIEF_PROCESSES;
        else if (is_empty || full_slots == 0)
            ranked[i].brief = true;
        else
            full_slots--;
    }
}

static void write_brief_processes(const struct page *page, const struct ranked_process *ranked) {
    const struct snapshot *snapshot = page->snapshot;
    uint64_t others = snapshot->omitted.processes;
    struct allocation_totals others_live = snapshot->omitted.live;
    size_t shown = 0;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        if (!ranked[i].brief)
            continue;
        if (shown == 0)
            page_print(page, TEXT_BOLD, "\n%s",
                       page->view.sites ? "Other processes (-f json has their details)\n" : "");
        if (shown++ < (page->view.sites || page->view.show_all ? MAX_BRIEF_PROCESSES : MAX_BESIDE_FINDINGS)) {
            text_write_process_briefly(page, ranked[i].process);
        } else {
            others++;
            allocation_totals_add(&others_live, ranked[i].process->live);
        }
    }
    if (others)
        page_print(page, TEXT_PLAIN, "%s  and %s with %s\n", shown ? "" : "\n",
                   text_format_count(others, "more process", "more processes").text,
                   text_format_totals(page, others_live, false).text);
}

static void write_conclusion(const struct page *page, struct conclusion conclusion, bool leaks) {
    const struct snapshot *snapshot = page->snapshot;
    page_print_wrapped(page, leaks ? TEXT_LEAK : TEXT_BOLD, 0, conclusion.sentence);
    if (snapshot->filter && (leaks || !snapshot->filtered_leaks))
        page_print(page, TEXT_WARNING, "Only allocations that match %s are shown%s.\n", snapshot->filter,
                   snapshot->filtered_leaks
                       ? text_format(", which excludes %s",
                                     text_format_count(snapshot->filtered_leaks, "leak", "leaks").text)
                             .text
                       : "");
}

static void write_processes(const struct page *page, struct ranked_process *ranked) {
    const struct snapshot *snapshot = page->snapshot;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        if (ranked[i].brief)
            continue;
        page_print(page, TEXT_PLAIN, "\n");
        text_write_summary(page, ranked[i].process);
        if (page->view.sites)
            text_write_sites(page, ranked[i].process);
        if (!page->timed)
            text_write_classes(page, ranked[i].process);
    }
    write_brief_processes(page, ranked);
}

/* Hashes the leaking findings, the warnings and the trace modes; a change triggers a full report. */
static uint64_t hash_report_state(const struct snapshot *snapshot) {
    uint64_t sum = 1 + (snapshot->dropped.events > 0);
    for (size_t i = 0; i < findings_count_leaking(snapshot); i++)
        sum += hash_word(snapshot->findings[i].id + snapshot->findings[i].verdict + (i ? 0U : VERDICT_COUNT));
    for (size_t i = 0; i < snapshot->warnings.count; i++)
        sum += hash_text(snapshot->warnings.items[i].code, 0);
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++) {
        sum += process->mode * hash_word(process->instance) * (process->state == STATE_RUNNING);
        for (size_t i = 0; i < process->warnings.count; i++)
            sum += hash_text(process->warnings.items[i].code, process->instance);
    }
    return sum;
}

/* *state is the previous report's hash, and is updated. */
static bool has_state_changed(const struct snapshot *snapshot, uint64_t *state) {
    uint64_t hash = hash_report_state(snapshot);
    bool same = state && *state == hash;
    if (state)
        *state = hash;
    return !same || snapshot->final;
}

static void write_update(const struct page *page, const struct ranked_process *ranked) {
    text_write_leaks_briefly(page);
    for (size_t i = 0; i < MIN_OF(page->snapshot->process_count, 2U); i++)
        text_write_process_briefly(page, ranked[i].process);
}

static int write_report(FILE *file, const struct snapshot *snapshot, struct view view, void *state,
                        bool colour) {
    scoped(arena_free) struct arena *arena = arena_new();
    bool timed = snapshot->generation_s > 0;
    /* Findings cover only current live bytes, and a heap dump has no callers to group by. */
    view.sites |=
        view.scope == VIEW_ALLOCATED || view.weight == WEIGHT_BLOCKS || snapshot->difference || !timed;
    struct conclusion conclusion =
        snapshot->difference ? (struct conclusion){0} : conclusion_build(arena, snapshot);
    const struct page *page = &(struct page){file, snapshot, view, colour, timed, arena};
    auto_free struct ranked_process *ranked = mem_alloc(snapshot->process_count, sizeof(*ranked));
    bool estimates = false;
    for (size_t i = 0; i < snapshot->process_count; i++) {
        ranked[i] = rank_process(&snapshot->processes[i], view);
        estimates |= process_was_sampled(&snapshot->processes[i]);
    }
    qsort(ranked, snapshot->process_count, sizeof(*ranked), compare_processes);
    mark_brief_processes(page, ranked);

    size_t leaks = findings_count_leaking(snapshot) + snapshot->unlisted_leaks;
    write_title(page, leaks);
    if (conclusion.sentence)
        write_conclusion(page, conclusion, leaks);
    if (!has_state_changed(snapshot, state) && !view.sites) {
        write_update(page, ranked);
        return 0;
    }
    if (conclusion.next_step) {
        page_print(page, TEXT_BOLD, "Next: ");
        page_print_wrapped(page, TEXT_PLAIN, (int)strlen("Next: "), conclusion.next_step);
    }
    write_trace_warnings(page);
    if (!view.sites && (leaks || snapshot->final || snapshot->filter || page->view.show_all))
        text_write_findings(page);
    write_processes(page, ranked);
    if (estimates)
        page_print(page, TEXT_DIM,
                   "%s~ is an estimate from samples, and +/- or < its 95%% confidence interval.\n",
                   view.sites ? "\n" : "  ");
    page_print(page, TEXT_PLAIN, "\n");
    return 0;
}

static int write_plain_report(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    return write_report(file, snapshot, view, state, false);
}

static int write_colour_report(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    return write_report(file, snapshot, view, state, true);
}

static void *report_state_new(void) {
    return mem_new(uint64_t);
}

const struct format format_text = {
    .name = "text",
    .extensions = {".txt"},
    .default_top = DEFAULT_TOP,
    .state_new = report_state_new,
    .state_free = free,
    .write = write_plain_report,
    .write_in_colour = write_colour_report,
};
