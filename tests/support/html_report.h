/* Helpers for the HTML report tests. A suite that includes this must set .fini = stop_browser. */
#pragma once

#include "analysis/diagnosis.h"
#include "analysis/findings.h"
#include "support/browser.h"
#include "support/harness.h"
#include "support/snapshot_builder.h"

static struct browser *browser;

static inline void stop_browser(void) {
    if (browser)
        browser_stop(browser);
}

#define expect_text(selector, expected) cr_expect_str_eq(browser_get_text(browser, selector), expected)
#define expect_value(expression, expected) cr_expect_str_eq(browser_eval(browser, "%s", expression), expected)
#define expect_sites(expected) expect_text("#sites code", expected)

static inline void open_file(const char *path) {
    if (!browser)
        browser = browser_start();
    browser_open(browser, path);
}

static inline void open_reports(struct snapshot **snapshots, size_t count) {
    findings_add(snapshots[count - 1]);
    snapshots[count - 1]->diagnosis = diagnosis_make(snapshots[count - 1]);
    open_file(builder_write_file(&format_html, (struct view){0}, snapshots, count));
}

static inline void open_server_report(void) {
    struct snapshot *reports[5];
    for (unsigned i = 0; i < COUNT_OF(reports); i++)
        reports[i] = builder_new_server(i + 1);
    open_reports(reports, COUNT_OF(reports));
}

/* report_number is 1-based. */
static inline struct point get_marker_point(int report_number) {
    return browser_get_point(browser, format_string("#timeline circle:nth-of-type(%d)", report_number), 0.5,
                             0.5);
}

static inline struct point get_flame_point(int row, double x_fraction) {
    const double row_height = 22;
    struct point position = browser_get_point(browser, "#flame", x_fraction, 0);
    position.y += (row + 0.5) * row_height;
    return position;
}

static inline const char *get_tooltip_at(struct point position) {
    browser_hover(browser, position);
    return browser_get_text(browser, "#tooltip:not([hidden]) > :is(b, p:not(.muted))");
}

/*
 * Returns true if the flame graph pixel has the color of CSS custom property `property`. The sampled pixel
 * row contains no text.
 */
static inline bool has_flame_color(int row, double x_fraction, const char *property) {
    const char *pixel =
        browser_eval(browser,
                     "$('#flame').getContext('2d').getImageData($('#flame').width * %f, %d, 1, 1)"
                     ".data.slice(0, 3).reduce((hex, c) => hex + c.toString(16).padStart(2, 0), '#')",
                     x_fraction, row * 22 + 2);
    return strcmp(pixel, browser_eval(browser, "getComputedStyle(document.body).getPropertyValue('--%s')",
                                      property)) == 0;
}

static inline void select_option(const char *selector, int steps_down) {
    browser_eval(browser, "$('%s').focus()", selector);
    browser_press_key(browser, "Home");
    while (steps_down-- > 0)
        browser_press_key(browser, "ArrowDown");
}
