#include "report/text_page.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"

static const char *const style_codes[] = {
    [TEXT_BOLD] = "1",     [TEXT_DIM] = "2",   [TEXT_LEAK] = "1;31",
    [TEXT_WARNING] = "33", [TEXT_GOOD] = "32", [TEXT_LOCATION] = "36",
};

void page_print(const struct page *page, enum text_style style, const char *format, ...) {
    bool coloured = page->colour && style != TEXT_PLAIN;
    if (coloured)
        fprintf(page->file, "\033[%sm", style_codes[style]);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(page->file, format, arguments);
    va_end(arguments);
    if (coloured)
        fputs("\033[0m", page->file);
}

void page_print_wrapped(const struct page *page, enum text_style style, int column, const char *text) {
    size_t max_width = (size_t)(PAGE_WIDTH - column);
    for (int indent = 0; *text; indent = column) {
        size_t length = strlen(text);
        if (length > max_width) {
            const char *space = memrchr(text, ' ', max_width + 1);
            /* Avoids a line break between a number and its unit. */
            if (space && space > text && isdigit((unsigned char)space[-1]) &&
                memrchr(text, ' ', (size_t)(space - text)))
                space = memrchr(text, ' ', (size_t)(space - text));
            length = space ? (size_t)(space - text) : strcspn(text, " ");
        }
        fprintf(page->file, "%*s", indent, "");
        page_print(page, style, "%.*s", (int)length, text);
        text += length + strspn(text + length, " ");
        if (*text)
            fputc('\n', page->file);
    }
    fputc('\n', page->file);
}

int page_measure_width(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

enum text_style page_get_verdict_style(enum verdict verdict, const char *suppressed_by) {
    static const enum text_style styles[VERDICT_COUNT] = {TEXT_DIM, TEXT_GOOD, TEXT_LEAK, TEXT_LEAK};
    return suppressed_by ? TEXT_DIM : styles[verdict];
}

const char *page_get_process_title(const struct page *page, const struct process *process) {
    constexpr int TITLE_SIZE = 48;
    const struct snapshot *snapshot = page->snapshot;
    for (size_t i = 0; process->title && process->comm && i < snapshot->process_count; i++) {
        const struct process *other = &snapshot->processes[i];
        if (other->comm && other->title && strcmp(other->comm, process->comm) == 0 &&
            strcmp(other->title, process->title) != 0) {
            char *title = arena_array(page->arena, char, TITLE_SIZE);
            text_escape(title, TITLE_SIZE, process->title);
            return title;
        }
    }
    return process->comm ? process->comm : "?";
}

struct formatted_text text_format(const char *format, ...) {
    struct formatted_text result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

struct formatted_text text_format_count(uint64_t count, const char *singular, const char *plural) {
    return text_format("%s %s", units_format_count(count).text, count == 1 ? singular : plural);
}

struct formatted_text text_format_totals(const struct page *page, struct allocation_totals totals,
                                         bool estimate) {
    const char *mark = estimate ? "~" : "";
    return text_format("%s%s in %s%s", mark, units_format_size((double)totals.bytes).text, mark,
                       page->timed ? text_format_count(totals.blocks, "block", "blocks").text
                                   : text_format_count(totals.blocks, "object", "objects").text);
}

struct formatted_text text_format_change(double bytes) {
    return text_format("%s%s", bytes >= 0.5 ? "+" : "", units_format_size(bytes).text);
}

struct formatted_text text_format_growth(const struct page *page, double growth) {
    if (page->timed && growth != 0 && fabs(growth) < 1)
        return text_format("%s/h", text_format_change(growth * 3600).text);
    return text_format("%s/%s", text_format_change(growth).text, page->timed ? "s" : "generation");
}

struct formatted_text text_format_error(struct sampling_error error, uint64_t bytes) {
    double margin = sampling_error_get_margin(error);
    if (margin >= (double)bytes)
        return text_format("<%s", units_format_size((double)bytes + margin).text);
    return text_format("+/-%.0f%%", ceil(100 * margin / (double)bytes));
}

struct formatted_text text_format_thread(const struct process *process, const struct thread *thread) {
    if (thread->tid == UNKNOWN_TID)
        return text_format("unknown threads");
    if (thread->tid == 0)
        return text_format("other ended threads");
    return text_format("%.64s (%d%s)", thread->name ? thread->name : "?", thread->tid,
                       thread->ended && process->state == STATE_RUNNING ? ", ended" : "");
}
