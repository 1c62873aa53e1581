/* Text on the ncurses screen: styles, and writing that never wraps or splits a character. */
#pragma once

#include "model/snapshot.h"

enum top_style {
    STYLE_PLAIN,
    STYLE_FAINT,
    STYLE_STRONG,
    STYLE_ACCENT,
    STYLE_LEAK,
    STYLE_GROWING,
    STYLE_BOUNDED,
    STYLE_COUNT
};

/* A screen position that advances as text is written. Off-screen writes are discarded. */
struct screen_cursor {
    int y, x;
    bool inverse;
};

/* Call once, after newterm(). Honours NO_COLOR. */
void top_init_colours(void);

void cursor_printf(struct screen_cursor *cursor, enum top_style style, const char *format, ...)
    PRINTF_LIKE(3);
/* Repeats one character up to the right edge. */
void cursor_fill_line(struct screen_cursor *cursor, enum top_style style, const char *character);
/* Occupies exactly width columns. */
void cursor_draw_sparkline(struct screen_cursor *cursor, enum top_style style,
                           const struct history_point *points, size_t count, size_t width);
/* Returns the byte length of the words that fit in columns; at least one character unless text is empty. */
size_t top_find_line_break(const char *text, int columns);

/* Returns unicode if the locale is UTF-8; otherwise ascii. */
const char *top_choose_symbol(const char *unicode, const char *ascii);
/* site may be nullptr. */
enum top_style top_get_verdict_style(const struct site *site);
const char *top_get_verdict_name(const struct site *site);
/* Formats growth into buffer, as in "+1.50 KiB/s"; empty for NAN. */
const char *top_format_growth(char buffer[static 48], double growth, const struct snapshot *snapshot);
