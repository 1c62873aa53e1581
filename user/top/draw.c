#include "top/draw.h"

#include <curses.h>
#include <inttypes.h>
#include <math.h>

#include "base/units.h"
#include "report/finding_parts.h"
#include "report/label.h"
#include "top/pane.h"
#include "top/text.h"

constexpr int HEADER_LINES = 3;
constexpr int FOOTER_LINES = 1;
constexpr int MIN_LINES_WITH_PANE = 16;
/* The minimum screen width for each optional column. */
constexpr int COLUMNS_FOR_GROWTH = 56;
constexpr int COLUMNS_FOR_TREND = 80;
constexpr int COLUMNS_FOR_BLOCKS = 100;
constexpr int COLUMNS_FOR_LONG_TREND = 120;
constexpr int CALLERS_NAMED = 4;

struct totals {
    uint64_t live, mapped, rss, sample_bytes;
    double growth, time_to_limit_s;
    struct verdict_counts verdicts;
    size_t warnings;
};

static struct totals sum_totals(const struct snapshot *snapshot) {
    struct totals totals = {.live = snapshot->omitted.live.bytes,
                            .growth = NAN,
                            .time_to_limit_s = NAN,
                            .verdicts = findings_count_verdicts(snapshot),
                            .warnings = snapshot->warnings.count};
    for (size_t p = 0; p < snapshot->process_count; p++) {
        const struct process *process = &snapshot->processes[p];
        totals.live += process->live.bytes;
        totals.mapped += process->mapped_bytes + process->shared_mapped_bytes;
        totals.sample_bytes = MAX_OF(totals.sample_bytes, process->sample_bytes);
        totals.warnings += process->warnings.count;
        if (process->state != STATE_RUNNING && snapshot->process_count > 1)
            continue;
        totals.rss += process->rss_bytes;
        totals.time_to_limit_s = fmin(totals.time_to_limit_s, process->time_to_limit_s);
        if (!isnan(process->growth))
            totals.growth = (isnan(totals.growth) ? 0 : totals.growth) + process->growth;
    }
    return totals;
}

static void draw_title(const struct top *top, const struct totals *totals) {
    const struct snapshot *snapshot = top->shown;
    struct label_buffer buffer;
    struct screen_cursor cursor = {.x = 1};
    cursor_printf(&cursor, STYLE_ACCENT, "unfreed  ");
    if (snapshot->process_count == 1)
        cursor_printf(&cursor, STYLE_STRONG, "%s", label_format_process(&snapshot->processes[0], &buffer));
    else
        cursor_printf(&cursor, STYLE_STRONG, "%zu processes", snapshot->process_count);
    cursor_printf(&cursor, STYLE_PLAIN, "  %s  ", units_format_time(snapshot->elapsed_s).text);
    cursor_printf(&cursor, top->paused ? STYLE_GROWING : STYLE_FAINT, "%s",
                  top->paused ? "paused" : top->status);
    if (totals->sample_bytes)
        cursor_printf(&cursor, STYLE_FAINT, "  estimates");
    if (snapshot->dropped.events || snapshot->dropped.stacks)
        cursor_printf(&cursor, STYLE_LEAK, "  dropped %" PRIu64 " events, %" PRIu64 " stacks",
                      snapshot->dropped.events, snapshot->dropped.stacks);
    if (totals->warnings)
        cursor_printf(&cursor, STYLE_GROWING, "  %zu warning%s (m)", totals->warnings,
                      totals->warnings == 1 ? "" : "s");
}

static void draw_labelled_value(struct screen_cursor *cursor, const char *name, const char *value) {
    cursor_printf(cursor, STYLE_FAINT, "%s ", name);
    cursor_printf(cursor, STYLE_STRONG, "%s  ", value);
}

static void draw_totals(const struct top *top, const struct totals *totals) {
    struct screen_cursor cursor = {.y = 1, .x = 1};
    char growth[48];
    if (totals->verdicts.leaks)
        cursor_printf(&cursor, STYLE_LEAK, "%zu leak%s  ", totals->verdicts.leaks,
                      totals->verdicts.leaks == 1 ? "" : "s");
    if (totals->verdicts.growing)
        cursor_printf(&cursor, STYLE_LEAK, "%zu growing  ", totals->verdicts.growing);
    draw_labelled_value(&cursor, "heap", units_format_size((double)totals->live).text);
    if (!isnan(totals->growth))
        draw_labelled_value(&cursor, "growth", top_format_growth(growth, totals->growth, top->shown));
    if (totals->mapped)
        draw_labelled_value(&cursor, "mapped", units_format_size((double)totals->mapped).text);
    if (totals->rss)
        draw_labelled_value(&cursor, "RSS", units_format_size((double)totals->rss).text);
    if (isfinite(totals->time_to_limit_s))
        draw_labelled_value(&cursor, "out of memory in", units_format_time(totals->time_to_limit_s).text);
}

static void draw_tabs(const struct top *top) {
    static const char *const lists[LIST_COUNT] = {"Processes", "Threads", "Sites", "Findings"};
    static const char *const scopes[] = {
        [VIEW_LIVE] = "live", [VIEW_LEAKS] = "leaking", [VIEW_ALLOCATED] = "allocated"};
    const struct top_query *query = &top->query;
    struct screen_cursor cursor = {.y = 2};
    for (unsigned list = 0; list < LIST_COUNT; list++) {
        cursor.inverse = list == query->list;
        cursor_printf(&cursor, STYLE_PLAIN, " %u %s ", list + 1, lists[list]);
    }
    cursor.inverse = false;
    cursor_printf(&cursor, STYLE_FAINT, "  %zu/%zu ", top_get_selected_row(top) ? top->cursor + 1 : 0,
                  top->rows.list.count);
    cursor_printf(&cursor, STYLE_ACCENT, "%s", scopes[query->scope]);
    struct label_buffer buffer;
    for (size_t i = 0; query->one_process && i < top->shown->process_count; i++)
        if (top->shown->processes[i].instance == query->instance)
            cursor_printf(&cursor, STYLE_PLAIN, " in %s",
                          label_format_process(&top->shown->processes[i], &buffer));
    if (query->finding)
        cursor_printf(&cursor, STYLE_PLAIN, " of one finding");
    if (query->one_thread)
        cursor_printf(&cursor, STYLE_PLAIN, ", thread %d", query->tid);
    if (query->search[0])
        cursor_printf(&cursor, STYLE_GROWING, "  /%s", query->search);
}

static size_t get_trend_width(void) {
    return COLS >= COLUMNS_FOR_LONG_TREND ? TREND_LENGTH : COLS >= COLUMNS_FOR_TREND ? TREND_LENGTH / 2 : 0;
}

/* A negative width aligns left. The sort indicator occupies the column after the title. */
static void draw_heading(struct screen_cursor *cursor, const struct top_query *query, enum top_order order,
                         const char *title, int width) {
    bool descending = query->reversed == (order == ORDER_NAME);
    const char *mark = descending ? top_choose_symbol("▼", "v") : top_choose_symbol("▲", "^");
    cursor_printf(cursor, query->order == order ? STYLE_STRONG : STYLE_FAINT, "%*s%s", width, title,
                  query->order == order ? mark : " ");
}

static void draw_headings(const struct top_query *query, int y) {
    static const char *const names[LIST_COUNT] = {"PROCESS", "THREAD", "SITE", "CULPRIT"};
    struct screen_cursor cursor = {.y = y, .x = 1};
    draw_heading(&cursor, query, ORDER_VERDICT, "VERDICT", -7);
    draw_heading(&cursor, query, ORDER_BYTES, "BYTES", 9);
    if (COLS >= COLUMNS_FOR_BLOCKS)
        draw_heading(&cursor, query, ORDER_BLOCKS, "BLOCKS", 11);
    if (COLS >= COLUMNS_FOR_GROWTH)
        draw_heading(&cursor, query, ORDER_GROWTH, "GROWTH", 12);
    if (get_trend_width())
        cursor_printf(&cursor, STYLE_FAINT, " %*s ", (int)get_trend_width(), "TREND");
    cursor.x++;
    draw_heading(&cursor, query, ORDER_NAME, names[query->list], 0);
}

static void draw_site_context(struct screen_cursor *cursor, const struct site *site, const char *process) {
    size_t caller = site->finding.caller;
    struct label_buffer buffer;
    if (site->stack.depth && site->stack.frames[caller]->file && site->stack.frames[caller]->function)
        cursor_printf(cursor, STYLE_ACCENT, " %s:%u", text_basename(site->stack.frames[caller]->file),
                      site->stack.frames[caller]->line);
    const char *tag = site->kind == KIND_HEAP ? label_get_class(site) : site_kind_names[site->kind];
    if (tag)
        cursor_printf(cursor, STYLE_PLAIN, " [%s]", tag);
    if (process)
        cursor_printf(cursor, STYLE_FAINT, " in %s", process);
    for (size_t i = caller + 1; i < site->stack.depth && i <= caller + CALLERS_NAMED; i++)
        cursor_printf(cursor, STYLE_FAINT, " %s %s", top_choose_symbol("←", "<"),
                      label_format_short(site->stack.frames[i], &buffer));
}

static void draw_finding_context(struct screen_cursor *cursor, const struct finding *finding,
                                 const char *process) {
    member_list processes = finding_list_processes(finding);
    if (processes.count > 1)
        cursor_printf(cursor, STYLE_FAINT, " in %zu processes", processes.count);
    else if (process)
        cursor_printf(cursor, STYLE_FAINT, " in %s", process);
    if (finding->member_count > processes.count)
        cursor_printf(cursor, STYLE_FAINT, ", %zu sites", finding->member_count);
    free(processes.items);
}

/* The name precedes its context, since a narrow screen truncates the end of the line. */
static void draw_name(struct screen_cursor *cursor, const struct top *top, const struct top_row *row) {
    const struct process *process = row->process;
    struct label_buffer buffer;
    const char *process_name = top->shown->process_count > 1 && !top->query.one_process
                                   ? label_format_process(process, &buffer)
                                   : nullptr;
    cursor_printf(cursor, STYLE_PLAIN, "%s", row->name);
    if (row->finding)
        draw_finding_context(cursor, row->finding, process_name);
    else if (top->query.list == LIST_SITES)
        draw_site_context(cursor, row->site, process_name);
    else if (row->thread)
        cursor_printf(cursor, STYLE_FAINT, "%s%s%s", row->thread->ended ? " ended" : "",
                      process_name ? " in " : "", process_name ?: "");
    else
        cursor_printf(cursor, STYLE_FAINT, "  RSS %s, %s, %s",
                      units_format_size((double)process->rss_bytes).text, process_state_names[process->state],
                      trace_mode_names[process->mode]);
}

static void draw_row(const struct top *top, const struct top_row *row, int y) {
    struct screen_cursor cursor = {.y = y, .inverse = row == top_get_selected_row(top)};
    struct site finding_verdict = {0};
    if (row->finding)
        finding_verdict = (struct site){.analysis.verdict = row->finding->verdict,
                                        .analysis.suppressed_by = row->finding->suppressed_by};
    const struct site *verdict_site = row->finding ? &finding_verdict : row->site;
    enum top_style style = top_get_verdict_style(verdict_site);
    char growth[48];
    /* Process and thread rows show only a leaking verdict: one bounded site does not make them bounded. */
    bool show_verdict = top->query.list >= LIST_SITES || (row->site && site_is_leaking(row->site));
    cursor_printf(&cursor, style, "%s%-8s", cursor.inverse ? ">" : " ",
                  show_verdict ? top_get_verdict_name(verdict_site) : "");
    cursor_printf(&cursor, STYLE_PLAIN, "%9s ", units_format_size((double)row->totals.bytes).text);
    if (COLS >= COLUMNS_FOR_BLOCKS)
        cursor_printf(&cursor, STYLE_PLAIN, "%11s ", units_format_count(row->totals.blocks).text);
    if (COLS >= COLUMNS_FOR_GROWTH)
        cursor_printf(&cursor, fabs(row->growth) >= 0.5 ? STYLE_PLAIN : STYLE_FAINT, "%12s ",
                      top_format_growth(growth, row->growth, top->shown));
    cursor_printf(&cursor, STYLE_PLAIN, " ");
    if (get_trend_width()) {
        cursor_draw_sparkline(&cursor, show_verdict ? style : STYLE_FAINT, row->history, row->history_count,
                              get_trend_width());
        cursor_printf(&cursor, STYLE_PLAIN, "  ");
    }
    draw_name(&cursor, top, row);
    cursor_fill_line(&cursor, STYLE_PLAIN, " ");
}

static void draw_list(struct top *top, int y, int height) {
    size_t count = top->rows.list.count;
    size_t visible = top->visible_rows = (size_t)MAX_OF(height - 1, 1);
    top->first_row = MIN_OF(top->first_row, MIN_OF(top->cursor, count > visible ? count - visible : 0));
    if (top->cursor >= top->first_row + visible)
        top->first_row = top->cursor + 1 - visible;

    draw_headings(&top->query, y++);
    for (size_t i = 0; i < visible && top->first_row + i < count; i++)
        draw_row(top, &top->rows.list.items[top->first_row + i], y + (int)i);
    if (!count)
        cursor_printf(&(struct screen_cursor){.y = y, .x = 1}, STYLE_FAINT, "%s",
                      top->query.search[0] ? "No row matches; Esc clears the search." : "No rows.");
}

static void draw_pane(struct top *top, int y, int height) {
    const struct top_row *row = top_get_selected_row(top);
    const char *rule = top_choose_symbol("─", "-");
    struct screen_cursor cursor = {.y = y};
    cursor_printf(&cursor, STYLE_FAINT, "%s", rule);
    if (top->page == PAGE_HELP || top->page == PAGE_MESSAGES)
        cursor_printf(&cursor, STYLE_STRONG, " %s ", top->page == PAGE_HELP ? "Keys" : "Messages");
    else if (row && row->finding)
        cursor_printf(&cursor, STYLE_FAINT, " finding %016" PRIx64 " ", row->finding->id);
    else if (row && row->site)
        cursor_printf(&cursor, STYLE_FAINT, " %ssite %016" PRIx64 " ",
                      top->query.list == LIST_SITES ? "" : "top ", row->site->id);
    cursor_fill_line(&cursor, STYLE_FAINT, rule);
    top_pane_draw(top, y + 1, MAX_OF(height - 1, 0));
}

static void draw_footer(const struct top *top) {
    static const char *const hints[][2] = {{"q", "quit"},   {"?", "help"}, {"Enter", "open"}, {"Esc", "back"},
                                           {"/", "search"}, {"s", "sort"}, {"v", "view"}};
    struct screen_cursor cursor = {.y = LINES - 1, .x = 1};
    move(cursor.y, 0);
    clrtoeol();
    if (top->is_editing_search) {
        cursor_printf(&cursor, STYLE_STRONG, "Search: %s", top->query.search);
        cursor_printf(&cursor, STYLE_ACCENT, "_");
        return;
    }
    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        cursor_printf(&cursor, STYLE_ACCENT, "%s", hints[i][0]);
        cursor_printf(&cursor, STYLE_FAINT, " %s  ", hints[i][1]);
    }
    cursor_printf(&cursor, STYLE_ACCENT, "m");
    cursor_printf(&cursor, STYLE_FAINT, " messages");
    if (top->messages.count)
        cursor_printf(&cursor, STYLE_FAINT, " (%zu)", top->messages.count + top->lost_messages);
}

static void draw_header(const struct top *top) {
    if (!top->shown) {
        cursor_printf(&(struct screen_cursor){.x = 1}, STYLE_PLAIN, "unfreed  waiting for the first report");
        return;
    }
    struct totals totals = sum_totals(top->shown);
    draw_title(top, &totals);
    draw_totals(top, &totals);
    draw_tabs(top);
}

void top_draw_screen(struct top *top) {
    int height = MAX_OF(LINES - HEADER_LINES - FOOTER_LINES, 0);
    erase();
    draw_header(top);
    if (top->page != PAGE_LIST) {
        top->visible_rows = (size_t)height;
        draw_pane(top, HEADER_LINES, height);
    } else if (top->shown) {
        int pane_height = LINES >= MIN_LINES_WITH_PANE ? height / 2 : 0;
        draw_list(top, HEADER_LINES, height - pane_height);
        if (pane_height)
            draw_pane(top, HEADER_LINES + height - pane_height, pane_height);
    }
    draw_footer(top);
    refresh();
}
