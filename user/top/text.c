#include "top/text.h"

#include <curses.h>
#include <langinfo.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>
#include <wchar.h>

#include "base/text.h"
#include "base/units.h"

static const struct {
    attr_t attributes;
    short colour; /* 0 for the terminal's default */
} styles[STYLE_COUNT] = {
    [STYLE_FAINT] = {A_DIM, 0},
    [STYLE_STRONG] = {A_BOLD, 0},
    [STYLE_ACCENT] = {A_NORMAL, COLOR_CYAN},
    [STYLE_LEAK] = {A_BOLD, COLOR_RED},
    [STYLE_GROWING] = {A_BOLD, COLOR_YELLOW},
    [STYLE_BOUNDED] = {A_NORMAL, COLOR_GREEN},
};

void top_init_colours(void) {
    const char *no_color = getenv("NO_COLOR");
    if ((no_color && *no_color) || !has_colors() || start_color() == ERR)
        return;
    short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
    for (size_t style = 0; style < STYLE_COUNT; style++)
        if (styles[style].colour)
            init_pair((short)style, styles[style].colour, background);
}

const char *top_choose_symbol(const char *unicode, const char *ascii) {
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? unicode : ascii;
}

struct glyph {
    size_t length;
    int columns;
    bool drawable; /* otherwise shown as a question mark */
};

static struct glyph decode_glyph(const char *text) {
    size_t length = 1;
    while (length < 4 && (text[length] & 0xc0) == 0x80)
        length++;
    wchar_t character;
    int columns = mbrtowc(&character, text, length, &(mbstate_t){0}) == length ? wcwidth(character) : -1;
    return (struct glyph){length, columns < 0 ? 1 : columns, columns >= 0};
}

static void cursor_write_text(struct screen_cursor *cursor, enum top_style style, const char *text) {
    if (cursor->y < 0 || cursor->y >= LINES || cursor->x >= COLS)
        return;
    bool coloured = styles[style].colour && COLOR_PAIRS > 0 && !cursor->inverse;
    attr_set(cursor->inverse ? A_REVERSE : styles[style].attributes, coloured ? (short)style : 0, nullptr);
    move(cursor->y, cursor->x);
    while (*text && cursor->x < COLS) {
        struct glyph glyph = decode_glyph(text);
        bool fits = cursor->x + glyph.columns <= COLS;
        if (fits && glyph.drawable)
            addnstr(text, (int)glyph.length);
        else
            addstr(fits ? "?" : " ");
        cursor->x += glyph.columns;
        text += glyph.length;
    }
}

void cursor_printf(struct screen_cursor *cursor, enum top_style style, const char *format, ...) {
    char text[TEXT_MAX_NAME];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    cursor_write_text(cursor, style, text);
}

void cursor_fill_line(struct screen_cursor *cursor, enum top_style style, const char *character) {
    for (int left = COLS - cursor->x; left > 0; left--)
        cursor_write_text(cursor, style, character);
}

/* Histories are downsampled unevenly, so columns are spaced by time, not by point index. */
void cursor_draw_sparkline(struct screen_cursor *cursor, enum top_style style,
                           const struct history_point *points, size_t count, size_t width) {
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const signs[] = {"_", ".", ":", "-", "=", "+", "*", "#"};
    const size_t highest_level = COUNT_OF(bars) - 1;
    uint64_t highest = 1;
    for (size_t i = 0; i < count; i++)
        highest = MAX_OF(highest, points[i].bytes);
    if (count < 2 || width < 2) {
        cursor_printf(cursor, style, "%*s", (int)width, "");
        return;
    }
    for (size_t column = 0, at = 0; column < width; column++) {
        double fraction = ((double)column + 0.1) / (double)(width - 1); /* the 0.1 absorbs rounding errors */
        double until = points[0].elapsed_s + fraction * (points[count - 1].elapsed_s - points[0].elapsed_s);
        while (at + 1 < count && points[at + 1].elapsed_s <= until)
            at++;
        long level = lround((double)highest_level * (double)points[at].bytes / (double)highest);
        cursor_write_text(cursor, style, top_choose_symbol(bars[level], signs[level]));
    }
}

size_t top_find_line_break(const char *text, int columns) {
    size_t length = 0;
    size_t after_space = 0;
    while (text[length]) {
        struct glyph glyph = decode_glyph(text + length);
        columns -= glyph.columns;
        if (columns < 0 && length > 0)
            return after_space ? after_space : length;
        if (text[length] == ' ')
            after_space = length + 1;
        length += glyph.length;
    }
    return length;
}

enum top_style top_get_verdict_style(const struct site *site) {
    static const enum top_style by_verdict[VERDICT_COUNT] = {STYLE_FAINT, STYLE_BOUNDED, STYLE_GROWING,
                                                             STYLE_LEAK};
    return !site || site->analysis.suppressed_by ? STYLE_FAINT : by_verdict[site->analysis.verdict];
}

const char *top_get_verdict_name(const struct site *site) {
    return !site ? "" : site->analysis.suppressed_by ? "suppr." : verdict_names[site->analysis.verdict];
}

const char *top_format_growth(char buffer[static 48], double growth, const struct snapshot *snapshot) {
    buffer[0] = '\0';
    if (!isnan(growth))
        (void)snprintf(buffer, 48, "%s%s/%s", growth >= 0.5 ? "+" : "", units_format_size(growth).text,
                       snapshot->generation_s > 0 ? "s" : "GC");
    return buffer;
}
