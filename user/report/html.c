/* A self-contained HTML page: the files in html/, with the trace data embedded. */
#include <string.h>

#include "base/text.h"
#include "report/format.h"
#include "report/html_data.h"

static const unsigned char html_markup[] = {
#embed "html/page.html" suffix(, 0)
};
static const unsigned char html_style[] = {
#embed "html/page.css" suffix(, 0)
};
/* Each module must follow the modules that it imports. */
static const unsigned char html_script[] = {
#embed "html/units.js" suffix(, )
#embed "html/dom.js" suffix(, )
#embed "html/trace.js" suffix(, )
#embed "html/measure.js" suffix(, )
#embed "html/stacks.js" suffix(, )
#embed "html/sparkline.js" suffix(, )
#embed "html/findings.js" suffix(, )
#embed "html/controls.js" suffix(, )
#embed "html/timeline.js" suffix(, )
#embed "html/flame.js" suffix(, )
#embed "html/table.js" suffix(, )
#embed "html/detail.js" suffix(, )
#embed "html/main.js" suffix(, 0)
};

static const char *find_next_line(const char *line) {
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

static void write_line(FILE *file, const char *line) {
    (void)fwrite(line, 1, (size_t)(find_next_line(line) - line), file);
}

/* Strips the import statements, which concatenates the modules into one. */
static void write_script(FILE *file) {
    for (const char *line = (const char *)html_script; *line; line = find_next_line(line))
        if (text_starts_with(line, "import "))
            line = strchrnul(line, ';');
        else
            write_line(file, line);
}

static int html_write(FILE *file, const struct snapshot *snapshot, struct view view, void *state) {
    for (const char *line = (const char *)html_markup; *line; line = find_next_line(line))
        if (text_starts_with(line, "@style@"))
            (void)fputs((const char *)html_style, file);
        else if (text_starts_with(line, "@script@"))
            write_script(file);
        else if (text_starts_with(line, "@data@"))
            html_data_write(file, snapshot, view, state);
        else
            write_line(file, line);
    return 0;
}

static void *html_new(void) {
    return mem_new(struct html_history);
}

static void html_free(void *state) {
    if (state)
        html_history_clear(state);
    free(state);
}

static void html_observe_report(void *state, struct snapshot *snapshot) {
    html_history_add_report(state, snapshot);
}

const struct format format_html = {
    .name = "html",
    .extensions = {".html", ".htm"},
    .is_single_report = true,
    .lists_freed = true,
    .switches_views = true,
    .state_new = html_new,
    .state_free = html_free,
    .observe_report = html_observe_report,
    .write = html_write,
};
