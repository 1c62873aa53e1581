#include "top/top.h"

#include <curses.h>
#include <string.h>

#include "base/text.h"

constexpr int ESCAPE = 27;
constexpr int DELETE = 127;
constexpr int CONTROL_U = 21;
constexpr int MAX_SCROLL = 1 << 30;

struct top *top_new(const struct selection *selection) {
    struct top *top = mem_new(struct top);
    top->selection = *selection;
    top->selection.view.scope = VIEW_LIVE;
    top->selection.keep_freed = true;
    top->query = (struct top_query){.list = selection->view.sites ? LIST_SITES : LIST_FINDINGS,
                                    .scope = selection->view.scope};
    if (selection->view.weight == WEIGHT_BLOCKS)
        top->query.order = ORDER_BLOCKS;
    else if (selection->view.scope == VIEW_ALLOCATED)
        top->query.order = ORDER_BYTES;
    return top;
}

void top_free(struct top *top) {
    if (!top)
        return;
    top_rows_clear(&top->rows);
    top_trends_clear(&top->trends);
    snapshot_unref(top->shown);
    snapshot_unref(top->newest);
    for (size_t i = 0; i < top->messages.count; i++)
        free(top->messages.items[i]);
    free(top->messages.items);
    free(top);
}

const struct top_row *top_get_selected_row(const struct top *top) {
    return top->cursor < top->rows.list.count ? &top->rows.list.items[top->cursor] : nullptr;
}

static void move_to_key(struct top *top, uint64_t key) {
    for (size_t i = 0; i < top->rows.list.count; i++)
        if (top->rows.list.items[i].key == key)
            top->cursor = i;
}

static void rebuild_rows(struct top *top) {
    if (!top->shown)
        return;
    uint64_t key = top->cursor < top->rows.list.count ? top->rows.list.items[top->cursor].key : 0;
    top_rows_build(&top->rows, top->shown, &top->trends, &top->query);
    top->cursor = MIN_OF(top->cursor, MAX_OF(top->rows.list.count, 1) - 1);
    if (top->cursor_follows_row)
        move_to_key(top, key);
}

static void rebuild_from_start(struct top *top) {
    top->cursor_follows_row = false;
    top->cursor = top->first_line = 0;
    rebuild_rows(top);
}

void top_observe_snapshot(struct top *top, struct snapshot *snapshot) {
    top_trends_add(&top->trends, snapshot);
}

void top_reset_trends(struct top *top) {
    top_trends_clear(&top->trends);
}

void top_show_snapshot(struct top *top, struct snapshot *snapshot) {
    scoped(snapshot_unref) struct snapshot *held = take_ptr(top->newest);
    if (top->paused) {
        top->newest = snapshot_ref(snapshot);
        return;
    }
    top_observe_snapshot(top, snapshot);
    snapshot_unref(top->shown);
    top->shown = select_sites(snapshot, &top->selection);
    rebuild_rows(top);
}

void top_add_message(struct top *top, const char *line) {
    if (top->messages.count == TOP_MAX_MESSAGES) {
        free(top->messages.items[0]);
        memmove(top->messages.items, top->messages.items + 1, --top->messages.count * sizeof(char *));
        top->lost_messages++;
    }
    char printable[TEXT_MAX_NAME];
    text_escape(printable, sizeof(printable), line);
    array_push(&top->messages, mem_strdup(printable));
}

static void edit_search(struct top *top, int key) {
    char *search = top->query.search;
    size_t length = strlen(search);
    if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
        while (length > 0 && (search[--length] & 0xc0) == 0x80) /* back to the start of a UTF-8 character */
            ;
    } else if (key == ESCAPE || key == CONTROL_U) {
        length = 0;
        top->is_editing_search = key != ESCAPE;
    } else if (key >= ' ' && key <= UINT8_MAX && length + 1 < sizeof(top->query.search)) {
        search[length++] = (char)key;
    } else {
        top->is_editing_search = key != '\n' && key != KEY_ENTER;
        return;
    }
    search[length] = '\0';
    rebuild_from_start(top);
}

/* Returns the number of lines that key moves, or 0 if it is not a movement key. */
static long get_key_distance(const struct top *top, int key) {
    long page = (long)MAX_OF(top->visible_rows, 1);
    const struct {
        int key, letter;
        long distance;
    } moves[] = {{KEY_UP, 'k', -1},
                 {KEY_DOWN, 'j', 1},
                 {KEY_PPAGE, KEY_PPAGE, -page},
                 {KEY_NPAGE, KEY_NPAGE, page},
                 {KEY_HOME, 'g', -MAX_SCROLL},
                 {KEY_END, 'G', MAX_SCROLL}};
    for (size_t i = 0; i < COUNT_OF(moves); i++)
        if (key == moves[i].key || (key == moves[i].letter && !top->is_editing_search))
            return moves[i].distance;
    return 0;
}

static void move_cursor(struct top *top, long distance) {
    if (top->page != PAGE_LIST) {
        top->first_line = (size_t)MAX_OF((long)top->first_line + distance, 0);
        return;
    }
    long last = (long)MAX_OF(top->rows.list.count, 1) - 1;
    top->cursor = (size_t)MIN_OF(MAX_OF((long)top->cursor + distance, 0), last);
    top->cursor_follows_row = top->cursor > 0;
}

static void open_list(struct top *top, enum top_list list) {
    top->page = PAGE_LIST;
    top->query.list = list;
    top->query.search[0] = '\0';
    top->query.one_process &= list == LIST_THREADS || list == LIST_SITES;
    top->query.one_thread &= list == LIST_SITES;
    top->query.finding = 0;
    rebuild_from_start(top);
}

static void toggle_page(struct top *top, enum top_page page) {
    top->page = top->page == page ? PAGE_LIST : page;
    top->first_line = top->page == PAGE_MESSAGES ? MAX_SCROLL : 0;
    top->cursor_follows_row |= top->page == PAGE_STACK;
}

static void open_selected_row(struct top *top) {
    const struct top_row *row = top_get_selected_row(top);
    if (top->page != PAGE_LIST || !row) {
        toggle_page(top, PAGE_LIST);
    } else if (top->query.list == LIST_SITES) {
        toggle_page(top, PAGE_STACK);
    } else if (row->finding) {
        uint64_t id = row->finding->id;
        open_list(top, LIST_SITES);
        top->query.finding = id;
        rebuild_rows(top);
    } else {
        top->query.one_process = true;
        top->query.instance = row->process->instance;
        top->query.one_thread = row->thread != nullptr;
        top->query.tid = row->thread ? row->thread->tid : 0;
        open_list(top, LIST_SITES);
    }
}

static void navigate_back(struct top *top) {
    struct top_query *query = &top->query;
    if (top->page != PAGE_LIST) {
        toggle_page(top, PAGE_LIST);
    } else if (query->search[0]) {
        query->search[0] = '\0';
        rebuild_rows(top);
    } else if (query->finding) {
        uint64_t id = query->finding;
        open_list(top, LIST_FINDINGS);
        move_to_key(top, id);
        top->cursor_follows_row = true;
    } else if (query->one_process) {
        uint64_t key = (uint64_t)query->instance << 32 | (query->one_thread ? (uint32_t)query->tid : 0);
        open_list(top, query->one_thread ? LIST_THREADS : LIST_PROCESSES);
        move_to_key(top, key);
        top->cursor_follows_row = true;
    }
}

static void toggle_pause(struct top *top) {
    top->paused = !top->paused;
    if (!top->paused && top->newest)
        top_show_snapshot(top, top->newest);
}

/* Applies a sort or view key to query. Returns false for any other key. */
static bool change_query(struct top_query *query, int key) {
    if (key == 's' || key == '>' || key == '<') {
        query->order = (query->order + (key == '<' ? ORDER_COUNT - 1U : 1U)) % ORDER_COUNT;
        query->reversed = false;
    } else if (key == 'r') {
        query->reversed = !query->reversed;
    } else if (key == 'v') {
        query->scope = query->scope == VIEW_ALLOCATED ? VIEW_LIVE : query->scope + 1;
    } else {
        return false;
    }
    return true;
}

static enum top_request get_key_request(int key) {
    static const int keys[] = {[TOP_QUIT] = 'q',  [TOP_UPDATE] = 'u', [TOP_EARLIER] = '[',
                               [TOP_LATER] = ']', [TOP_FIRST] = '{',  [TOP_LAST] = '}'};
    for (enum top_request request = TOP_QUIT; request < COUNT_OF(keys); request++)
        if (keys[request] == key)
            return request;
    return TOP_NOTHING;
}

enum top_request top_handle_key(struct top *top, int key) {
    if (get_key_distance(top, key))
        move_cursor(top, get_key_distance(top, key));
    else if (top->is_editing_search)
        edit_search(top, key);
    else if (change_query(&top->query, key))
        rebuild_from_start(top);
    else if (key >= '1' && key < '1' + LIST_COUNT)
        open_list(top, (enum top_list)(key - '1'));
    else if (key == '\t' || key == KEY_BTAB)
        open_list(top, (top->query.list + (key == KEY_BTAB ? LIST_COUNT - 1U : 1U)) % LIST_COUNT);
    else if (key == '\n' || key == KEY_ENTER || key == KEY_RIGHT)
        open_selected_row(top);
    else if (key == ESCAPE || key == KEY_LEFT || key == KEY_BACKSPACE || key == DELETE)
        navigate_back(top);
    else if (key == '?' || key == 'h' || key == KEY_F(1))
        toggle_page(top, PAGE_HELP);
    else if (key == 'm')
        toggle_page(top, PAGE_MESSAGES);
    else if (key == ' ')
        toggle_pause(top);
    else if (key == '/') {
        top->page = PAGE_LIST;
        top->is_editing_search = true;
    } else
        return get_key_request(key);
    return TOP_NOTHING;
}
