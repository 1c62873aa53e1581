#include "watch/journal.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>

#include "analysis/findings.h"
#include "analysis/select.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "export/merge.h"
#include "model/explanation.h"
#include "report/conclusion.h"
#include "report/evidence_text.h"
#include "report/finding_parts.h"
#include "report/label.h"
#include "report/warning_text.h"

/* Frames per stack in the journal. The recording has the full stack. */
constexpr int MAX_FRAMES = 16;

struct entry {
    const struct journal *journal;
    int level;
    struct arena *arena;
};

bool journal_is_connected(int fd) {
    struct stat status;
    const char *stream = getenv("JOURNAL_STREAM");
    if (!stream || fstat(fd, &status) < 0)
        return false;
    auto_free char *stream_id = mem_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return strcmp(stream, stream_id) == 0;
}

static PRINTF_LIKE(2) void write_line(const struct entry *entry, const char *format, ...) {
    FILE *file = entry->journal->file;
    va_list arguments;
    va_start(arguments, format);
    if (entry->journal->prefix_priority)
        (void)fprintf(file, "<%d>", entry->level);
    (void)vfprintf(file, format, arguments);
    (void)fputc('\n', file);
    va_end(arguments);
}

static const char *format_rate(struct arena *arena, double bytes_per_s) {
    if (fabs(bytes_per_s) < KIB)
        return arena_printf(arena, "%s/h", units_format_size(bytes_per_s * 3600).text);
    return arena_printf(arena, "%s/s", units_format_size(bytes_per_s).text);
}

static const char *format_count(struct arena *arena, uint64_t count, const char *singular,
                                const char *plural) {
    return arena_printf(arena, "%s %s", units_format_count(count).text, count == 1 ? singular : plural);
}

static const char *format_process(struct arena *arena, const struct process *process, size_t count) {
    struct label_buffer buffer;
    const char *name = label_format_process(process, &buffer);
    if (count > 1)
        name = arena_printf(arena, "%s and %s", name,
                            format_count(arena, count - 1, "other worker", "other workers"));
    if (process->pod)
        return arena_printf(arena, "%s in container %s of pod %s/%s", name, process->container_name ?: "?",
                            process->namespace, process->pod);
    if (process->container && *process->container) {
        /* Abbreviates a 64-digit container id to 12 digits, as Docker does. */
        int id_length = strlen(process->container) == 64 ? 12 : TEXT_MAX_NAME;
        return arena_printf(arena, "%s in container %.*s", name, id_length, process->container);
    }
    if (process->unit && *process->unit)
        return arena_printf(arena, "%s in %s", name, process->unit);
    return arena_strdup(arena, name);
}

static const char *format_frame(struct arena *arena, const struct frame *frame) {
    struct label_buffer buffer;
    const char *name = label_format_short(frame, &buffer);
    if (frame->function && frame->file && frame->line)
        return arena_printf(arena, "%s (%s:%" PRIu32 ")", name, text_basename(frame->file), frame->line);
    if (frame->function && frame->module)
        return arena_printf(arena, "%s (%s)", name, text_basename(frame->module));
    return arena_strdup(arena, name);
}

static bool is_relevant_site(const struct outcome *outcome, bool has_cause, const struct site *site) {
    if (outcome->kind == OUTCOME_FAULTS)
        return site->kind == KIND_FAULTS && !site->analysis.suppressed_by;
    return !has_cause || site_has_leaking_finding(site);
}

/* Returns a snapshot of only the outcomes' processes and relevant sites, with findings recomputed. */
static struct snapshot *merge_evidence(const struct outcome *outcomes, size_t count) {
    auto_free struct merge_input *parts = mem_alloc(count, sizeof(*parts));
    for (size_t i = 0; i < count; i++)
        parts[i] = (struct merge_input){outcomes[i].snapshot, outcomes[i].process};
    struct snapshot *merged = merge_snapshots(parts, count, 0);
    for (size_t i = 0; i < count; i++) {
        const struct process *original = outcomes[i].process;
        struct process *process = &merged->processes[i];
        bool has_cause = outcome_get_cause(&outcomes[i]);
        process->sites = arena_array(merged->arena, struct site, original->site_count);
        process->site_count = 0;
        for (size_t j = 0; j < original->site_count; j++)
            if (is_relevant_site(&outcomes[i], has_cause, &original->sites[j]))
                process->sites[process->site_count++] = original->sites[j];
    }
    findings_rank(merged, SIZE_MAX);
    return merged;
}

static const char *format_culprit(struct arena *arena, const struct snapshot *merged) {
    return merged->finding_count ? conclusion_format_culprit(arena, merged->findings) : "an unknown location";
}

static const char *format_leak(struct arena *arena, const struct snapshot *merged) {
    size_t count = findings_count_leaking(merged);
    double growth = 0;
    for (size_t i = 0; i < count; i++)
        growth += fmax(finding_get_resident_growth(&merged->findings[i]), 0);
    const char *text =
        arena_printf(arena, "%s from %s", format_rate(arena, growth), format_culprit(arena, merged));
    return count > 1 ? arena_printf(arena, "%s and %s", text,
                                    format_count(arena, count - 1, "other location", "other locations"))
                     : text;
}

static double sum_growth(const struct outcome *outcomes, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += outcomes[i].bytes_per_s;
    return sum;
}

static const char *format_headline(const struct outcome *outcomes, const struct snapshot *merged) {
    struct arena *arena = merged->arena;
    size_t count = merged->process_count;
    const char *name = format_process(arena, outcomes->process, count);
    const char *plural = count > 1 ? "" : "s";
    const char *gain = format_rate(arena, sum_growth(outcomes, count));
    const char *end = outcomes->kind == OUTCOME_OOM_KILLED ? count > 1 ? "were OOM-killed" : "was OOM-killed"
                      : outcomes->process->state == STATE_EXECED ? "called exec"
                                                                 : "exited";
    switch (outcomes->kind) {
    case OUTCOME_LEAK:
        return arena_printf(arena, "leak: %s keep%s %s", name, plural, format_leak(arena, merged));
    case OUTCOME_FAULTS:
        return arena_printf(arena, "growth: %s gain%s %s; most page faults are in %s", name, plural, gain,
                            format_culprit(arena, merged));
    case OUTCOME_UNEXPLAINED:
        return arena_printf(arena, "unexplained: %s gains %s, but no call stack accounts for it", name, gain);
    case OUTCOME_STABILIZED:
        return arena_printf(arena, "cleared: %s stabilized at %s", name,
                            units_format_size((double)outcomes->process->anonymous_bytes).text);
    case OUTCOME_ENDED:
    case OUTCOME_OOM_KILLED:
        if (outcome_get_cause(outcomes))
            return arena_printf(arena, "last report: %s %s; %s kept %s", name, end, count > 1 ? "they" : "it",
                                format_leak(arena, merged));
        return arena_printf(arena, "last report: %s %s; no site was found to be growing", name, end);
    case OUTCOME_INTERRUPTED:
        break;
    }
    return arena_printf(arena, "interrupted: no verdict was reached on %s", name);
}

static const char *format_trace_mode(struct arena *arena, const struct process *process) {
    if (process->mode == MODE_FAULTS)
        return "by page faults";
    const char *suffix = process->backend == BACKEND_HOOK ? " (inline hooks)" : "";
    if (!process->sample_bytes)
        return arena_printf(arena, "exactly%s", suffix);
    return arena_printf(arena, "with one sample per %s%s",
                        units_format_size((double)process->sample_bytes).text, suffix);
}

static void write_context(const struct entry *entry, const struct outcome *outcome, size_t count) {
    const struct process *process = outcome->process;
    struct arena *arena = entry->arena;
    uint64_t bytes = 0;
    uint64_t shared = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += outcome[i].process->anonymous_bytes;
        shared += outcome[i].process->shared_mapped_bytes;
    }
    const char *memory = arena_strdup(arena, units_format_size((double)bytes).text);
    if (shared)
        memory = arena_printf(arena, "%s and %s of new shared mappings", memory,
                              units_format_size((double)shared).text);
    if (sum_growth(outcome, count) > 0)
        memory =
            arena_printf(arena, "%s, gaining %s", memory, format_rate(arena, sum_growth(outcome, count)));
    if (process->state == STATE_RUNNING && isfinite(process->time_to_limit_s))
        memory = arena_printf(arena, "%s, reaching its limit in %s", memory,
                              units_format_time(process->time_to_limit_s).text);
    write_line(entry, "  memory: %s", memory);
    double traced_s =
        outcome->snapshot->elapsed_s - process->first_generation * outcome->snapshot->generation_s;
    const char *overhead = isfinite(process->overhead_percent)
                               ? arena_printf(arena, ", at %.1f%% overhead", process->overhead_percent)
                               : "";
    write_line(entry, "  traced: %s %s%s", units_format_time(traced_s).text,
               format_trace_mode(arena, process), overhead);
    if (process->mode == MODE_FAULTS)
        write_line(entry,
                   "  note: page-fault stacks show where memory was first touched, whether or not it was "
                   "freed later");
}

static const char *format_largest_thread(struct arena *arena, const struct finding *finding) {
    thread_part_list threads = finding_list_threads(finding);
    auto_free struct thread_part *largest = threads.items;
    if (!threads.count || !largest->thread.name)
        return "";
    return arena_printf(arena, ", %s thread %s (%" PRId32 ")", threads.count > 1 ? "most in" : "in",
                        largest->thread.name, largest->thread.tid);
}

static void write_stack(const struct entry *entry, const struct finding *finding) {
    const struct site *site = finding_get_largest_site(finding);
    folded_stack stack = finding_fold_frames(finding, MAX_FRAMES);
    for (size_t i = 0; i < stack.count; i++)
        write_line(entry, "       %s", format_frame(entry->arena, site->stack.frames[stack.items[i].index]));
    free(stack.items);
    if (!site->stack.complete)
        write_line(entry, "       (the stack is incomplete)");
}

static void write_finding(const struct entry *entry, const struct snapshot *merged, size_t index) {
    const struct finding *finding = &merged->findings[index];
    struct arena *arena = entry->arena;
    bool leaking = finding_is_leaking(finding) && kind_has_live(finding->kind);
    write_line(
        entry, "  #%zu %s: %s%s%s", index + 1,
        finding->kind == KIND_FAULTS ? "page faults"
        : finding->suppressed_by     ? "suppressed"
                                     : verdict_names[finding->verdict],
        conclusion_format_size(arena, merged, finding),
        leaking && finding->growth > 0
            ? arena_printf(arena, ", gaining %s", format_rate(arena, finding_get_resident_growth(finding)))
            : "",
        format_largest_thread(arena, finding));
    if (leaking && finding->evidence)
        write_line(entry, "     evidence: %s", evidence_format(arena, finding->evidence));
    if (finding->keeper)
        write_line(entry, "     kept by: %s", format_frame(arena, finding->keeper));
    if (finding->held_by.count)
        write_line(entry, "     held by: %s", path_describe(arena, finding->held_by));
    write_stack(entry, finding);
}

static void write_warnings(const struct entry *entry, const struct warnings *warnings) {
    for (size_t i = 0; i < warnings->count; i++) {
        auto_free char *message = warning_format(&warnings->items[i]);
        write_line(entry, "  warning: %s", message);
    }
}

static void write_details(const struct entry *entry, const struct outcome *outcomes,
                          const struct snapshot *listed) {
    const struct process *process = outcomes->process;
    write_context(entry, outcomes, listed->process_count);
    auto_free char *breakdown = outcomes->breakdown && outcomes->kind == OUTCOME_UNEXPLAINED
                                    ? mem_strdup(outcomes->breakdown)
                                    : nullptr;
    for (char *rest = breakdown; rest;)
        write_line(entry, "  %s", strsep(&rest, "\n"));
    /* For a running process without a cause, list only leaking findings. Otherwise list all findings. */
    size_t count = outcome_get_cause(outcomes) || process->state != STATE_RUNNING
                       ? listed->finding_count
                       : findings_count_leaking(listed);
    size_t top = entry->journal->top ? MIN_OF(entry->journal->top, count) : count;
    for (size_t i = 0; i < top; i++)
        write_finding(entry, listed, i);
    if (top < count)
        write_line(entry, "  and %s",
                   format_count(entry->arena, count - top, "more finding", "more findings"));
    write_warnings(entry, &listed->warnings);
    write_warnings(entry, &process->warnings);
    if (listed->dropped.events || listed->dropped.stacks)
        write_line(entry, "  warning: %s events and %s stacks were dropped",
                   units_format_count(listed->dropped.events).text,
                   units_format_count(listed->dropped.stacks).text);
}

static void write_json(const struct journal *journal, struct snapshot *merged) {
    scoped(snapshot_unref) struct snapshot *selected =
        select_sites(merged, &(struct selection){.top = journal->top});
    (void)journal->format->write(journal->file, selected, (struct view){0}, nullptr);
}

void journal_write_outcomes(const struct journal *journal, const struct outcome *outcomes, size_t count) {
    scoped(snapshot_unref) struct snapshot *merged = merge_evidence(outcomes, count);
    bool ended = outcomes->process->state != STATE_RUNNING;
    bool is_warning = outcome_get_cause(outcomes) || outcomes->kind == OUTCOME_OOM_KILLED;
    bool brief = outcomes->kind == OUTCOME_STABILIZED || outcomes->kind == OUTCOME_INTERRUPTED;
    struct entry entry = {journal, is_warning ? LOG_WARNING : brief ? LOG_INFO : LOG_NOTICE, merged->arena};
    const char *recording = outcomes->recording;

    if (journal->format != &format_text) {
        log_info("%s%s%s", format_headline(outcomes, merged), recording ? "; recorded in " : "",
                 recording ? recording : "");
        if (outcomes->breakdown && outcomes->kind == OUTCOME_UNEXPLAINED)
            log_info("%.*s", (int)strcspn(outcomes->breakdown, "\n"), outcomes->breakdown);
        merged->final = outcomes->snapshot->final || ended;
        if (is_warning || ended)
            write_json(journal, merged);
    } else {
        write_line(&entry, "%s", format_headline(outcomes, merged));
        if (!brief)
            write_details(&entry, outcomes, merged);
        if (recording)
            write_line(&entry, "  more: unfreed report %s", recording);
    }
    (void)fflush(journal->file);
}

static void write_status(const struct journal *journal, const struct service_metrics *stats,
                         struct outcome *outcomes, size_t count) {
    scoped(arena_free) struct arena *arena = arena_new();
    const char **headlines = arena_array(arena, const char *, count);
    size_t entry_count = 0;
    for (size_t first = 0, group_size = 0; first < count; first += group_size) {
        group_size = outcome_group_equivalent(&outcomes[first], count - first);
        scoped(snapshot_unref) struct snapshot *merged = merge_evidence(&outcomes[first], group_size);
        headlines[entry_count++] = arena_strdup(arena, format_headline(&outcomes[first], merged));
    }
    struct entry entry = {journal, entry_count ? LOG_NOTICE : LOG_INFO, arena};
    write_line(&entry, "status: %s; watching %s, %" PRIu64 " growing, %" PRIu64 " being traced",
               entry_count ? format_count(arena, entry_count, "finding", "findings") : "no leaks found",
               format_count(arena, stats->processes, "process", "processes"), stats->growing, stats->tracing);
    for (size_t i = 0; i < entry_count; i++)
        write_line(&entry, "  %s", headlines[i]);
}

void journal_write_status(const struct journal *journal, const struct service_metrics *stats,
                          struct outcome *outcomes, size_t count) {
    if (journal->format == &format_text) {
        write_status(journal, stats, outcomes, count);
    } else {
        scoped(snapshot_unref) struct snapshot *merged = merge_evidence(outcomes, count);
        merged->time_ms = (int64_t)time(nullptr) * 1000;
        merged->dropped.events = stats->dropped_events;
        merged->dropped.stacks = stats->dropped_stacks;
        write_json(journal, merged);
    }
    (void)fflush(journal->file);
}
