#include "report/conclusion.h"

#include "report/evidence_text.h"
#include "report/finding_parts.h"
#include "report/label.h"
#include "report/text_page.h"
#include "report/warning_text.h"

static const char *format_location(struct arena *arena, const struct frame *frame) {
    struct label_buffer buffer;
    const char *name = label_format_short(frame, &buffer);
    if (!frame->function || !frame->file || !frame->line)
        return arena_strdup(arena, name);
    return arena_printf(arena, "%s (%s:%u)", name, text_basename(frame->file), frame->line);
}

const char *conclusion_format_culprit(struct arena *arena, const struct finding *finding) {
    const struct frame *frame = finding->culprit;
    if (finding->collected_heap)
        return arena_printf(arena, "the %s heap", finding->collected_heap);
    if (site_is_unsampled(finding_get_largest_site(finding)))
        return "unsampled allocations";
    if (!frame)
        return "an unknown location";
    const char *name = format_location(arena, frame);
    const struct site *site = finding_get_largest_site(finding);
    const struct frame *callee = site->stack.frames[site->finding.culprit - (site->finding.culprit > 1)];
    if (!frame->function && !frame->file && callee->function)
        return arena_printf(arena, "%s (calling %s)", name,
                            label_format_short(callee, &(struct label_buffer){0}));
    return name;
}

static const char *format_live_size(struct arena *arena, const struct snapshot *snapshot,
                                    const struct finding *finding) {
    const struct page page = {.timed = snapshot->generation_s > 0};
    struct units_text kept = units_format_size((double)finding->resident_bytes);
    bool resident = finding_get_largest_site(finding)->usage.resident_known;
    if (finding->thread_count)
        return arena_printf(arena, resident ? "%s with %s resident" : "%s",
                            text_format_count(finding->thread_count, "thread", "threads").text, kept.text);
    if (!kind_has_live(finding->kind))
        return arena_printf(arena, "%s %s", kept.text,
                            finding->kind == KIND_VM ? "of address space" : "of pages touched");
    if (!kind_is_mapping(finding->kind))
        return arena_strdup(
            arena, text_format_totals(
                       &page, (struct allocation_totals){finding->resident_bytes, finding->live.blocks},
                       sampling_error_get_margin(finding_get_sampling_error(finding)) > 0)
                       .text);
    struct formatted_text count =
        finding->kind == KIND_SHARED
            ? text_format_count(finding->live.blocks, "shared mapping", "shared mappings")
            : text_format_count(finding->live.blocks, "mapping", "mappings");
    if (!resident || finding->resident_bytes >= finding->live.bytes / 100 * 99)
        return arena_printf(arena, "%s in %s", kept.text, count.text);
    return arena_printf(arena, "%s resident of %s in %s", kept.text,
                        units_format_size((double)finding->live.bytes).text, count.text);
}

const char *conclusion_format_size(struct arena *arena, const struct snapshot *snapshot,
                                   const struct finding *finding) {
    const char *live = format_live_size(arena, snapshot, finding);
    if (finding->verdict != VERDICT_LEAK || finding->unreachable.blocks >= finding->live.blocks)
        return live;
    /* The verdict is from an earlier scan, whose totals only the evidence has. */
    if (!finding->unreachable.blocks)
        return arena_printf(arena, "part of %s", live);
    const struct page page = {.timed = snapshot->generation_s > 0};
    return arena_printf(arena, "%s, out of %s live",
                        text_format_totals(&page, finding->unreachable, finding->live_error_bytes > 0).text,
                        units_format_size((double)finding->live.bytes).text);
}

const char *conclusion_format_counts(struct arena *arena, struct verdict_counts counts) {
    struct formatted_text leaks = text_format_count(counts.leaks, "leak", "leaks");
    struct formatted_text growing = text_format_count(counts.growing, "growing finding", "growing findings");
    if (counts.leaks && counts.growing)
        return arena_printf(arena, "%s and %s", leaks.text, growing.text);
    return arena_strdup(arena, counts.growing ? growing.text : leaks.text);
}

const char *conclusion_format_rate(struct arena *arena, const struct snapshot *snapshot,
                                   const struct finding *finding) {
    if (!(finding->growth > 0))
        return nullptr;
    double threads = finding->thread_growth;
    if (threads > 0)
        return threads >= 1 ? arena_printf(arena, "+%.1f threads/s", threads)
                            : arena_printf(arena, "+%.1f threads/min", 60 * threads);
    const struct page page = {.timed = snapshot->generation_s > 0};
    bool partly = finding->resident_bytes < finding->live.bytes / 100 * 99;
    return arena_printf(arena, "%s%s", text_format_growth(&page, finding_get_resident_growth(finding)).text,
                        partly ? " resident" : "");
}

const char *conclusion_format_keeper(struct arena *arena, const struct finding *finding) {
    return format_location(arena, finding->keeper);
}

static const char *format_process_name(struct arena *arena, const struct process *process) {
    struct label_buffer buffer;
    return arena_strdup(arena, label_format_process(process, &buffer));
}

/* Returns a sentence, with a leading space, that counts the leaking findings after the first; or "". */
static const char *describe_other_findings(struct arena *arena, const struct snapshot *snapshot) {
    struct verdict_counts counts = findings_count_verdicts(snapshot);
    --*(snapshot->findings[0].verdict == VERDICT_LEAK ? &counts.leaks : &counts.growing);
    if (!counts.leaks && !counts.growing)
        return "";
    return arena_printf(arena, " The trace also has %s.", conclusion_format_counts(arena, counts));
}

static const char *describe_leak(struct arena *arena, const struct snapshot *snapshot) {
    const struct finding *finding = snapshot->findings;
    const struct process *process = finding->members[0].process;
    member_list processes = finding_list_processes(finding);
    const char *process_name =
        processes.count > 1 ? arena_printf(arena, "%s (%zu processes)",
                                           process->comm ? process->comm : "[unknown]", processes.count)
                            : format_process_name(arena, process);
    free(processes.items);
    bool running = process->state == STATE_RUNNING;
    const char *verb = finding->verdict == VERDICT_LEAK ? "has lost memory"
                       : running                        ? "keeps growing"
                                                        : "kept growing";
    const char *rate = conclusion_format_rate(arena, snapshot, finding);
    const char *kept = finding->keeper ? arena_printf(arena, " It is stored in %s.",
                                                      conclusion_format_keeper(arena, finding))
                                       : "";
    return arena_printf(arena, "%s %s in %s: %s%s%s.%s%s", process_name, verb,
                        conclusion_format_culprit(arena, finding),
                        conclusion_format_size(arena, snapshot, finding), rate ? ", " : "", rate ? rate : "",
                        kept, describe_other_findings(arena, snapshot));
}

static const char *describe_confidence(const struct snapshot *snapshot) {
    if (snapshot->diagnosis.is_incomplete)
        return ", but coverage was incomplete; see the warnings";
    bool is_sampled = snapshot->diagnosis.is_sampled;
    if (!snapshot->finding_count)
        return snapshot->filter || is_sampled ? "" : ": no allocation from the trace is still live";
    for (size_t i = 0; i < snapshot->finding_count; i++)
        if (snapshot->findings[i].suppressed_by && snapshot->findings[i].verdict >= VERDICT_GROWING)
            return ", apart from those that are suppressed";
    if (snapshot->findings[0].scanned)
        return ": the scan found no unreachable blocks";
    return snapshot->findings[0].verdict == VERDICT_UNKNOWN
               ? ", but some live allocations are not classified yet"
               : ": no traced site is growing";
}

static const char *describe_no_leak(struct arena *arena, const struct snapshot *snapshot) {
    const struct diagnosis *diagnosis = &snapshot->diagnosis;
    const struct finding *suspect = diagnosis->suspect;
    if (!diagnosis->growing && !suspect)
        return arena_printf(arena, "No leak has been found in %s%s.",
                            units_format_time(snapshot->elapsed_s).text, describe_confidence(snapshot));
    const char *opening = "No leak is confirmed yet.";
    if (diagnosis->growing)
        opening = arena_printf(arena, "The RSS of %s is rising by %s/s, and %s.",
                               format_process_name(arena, diagnosis->growing),
                               units_format_size(diagnosis->growing->rss_growth).text,
                               diagnosis->unexplained ? "the traced allocations do not account for it"
                                                      : "the trace is too short to attribute it");
    if (!suspect)
        return opening;
    return arena_printf(
        arena, "%s The suspect is %s, with %s: %s.", opening, conclusion_format_culprit(arena, suspect),
        conclusion_format_size(arena, snapshot, suspect), evidence_format(arena, suspect->evidence));
}

static const char *describe_detection_limit(struct arena *arena, const struct diagnosis *diagnosis) {
    if (!diagnosis->detection_limit_bytes)
        return diagnosis->is_sampled ? " Sampling can hide a small leak." : "";
    return arena_printf(arena, " Sampling can hide a leak smaller than about %s.",
                        units_format_size((double)diagnosis->detection_limit_bytes).text);
}

static const char *format_sentence(struct arena *arena, const struct snapshot *snapshot) {
    if (findings_count_leaking(snapshot))
        return describe_leak(arena, snapshot);
    if (snapshot->filtered_leaks)
        return arena_printf(arena, "The trace has %s, which %s excludes.",
                            text_format_count(snapshot->filtered_leaks, "leaking or growing finding",
                                              "leaking or growing findings")
                                .text,
                            snapshot->filter);
    if (!snapshot->process_count)
        return snapshot->final ? "No process has been traced." : "No process has been traced yet.";
    if (snapshot->generation_s <= 0)
        return "No location retains objects from consecutive GC generations.";
    return arena_printf(arena, "%s%s", describe_no_leak(arena, snapshot),
                        describe_detection_limit(arena, &snapshot->diagnosis));
}

struct conclusion conclusion_build(struct arena *arena, const struct snapshot *snapshot) {
    const struct diagnosis *diagnosis = &snapshot->diagnosis;
    return (struct conclusion){format_sentence(arena, snapshot),
                               diagnosis->unexplained ? warning_format_remedy(arena, diagnosis->unexplained)
                                                      : remedy_format(arena, &diagnosis->next_step)};
}
