/* The live view's state and key handling. draw.h renders it. */
#pragma once

#include "analysis/select.h"
#include "top/rows.h"

enum top_page {
    PAGE_LIST,
    PAGE_STACK, /* only the pane, full screen */
    PAGE_MESSAGES,
    PAGE_HELP
};

/* The action that a key requests from the caller. */
enum top_request {
    TOP_NOTHING,
    TOP_QUIT,
    TOP_UPDATE,
    TOP_EARLIER,
    TOP_LATER,
    TOP_FIRST,
    TOP_LAST
};

constexpr int TOP_MAX_MESSAGES = 1000;

struct top {
    struct selection selection;
    struct snapshot *shown;  /* nullptr until the first report */
    struct snapshot *newest; /* pending while paused */
    struct top_trends trends;
    struct top_query query;
    struct top_rows rows;

    enum top_page page;
    bool is_editing_search, paused;
    bool cursor_follows_row; /* set once the user has moved the cursor */
    size_t cursor;
    /* top_draw_screen() clamps these to the screen size. */
    size_t first_row, visible_rows, first_line;

    char status[64]; /* source description, set by the caller: "live", "report 3 of 9" */
    ARRAY(char *) messages;
    size_t lost_messages;
};

/* Copies selection, but not its strings. selection->view is only the initial view. */
NEVER_NULL struct top *top_new(const struct selection *selection);
void top_free(struct top *top);
DEFINE_SCOPED(struct top *, top_free)

/* Both take unfiltered snapshots in time order. top_observe_snapshot() only extends the trends. */
void top_show_snapshot(struct top *top, struct snapshot *snapshot);
void top_observe_snapshot(struct top *top, struct snapshot *snapshot);
/* Call before seeking backwards. Do not draw until the next top_show_snapshot(). */
void top_reset_trends(struct top *top);

/* Stores a printable copy of a line of captured terminal output. */
void top_add_message(struct top *top, const char *line);
/* key is a return value of ncurses' getch(). */
enum top_request top_handle_key(struct top *top, int key);
/* Returns nullptr if the list is empty. */
const struct top_row *top_get_selected_row(const struct top *top);
