#include "top/pane.h"

#include <curses.h>
#include <math.h>

#include "base/units.h"
#include "model/explanation.h"
#include "report/conclusion.h"
#include "report/evidence_text.h"
#include "report/finding_parts.h"
#include "report/label.h"
#include "report/warning_text.h"
#include "top/text.h"

struct pane {
    int y, height;
    size_t first, lines;
};

/* Returns an off-screen cursor, which writes nothing, for a line that is scrolled out of view. */
static struct screen_cursor begin_line(struct pane *pane) {
    size_t line = pane->lines++;
    bool visible = line >= pane->first && line - pane->first < (size_t)pane->height;
    return (struct screen_cursor){.y = visible ? pane->y + (int)(line - pane->first) : -1, .x = 1};
}

static void write_paragraph(struct pane *pane, enum top_style style, const char *text) {
    for (size_t length; text && *text; text += length) {
        struct screen_cursor cursor = begin_line(pane);
        length = top_find_line_break(text, COLS - cursor.x);
        cursor_printf(&cursor, style, "%.*s", (int)length, text);
    }
}

static void write_warnings(struct pane *pane, const struct process *process,
                           const struct warnings *warnings) {
    struct label_buffer buffer;
    for (size_t i = 0; i < warnings->count; i++) {
        auto_free char *message = warning_format(&warnings->items[i]);
        auto_free char *text =
            mem_printf("%s: %s", process ? label_format_process(process, &buffer) : "warning", message);
        write_paragraph(pane, STYLE_GROWING, text);
    }
}

static void write_totals(struct screen_cursor *cursor, const char *name, struct allocation_totals totals) {
    cursor_printf(cursor, STYLE_FAINT, "%s ", name);
    cursor_printf(cursor, STYLE_PLAIN, "%s in %s block%s  ", units_format_size((double)totals.bytes).text,
                  units_format_count(totals.blocks).text, totals.blocks == 1 ? "" : "s");
}

static void write_site_totals(struct pane *pane, const struct site *site) {
    struct screen_cursor cursor = begin_line(pane);
    if (kind_has_live(site->kind))
        write_totals(&cursor, "live", site->usage.live);
    if (site->usage.scanned)
        write_totals(&cursor, "unreachable", site->usage.unreachable);
    write_totals(&cursor, "allocated", site->usage.allocated);
    if (!isnan(site->usage.oldest_s)) {
        cursor_printf(&cursor, STYLE_FAINT, "oldest ");
        cursor_printf(&cursor, STYLE_PLAIN, "%s", units_format_time(site->usage.oldest_s).text);
    }
}

static void write_threads(struct pane *pane, const struct process *process, const struct site *site) {
    struct screen_cursor cursor = {0};
    for (size_t t = 0; t < process->thread_count && cursor.x < COLS; t++) /* sorted largest first */
        for (size_t s = 0; s < site->usage.share_count; s++) {
            const struct thread *thread = &process->threads[t];
            if (site->usage.shares[s].tid != thread->tid || !site->usage.shares[s].live.blocks)
                continue;
            if (!cursor.x) {
                cursor = begin_line(pane);
                cursor_printf(&cursor, STYLE_FAINT, "threads ");
            }
            if (thread->tid)
                cursor_printf(&cursor, STYLE_PLAIN, "%s (%d)", thread->name ? thread->name : "thread",
                              thread->tid);
            cursor_printf(&cursor, STYLE_PLAIN, "%s %s  ", thread->tid ? "" : "others",
                          units_format_size((double)site->usage.shares[s].live.bytes).text);
        }
}

static void write_frame(struct pane *pane, const struct site *site, size_t index, bool culprit,
                        bool shortened) {
    const struct frame *frame = site->stack.frames[index];
    struct label_buffer buffer;
    struct screen_cursor cursor = begin_line(pane);
    cursor_printf(&cursor, STYLE_FAINT, "%3zu ", index);
    cursor_printf(&cursor, culprit ? STYLE_STRONG : STYLE_PLAIN, "%s",
                  (shortened ? label_format_short : label_format_frame)(frame, &buffer));
    if (frame->file && frame->function)
        cursor_printf(&cursor, STYLE_ACCENT, "  %s:%u", text_basename(frame->file), frame->line);
    if (frame->module && frame->function)
        cursor_printf(&cursor, STYLE_FAINT, "  %s", text_basename(frame->module));
    if (frame->inlined)
        cursor_printf(&cursor, STYLE_FAINT, "  inlined");
}

static void write_stack(struct pane *pane, const struct site *site, bool shortened) {
    size_t caller = site->finding.caller;
    for (size_t i = 0; i < site->stack.depth; i++)
        write_frame(pane, site, i, i == caller, shortened);
    if (!site->stack.complete)
        write_paragraph(pane, STYLE_FAINT, "    stack truncated");
}

static void write_finding(struct pane *pane, const struct snapshot *snapshot, const struct finding *finding) {
    constexpr int FRAMES_SHOWN = 12;
    scoped(arena_free) struct arena *arena = arena_new();
    const struct site *site = finding_get_largest_site(finding);
    write_paragraph(pane, STYLE_STRONG,
                    arena_printf(arena, "%s: %s", conclusion_format_culprit(arena, finding),
                                 conclusion_format_size(arena, snapshot, finding)));
    write_paragraph(pane, STYLE_PLAIN, evidence_format(arena, finding->evidence));
    if (finding->held_by.count)
        write_paragraph(pane, STYLE_ACCENT,
                        arena_printf(arena, "held by %s", path_describe(arena, finding->held_by)));
    folded_stack frames = finding_fold_frames(finding, FRAMES_SHOWN);
    for (size_t i = 0; i < frames.count; i++)
        write_frame(pane, site, frames.items[i].index, frames.items[i].index == site->finding.culprit, true);
    free(frames.items);
}

static void write_row(struct pane *pane, const struct top *top) {
    const struct top_row *row = top_get_selected_row(top);
    const struct site *site = row ? row->site : nullptr;
    if (!site)
        return;
    if (site->analysis.suppressed_by) {
        struct screen_cursor cursor = begin_line(pane);
        cursor_printf(&cursor, STYLE_FAINT, "suppressed by %s", site->analysis.suppressed_by);
    }
    if (row->finding) {
        write_finding(pane, top->shown, row->finding);
        return;
    }
    scoped(arena_free) struct arena *arena = arena_new();
    write_paragraph(pane, top_get_verdict_style(site), evidence_format(arena, site->analysis.evidence));
    write_site_totals(pane, site);
    write_threads(pane, row->process, site);
    write_stack(pane, site, top->page == PAGE_LIST);
}

static void write_messages(struct pane *pane, const struct top *top) {
    for (size_t i = 0; i < top->messages.count; i++)
        write_paragraph(pane, STYLE_PLAIN, top->messages.items[i]);
    if (!top->shown)
        return;
    write_warnings(pane, nullptr, &top->shown->warnings);
    for (size_t i = 0; i < top->shown->process_count; i++)
        write_warnings(pane, &top->shown->processes[i], &top->shown->processes[i].warnings);
}

static void write_help(struct pane *pane) {
    static const char *const keys[][2] = {
        {"1 2 3 4 Tab", "list processes, threads, sites or findings"},
        {"Up Down j k", "move; also PgUp, PgDn, Home, End, g and G"},
        {"Enter Right", "the sites of a finding, process or thread; a site's full stack"},
        {"Esc Left", "go back, or clear the search"},
        {"/", "search; in sites, for a function, file or module, as --match does"},
        {"s > <", "sort by the next or the previous column"},
        {"r", "reverse the order"},
        {"v", "show live, leaking or all allocations"},
        {"Space", "pause the display; tracing continues"},
        {"u", "request a report now"},
        {"[ ] { }", "in a recording: the previous, next, first or last report"},
        {"m", "warnings, messages and the command's output"},
        {"Ctrl-L", "redraw"},
        {"? h", "this help"},
        {"q", "quit; a command is interrupted, as by Ctrl-C"},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct screen_cursor cursor = begin_line(pane);
        cursor_printf(&cursor, STYLE_ACCENT, "%-13s", keys[i][0]);
        cursor_printf(&cursor, STYLE_PLAIN, "%s", keys[i][1]);
    }
}

static void write_page(struct pane *pane, const struct top *top) {
    if (top->page == PAGE_HELP)
        write_help(pane);
    else if (top->page == PAGE_MESSAGES)
        write_messages(pane, top);
    else
        write_row(pane, top);
}

void top_pane_draw(struct top *top, int y, int height) {
    struct pane counted = {0};
    write_page(&counted, top);
    size_t hidden = counted.lines > (size_t)height ? counted.lines - (size_t)height : 0;
    top->first_line = MIN_OF(top->first_line, hidden);
    write_page(&(struct pane){.y = y, .height = height, .first = top->first_line}, top);
}
