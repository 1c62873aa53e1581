/* Headless Chromium, driven through its debugging pipe, or Firefox. Clicks and keys are real input events. */
#pragma once

#include "base/macros.h"

struct browser;

struct point {
    double x, y;
};

/* An exception in the page, or a request for another file, fails the test. */
struct browser *browser_start(void);
/* Does not support resizing, touch input, the Shift modifier, theme emulation or browser_get_cpu_s(). */
struct browser *browser_start_firefox(void);
/* Each action returns after the page has rendered its result. */
void browser_open(struct browser *browser, const char *path);
void browser_resize(struct browser *browser, int width, int height);
void browser_set_dark_theme(struct browser *browser, bool dark);

/* Evaluates and awaits a JavaScript expression, which may use $ and $$. Returns the value as a string. */
const char *browser_eval(struct browser *browser, const char *pattern, ...) PRINTF_LIKE(2);
/* Returns the text of all elements that match selector, joined with "|". */
const char *browser_get_text(struct browser *browser, const char *selector);
/* Scrolls the element into view. x_fraction and y_fraction are relative to its width and height. */
struct point browser_get_point(struct browser *browser, const char *selector, double x_fraction,
                               double y_fraction);

void browser_hover(struct browser *browser, struct point position);
void browser_drag(struct browser *browser, struct point from, struct point to);
void browser_swipe(struct browser *browser, struct point from, struct point to);
void browser_click_at(struct browser *browser, struct point position);
void browser_click(struct browser *browser, const char *selector);
/* key is a name such as "Enter", "ArrowLeft" or "Shift+ArrowLeft". */
void browser_press_key(struct browser *browser, const char *key);
/* text must be ASCII. */
void browser_type_text(struct browser *browser, const char *text);
/* Returns the CPU time of the page's main thread, which covers script, layout and paint. */
double browser_get_cpu_s(struct browser *browser);
/* Closes the browser and waits for it to exit, so that its files are no longer in use. */
void browser_stop(struct browser *browser);
