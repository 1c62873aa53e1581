#include "top/top.h"

#include <criterion/criterion.h>
#include <curses.h>

#include "analysis/findings.h"
#include "support/snapshot_builder.h"
#include "top/draw.h"
#include "top/text.h"

static void show_report(struct top *top, unsigned report) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(report);
    findings_add(snapshot);
    top_show_snapshot(top, snapshot);
}

static void press_keys(struct top *top, const char *keys) {
    for (; *keys; keys++)
        cr_assert_eq(top_handle_key(top, (unsigned char)*keys), TOP_NOTHING);
}

Test(top, the_cursor_stays_with_its_row_when_the_order_changes) {
    scoped(top_free) struct top *top = top_new(&(struct selection){.view.sites = true});
    show_report(top, 1);
    press_keys(top, "sG");
    cr_expect_str_eq(top_get_selected_row(top)->name, "remember");
    show_report(top, 5);
    cr_expect_str_eq(top_get_selected_row(top)->name, "remember");
    cr_expect_eq(top->cursor, 0);
}

Test(top, pause_freezes_the_view_and_resume_shows_the_latest_report) {
    scoped(top_free) struct top *top = top_new(&(struct selection){.view.sites = true});
    show_report(top, 1);
    press_keys(top, " ");
    show_report(top, 2);
    show_report(top, 3);
    cr_expect_eq(top_get_selected_row(top)->totals.bytes, 40 * KIB);
    press_keys(top, " ");
    cr_expect_eq(top_get_selected_row(top)->totals.bytes, 120 * KIB);
}

Test(top, sites_of_one_thread_show_that_threads_growth) {
    scoped(top_free) struct top *top = top_new(&(struct selection){.view.sites = true});
    top->query.one_thread = true;
    top->query.tid = 102;
    show_report(top, 5);
    cr_expect_str_eq(top_get_selected_row(top)->name, "remember");
    cr_expect_eq(top_get_selected_row(top)->growth, 2 * KIB);
}

Test(top, search_input_consumes_command_keys) {
    scoped(top_free) struct top *top = top_new(&(struct selection){.view.sites = true});
    press_keys(top, "/qjé\177");
    cr_expect_str_eq(top->query.search, "qj");
    press_keys(top, "\n");
    cr_expect_eq(top_handle_key(top, 'q'), TOP_QUIT);
}

Test(top, any_keys_at_any_size_leave_the_cursor_on_a_row) {
    static const int keys[] = {'1', '2', '3', '4', '\t', '\n', 27,  '/', 'e', 'w',      's',       '<', 'r',
                               'v', ' ', 'm', '?', 'j',  'k',  'G', 'g', 127, KEY_LEFT, KEY_NPAGE, 0xc3};
    auto_fclose FILE *null_file = fopen("/dev/null", "r+");
    SCREEN *screen = newterm("vt100", null_file, null_file);
    cr_assert_not_null(screen);
    top_init_colours();
    scoped(top_free) struct top *top = top_new(&(struct selection){.view.sites = true});
    unsigned seed = 1;
    for (unsigned step = 1, report = 0; step <= 3000; step++) {
        top_handle_key(top, keys[(size_t)rand_r(&seed) % COUNT_OF(keys)]);
        top_add_message(top, "a message with several words");
        if (step % 20 == 0) {
            show_report(top, ++report);
            resizeterm(1 + rand_r(&seed) % 30, 1 + rand_r(&seed) % 130);
        }
        top_draw_screen(top);
        cr_assert(top_get_selected_row(top) || top->rows.list.count == 0);
    }
    cr_expect_eq(top->messages.count + top->lost_messages, 3000);
    endwin();
    delscreen(screen);
}
