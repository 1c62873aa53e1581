/* The entries of the text report: one for each finding. */
#include <string.h>

#include "model/explanation.h"
#include "report/conclusion.h"
#include "report/evidence_text.h"
#include "report/finding_parts.h"
#include "report/label.h"
#include "report/source_line.h"
#include "report/text_page.h"

constexpr int INDENT = 5;
constexpr int LABEL_WIDTH = 10;
constexpr int STACK_ROWS = 7;
constexpr int MAX_NAME_COLUMN = 44;
constexpr int NAMED_THREADS = 2;
constexpr int NAMED_PROCESSES = 6;
constexpr int FULL_LEAKS = 3;
constexpr int FULL_OTHERS = 3;

static void write_label(const struct page *page, const char *label) {
    page_print(page, TEXT_DIM, "%*s%-*s", INDENT, "", LABEL_WIDTH, label);
}

static void write_heading(const struct page *page, const struct finding *finding) {
    const char *rate = finding->verdict >= VERDICT_GROWING
                           ? conclusion_format_rate(page->arena, page->snapshot, finding)
                           : nullptr;
    page_print(page, TEXT_DIM, "%3zu  ", (size_t)(finding - page->snapshot->findings) + 1);
    page_print(page, page_get_verdict_style(finding->verdict, finding->suppressed_by), "%-*s", LABEL_WIDTH,
               finding->suppressed_by ? "suppressed " : verdict_names[finding->verdict]);
    page_print(page, TEXT_BOLD, "%s", conclusion_format_size(page->arena, page->snapshot, finding));
    struct sampling_error error = finding_get_sampling_error(finding);
    if (sampling_error_get_margin(error) > 0)
        page_print(page, TEXT_PLAIN, " (%s)", text_format_error(error, finding->live.bytes).text);
    if (rate)
        page_print(page, finding->suppressed_by ? TEXT_PLAIN : TEXT_LEAK, ", %s", rate);
}

static void write_brief_finding(const struct page *page, const struct finding *finding) {
    write_heading(page, finding);
    page_print(page, TEXT_PLAIN, ", in %s\n", conclusion_format_culprit(page->arena, finding));
}

static void write_processes(const struct page *page, const struct finding *finding) {
    member_list list = finding_list_processes(finding);
    write_label(page, list.count == 1 ? "process" : "processes");
    page_print(page, TEXT_PLAIN, "%s, pid", page_get_process_title(page, list.items[0].process));
    for (size_t i = 0; i < MIN_OF(list.count, (size_t)NAMED_PROCESSES); i++)
        page_print(page, TEXT_PLAIN, "%s %d", i ? "," : "", list.items[i].process->pid);
    if (list.count > NAMED_PROCESSES)
        page_print(page, TEXT_PLAIN, " and %s more", units_format_count(list.count - NAMED_PROCESSES).text);
    page_print(page, TEXT_PLAIN, "\n");
    free(list.items);
}

static void write_threads(const struct page *page, const struct finding *finding) {
    thread_part_list list = finding_list_threads(finding);
    double resident = finding->live.bytes ? (double)finding->resident_bytes / (double)finding->live.bytes : 1;
    /* For single-threaded processes, the pids already identify the threads. */
    bool show_threads = list.count && !site_is_unsampled(finding_get_largest_site(finding)) &&
                        (page->snapshot->process_count == 1 || list.items[0].process->thread_count > 1);
    for (size_t i = 0; show_threads && i < MIN_OF(list.count, (size_t)NAMED_THREADS); i++) {
        const struct thread_part *part = &list.items[i];
        if (i == 0)
            write_label(page, list.count == 1 ? "thread" : "threads");
        page_print(page, TEXT_PLAIN, "%s%s", i ? ", " : "",
                   text_format_thread(part->process, &part->thread).text);
        if (list.count > 1 && !part->thread.ended && finding->verdict >= VERDICT_GROWING &&
            finding->growth > 0 && part->growth >= 0)
            page_print(page, TEXT_PLAIN, " %s", text_format_growth(page, part->growth * resident).text);
        else if (list.count > 1)
            page_print(page, TEXT_PLAIN, " %s",
                       units_format_size((double)part->thread.live.bytes * resident).text);
    }
    if (show_threads && list.count > NAMED_THREADS)
        page_print(page, TEXT_PLAIN, ", and %s more", units_format_count(list.count - NAMED_THREADS).text);
    if (show_threads)
        page_print(page, TEXT_PLAIN, "\n");
    free(list.items);
}

static void write_source(const struct page *page, const struct finding *finding, const struct frame *frame) {
    const char *line =
        source_read_line(page->arena, finding->members[0].process, finding_get_largest_site(finding), frame);
    if (!line)
        return;
    write_label(page, "");
    page_print(page, TEXT_DIM, "  %u | ", frame->line);
    page_print(page, TEXT_BOLD, "%s\n", line);
}

static void write_frame(const struct page *page, const struct frame *frame, enum text_style style,
                        int name_column) {
    struct label_buffer buffer;
    const char *name = label_format_short(frame, &buffer);
    int padding = MAX_OF(name_column - page_measure_width(name), 0) + 2;
    page_print(page, style, "%s", name);
    const char *location =
        frame->function && style != TEXT_DIM ? label_format_location(frame, &buffer) : nullptr;
    if (location)
        page_print(page, TEXT_LOCATION, "%*s%s", padding, "", location);
}

static void write_stack(const struct page *page, const struct finding *finding) {
    const struct site *site = finding_get_largest_site(finding);
    size_t culprit = site->finding.culprit;
    folded_stack stack = finding_fold_frames(finding, STACK_ROWS - (finding->keeper ? 2 : 0));
    int name_column = 0;
    for (size_t i = 0; i < stack.count; i++) {
        struct label_buffer buffer;
        int width = page_measure_width(label_format_short(site->stack.frames[stack.items[i].index], &buffer));
        name_column = MAX_OF(name_column, width <= MAX_NAME_COLUMN ? width : 0);
    }
    for (size_t i = 0; i < stack.count; i++) {
        size_t index = stack.items[i].index;
        write_label(page, index == culprit ? (finding->keeper ? "allocated" : "culprit") : i ? "" : "stack");
        write_frame(page, site->stack.frames[index],
                    index == culprit               ? TEXT_BOLD
                    : index < site->finding.caller ? TEXT_DIM
                                                   : TEXT_PLAIN,
                    name_column);
        if (stack.items[i].folded)
            page_print(page, TEXT_DIM, "  (via %s)",
                       text_format_count(stack.items[i].folded, "frame", "frames").text);
        if (i + 1 == stack.count && !site->stack.complete && page->timed && index + 1 == site->stack.depth)
            page_print(page, TEXT_WARNING, "  (stack truncated)");
        page_print(page, TEXT_PLAIN, "\n");
        if (index == culprit)
            write_source(page, finding, site->stack.frames[index]);
    }
    if (finding->keeper) {
        write_label(page, "stored in");
        write_frame(page, finding->keeper, TEXT_BOLD, name_column);
        page_print(page, TEXT_PLAIN, "\n");
        write_source(page, finding, finding->keeper);
    }
    free(stack.items);
}

static void write_full_finding(const struct page *page, const struct finding *finding) {
    page_print(page, TEXT_PLAIN, "\n");
    write_heading(page, finding);
    if (finding->member_count > 1)
        page_print(page, TEXT_DIM, ", from %s sites", units_format_count(finding->member_count).text);
    page_print(page, TEXT_PLAIN, "\n");
    if (page->snapshot->process_count > 1)
        write_processes(page, finding);
    write_threads(page, finding);
    const char *evidence = finding->suppressed_by
                               ? arena_printf(page->arena, "matches %s", finding->suppressed_by)
                               : evidence_format(page->arena, finding->evidence);
    if (evidence) {
        write_label(page, "evidence");
        page_print_wrapped(page, TEXT_PLAIN, INDENT + LABEL_WIDTH, evidence);
    }
    if (finding->held_by.count) {
        write_label(page, "held by");
        page_print_wrapped(page, TEXT_PLAIN, INDENT + LABEL_WIDTH,
                           path_describe(page->arena, finding->held_by));
    }
    if (!finding->collected_heap)
        write_stack(page, finding);
}

static void write_unlisted_findings(const struct page *page, size_t shown) {
    const struct snapshot *snapshot = page->snapshot;
    size_t count = snapshot->finding_count - shown + snapshot->unlisted_findings;
    size_t leaks = findings_count_leaking(snapshot) - MIN_OF(shown, findings_count_leaking(snapshot)) +
                   snapshot->unlisted_leaks;
    uint64_t bytes = snapshot->unlisted_bytes;
    for (size_t i = shown; i < snapshot->finding_count; i++)
        bytes += snapshot->findings[i].resident_bytes;
    if (!count || (page->view.scope == VIEW_LEAKS && !leaks))
        return;
    page_print(page, TEXT_DIM, "%*sand %s with %s, ", INDENT, "",
               text_format_count(count, "other", "others").text, units_format_size((double)bytes).text);
    if (leaks)
        page_print(page, TEXT_LEAK, "%s of them leaking or growing", units_format_count(leaks).text);
    else
        page_print(page, TEXT_DIM, "no confirmed leak");
    page_print(page, TEXT_DIM, "; --top all lists them\n");
}

void text_write_findings(const struct page *page) {
    const struct snapshot *snapshot = page->snapshot;
    size_t leaks = findings_count_leaking(snapshot);
    bool only_leaks = page->view.scope == VIEW_LEAKS || (leaks && !page->view.show_all);
    size_t shown = only_leaks ? leaks : snapshot->finding_count;
    bool was_full = true;
    for (size_t i = 0; i < shown; i++) {
        const struct finding *finding = &snapshot->findings[i];
        /* A finding below 1% of the first one's bytes gets one line, unless a scan proved it a leak. */
        bool full = page->view.show_all || finding->verdict == VERDICT_LEAK ||
                    (i < (leaks ? FULL_LEAKS : FULL_OTHERS) &&
                     finding->resident_bytes >= snapshot->findings[0].resident_bytes / 100);
        if (full)
            write_full_finding(page, finding);
        else if (was_full && !leaks)
            page_print(page, TEXT_PLAIN, "\n");
        if (!full)
            write_brief_finding(page, finding);
        was_full = full;
    }
    write_unlisted_findings(page, shown);
}

void text_write_leaks_briefly(const struct page *page) {
    for (size_t i = 1; i < MIN_OF(findings_count_leaking(page->snapshot), (size_t)FULL_LEAKS); i++)
        write_brief_finding(page, &page->snapshot->findings[i]);
}
