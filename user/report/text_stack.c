/* One call stack in the text report, abbreviated for reading. JSON has every frame. */
#include <string.h>

#include "base/libc.h"
#include "report/label.h"
#include "report/text_page.h"

constexpr int INNER_ROWS = 20;
constexpr int OUTER_ROWS = 4;
constexpr int MAX_NAME_COLUMN = 48;
constexpr int LONG_NAME = 80;

struct row {
    const struct frame *frame;
    size_t index, repeats;
    bool inlined;
};

/* Excludes the C library's startup frames, which end every stack. */
static size_t get_display_depth(const struct site *site) {
    static const char *const startup_functions[] = {
        "_start", "__libc_start_", "libc_start_main", "start_thread", "__clone", "clone", "__GI___clone"};
    size_t depth = site->stack.depth;
    for (size_t i = depth; site->stack.complete && i-- > 1 && i + 5 > site->stack.depth;) {
        const struct frame *frame = site->stack.frames[i];
        if (frame->function && strcmp(frame->function, "main") == 0)
            return i + 1;
        bool in_libc = libc_is_glibc(frame->module);
        const char *callee = site->stack.frames[i - 1]->function;
        bool is_startup =
            !frame->function && (in_libc || (callee && text_starts_with(callee, "__libc_start_main")));
        for (size_t s = 0; frame->function && s < COUNT_OF(startup_functions); s++)
            is_startup |= (in_libc || i + 1 == site->stack.depth) &&
                          text_starts_with(frame->function, startup_functions[s]);
        if (is_startup && depth == i + 1)
            depth = i;
    }
    return depth;
}

static const char *get_short_name(const struct frame *frame, struct label_buffer *buffer) {
    return frame->function && strlen(frame->function) > LONG_NAME ? label_format_short(frame, buffer)
                                                                  : label_format_frame(frame, buffer);
}

static void write_row(const struct page *page, const struct row *row, int name_column, bool is_caller) {
    const struct frame *frame = row->frame;
    struct label_buffer buffer;
    const char *name = get_short_name(frame, &buffer);
    page_print(page, is_caller ? TEXT_BOLD : TEXT_PLAIN, "%s", name);
    bool named_by_file = !frame->function && !frame->module;
    if ((frame->file && !named_by_file) || (frame->function && frame->module)) {
        page_print(page, TEXT_PLAIN, "%*s", MAX_OF(name_column - page_measure_width(name), 0) + 2, "");
        page_print(page, frame->file ? TEXT_LOCATION : TEXT_DIM, "%s", label_format_location(frame, &buffer));
    }
    if (row->inlined)
        page_print(page, TEXT_DIM, " (inlined)");
    if (frame->jit)
        page_print(page, TEXT_DIM, " (JIT)");
    if (row->repeats > 1)
        page_print(page, TEXT_DIM, " (%zu times)", row->repeats);
    page_print(page, TEXT_PLAIN, "\n");
}

static bool is_same_call(const struct frame *a, const struct frame *b) {
    return a == b || (a->offset && a->offset == b->offset && !a->inlined && !b->inlined && a->module &&
                      b->module && strcmp(a->module, b->module) == 0);
}

/* The compiler splits a function, and then inlines one part into the other. */
static bool is_split_function(const struct frame *inner, const struct frame *outer) {
    return inner->inlined && inner->function && outer->function &&
           strcmp(inner->function, outer->function) == 0;
}

void text_write_stack(const struct page *page, const struct site *site, int indent) {
    size_t depth = get_display_depth(site);
    auto_free struct row *rows = mem_alloc(depth, sizeof(*rows));
    size_t count = 0;
    for (size_t i = 0; i < depth; i++) {
        const struct frame *frame = site->stack.frames[i];
        if (label_is_folded(site, i))
            continue;
        if (i > 0 && is_split_function(site->stack.frames[i - 1], frame))
            rows[count - 1].inlined = frame->inlined;
        else if (i > 0 && is_same_call(rows[count - 1].frame, frame))
            rows[count - 1].repeats++;
        else
            rows[count++] = (struct row){frame, i, 1, frame->inlined};
    }
    size_t resume = count > INNER_ROWS + OUTER_ROWS + 1 ? count - OUTER_ROWS : INNER_ROWS;

    int name_column = 0;
    for (size_t i = 0; i < count; i = i + 1 == INNER_ROWS ? resume : i + 1) {
        struct label_buffer buffer;
        int width = page_measure_width(get_short_name(rows[i].frame, &buffer));
        if (width <= MAX_NAME_COLUMN)
            name_column = MAX_OF(name_column, width);
    }
    size_t caller = site->finding.caller;
    for (size_t i = 0; i < count; i = i + 1 == INNER_ROWS ? resume : i + 1) {
        if (i == resume && resume > INNER_ROWS)
            page_print(page, TEXT_DIM, "%*s... %zu more frames, which json and html show\n", indent, "",
                       rows[i].index - rows[INNER_ROWS].index);
        page_print(page, TEXT_PLAIN, "%*s", indent, "");
        write_row(page, &rows[i], name_column, rows[i].index == caller);
    }
    if (!site->stack.complete && page->timed)
        page_print(page, TEXT_WARNING, "%*s... stack truncated\n", indent, "");
}
