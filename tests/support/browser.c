#include "support/browser.h"

#include <jansson.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "support/child.h"
#include "support/environment.h"
#include "support/marionette.h"
#include "support/report.h"

struct browser {
    struct marionette *firefox; /* if not nullptr, the other fields are unused */
    struct child *child;
    const char *session;
    int last_id;
    bool loaded;
};

/* Messages are NUL-terminated. */
static json_t *receive_message(struct browser *browser) {
    struct child_stream *out = &browser->child->out;
    uint64_t deadline = get_deadline_ns() + 60 * NS_PER_S; /* a cold start reads about 300 MB from disk */
    while (out->consumed + strlen(out->text + out->consumed) == out->size) {
        if (browser->child->has_exited || clock_now_ns() > deadline)
            fail_test("timed out waiting for a Chromium response%s", children_describe());
        children_poll(-1, 100);
    }
    const char *text = out->text + out->consumed;
    out->consumed += strlen(text) + 1;

    json_t *message = report_parse(text);
    const char *method = json_find_field(message, "method") ? json_get_string(message, "method") : "";
    if (json_find_field(message, "error") || json_find_field(message, "result.exceptionDetails") ||
        strcmp(method, "Runtime.exceptionThrown") == 0 || strcmp(method, "Page.javascriptDialogOpening") == 0)
        fail_test("Chromium returned an error: %.2000s", text);
    if (strcmp(method, "Network.requestWillBeSent") == 0 &&
        strcmp(json_get_string(message, "params.type"), "Document") != 0 &&
        !text_starts_with(json_get_string(message, "params.request.url"), "data:"))
        fail_test("unexpected network request: %s", json_get_string(message, "params.request.url"));
    browser->loaded |= strcmp(method, "Page.loadEventFired") == 0;
    return message;
}

static json_t *call_method(struct browser *browser, const char *method, json_t *parameters) {
    json_t *request = json_pack("{si ss so* ss*}", "id", ++browser->last_id, "method", method, "params",
                                parameters, "sessionId", browser->session);
    child_write(browser->child, json_dumps(request, JSON_COMPACT));
    if (write(browser->child->stdin_fd, "", 1) != 1)
        fail_test("Chromium exited unexpectedly%s", children_describe());
    for (;;) {
        json_t *message = receive_message(browser);
        if (json_find_field(message, "id") && json_get_integer(message, "id") == browser->last_id)
            return json_get_field(message, "result");
    }
}

struct browser *browser_start(void) {
    const char *const *command =
        ARGS("sh", "-c", "exec \"$@\" 3<&0 4>&1 </dev/null >&2", "sh", require_program("chromium"),
             "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run",
             "--disable-background-networking", "--disable-component-update", "--disable-sync",
             "--disable-smooth-scrolling", "--host-resolver-rules=MAP * ~NOTFOUND",
             format_string("--user-data-dir=%s", get_temp_path("chromium")), "about:blank");
    const char *const *environment =
        ARGS(format_string("HOME=%s", get_temp_path("")), format_string("TMPDIR=%s", get_temp_path("")));
    struct browser *browser = mem_new(struct browser);
    browser->child = child_start(args_join(command, geteuid() == 0 ? ARGS("--no-sandbox") : nullptr),
                                 &(struct child_options){.environment = environment});

    json_t *target = call_method(browser, "Target.createTarget", json_pack("{ss}", "url", "about:blank"));
    json_t *attached =
        call_method(browser, "Target.attachToTarget",
                    json_pack("{ss sb}", "targetId", json_get_string(target, "targetId"), "flatten", true));
    browser->session = json_get_string(attached, "sessionId");
    call_method(browser, "Page.enable", nullptr);
    call_method(browser, "Runtime.enable", nullptr);
    call_method(browser, "Network.enable", nullptr);
    call_method(browser, "Performance.enable", json_pack("{ss}", "timeDomain", "threadTicks"));
    browser_resize(browser, 1400, 1000);
    return browser;
}

struct browser *browser_start_firefox(void) {
    struct browser *browser = mem_new(struct browser);
    browser->firefox = marionette_start();
    return browser;
}

static void perform_firefox_actions(struct browser *browser, const char *device, json_t *actions) {
    marionette_call(
        browser->firefox, "WebDriver:PerformActions",
        json_pack("{s[{ss ss so}]}", "actions", "type", device, "id", device, "actions", actions));
}

double browser_get_cpu_s(struct browser *browser) {
    const json_t *metrics =
        json_get_field(call_method(browser, "Performance.getMetrics", nullptr), "metrics");
    for (size_t i = 0; i < json_array_size(metrics); i++)
        if (strcmp(json_get_string(json_array_get(metrics, i), "name"), "TaskDuration") == 0)
            return json_get_real(json_array_get(metrics, i), "value");
    fail_test("Chromium does not report TaskDuration");
}

void browser_stop(struct browser *browser) {
    if (browser->firefox) {
        marionette_stop(browser->firefox);
        return;
    }
    child_close_input(browser->child);
    child_wait(browser->child);
}

const char *browser_eval(struct browser *browser, const char *pattern, ...) {
    char expression[4096];
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(expression, sizeof(expression), pattern, arguments);
    va_end(arguments);
    const char *script =
        format_string("(async ($, $$) => String(await (%s)))(s => document.querySelector(s), "
                      "s => [...document.querySelectorAll(s)])",
                      expression);
    if (browser->firefox)
        return json_get_string(
            marionette_call(browser->firefox, "WebDriver:ExecuteScript",
                            json_pack("{ss s[]}", "script", format_string("return %s", script), "args")),
            "value");
    return json_get_string(call_method(browser, "Runtime.evaluate",
                                       json_pack("{ss sb}", "expression", script, "awaitPromise", true)),
                           "result.value");
}

static void wait_for_render(struct browser *browser) {
    browser_eval(browser, "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
}

void browser_open(struct browser *browser, const char *path) {
    json_t *url = json_pack("{ss}", "url", format_string("file://%s", path));
    browser->loaded = browser->firefox != nullptr;
    if (browser->firefox)
        marionette_call(browser->firefox, "WebDriver:Navigate", url);
    else
        call_method(browser, "Page.navigate", url);
    while (!browser->loaded)
        receive_message(browser);
    wait_for_render(browser);
}

void browser_resize(struct browser *browser, int width, int height) {
    call_method(browser, "Emulation.setDeviceMetricsOverride",
                json_pack("{si si si sb}", "width", width, "height", height, "deviceScaleFactor", 1, "mobile",
                          false));
    wait_for_render(browser);
}

void browser_set_dark_theme(struct browser *browser, bool dark) {
    call_method(browser, "Emulation.setEmulatedMedia",
                json_pack("{s[{ss ss}]}", "features", "name", "prefers-color-scheme", "value",
                          dark ? "dark" : "light"));
    wait_for_render(browser);
}

const char *browser_get_text(struct browser *browser, const char *selector) {
    return browser_eval(browser, "$$('%s').map(each => each.textContent).join('|')", selector);
}

struct point browser_get_point(struct browser *browser, const char *selector, double x_fraction,
                               double y_fraction) {
    json_t *box = report_parse(browser_eval(
        browser,
        "($('%s').scrollIntoView({block: 'center'}), JSON.stringify($('%s').getBoundingClientRect()))",
        selector, selector));
    return (struct point){json_get_real(box, "x") + x_fraction * json_get_real(box, "width"),
                          json_get_real(box, "y") + y_fraction * json_get_real(box, "height")};
}

static void send_mouse_event(struct browser *browser, const char *type, struct point position,
                             bool is_pressed) {
    bool moving = strcmp(type, "mouseMoved") == 0;
    if (browser->firefox) {
        perform_firefox_actions(
            browser, "pointer",
            moving
                ? json_pack("[{ss si si}]", "type", "pointerMove", "x", (int)position.x, "y", (int)position.y)
                : json_pack("[{ss si}]", "type", is_pressed ? "pointerDown" : "pointerUp", "button", 0));
        return;
    }
    call_method(browser, "Input.dispatchMouseEvent",
                json_pack("{ss sf sf ss si si}", "type", type, "x", position.x, "y", position.y, "button",
                          is_pressed || !moving ? "left" : "none", "buttons", is_pressed, "clickCount",
                          !moving));
}

void browser_hover(struct browser *browser, struct point position) {
    send_mouse_event(browser, "mouseMoved", position, false);
    wait_for_render(browser);
}

void browser_drag(struct browser *browser, struct point from, struct point to) {
    send_mouse_event(browser, "mouseMoved", from, false);
    send_mouse_event(browser, "mousePressed", from, true);
    if (from.x != to.x || from.y != to.y)
        send_mouse_event(browser, "mouseMoved", to, true);
    send_mouse_event(browser, "mouseReleased", to, false);
    wait_for_render(browser);
}

void browser_swipe(struct browser *browser, struct point from, struct point to) {
    constexpr int STEPS = 5;
    call_method(browser, "Emulation.setTouchEmulationEnabled", json_pack("{sb}", "enabled", true));
    for (int step = 0; step <= STEPS; step++)
        call_method(browser, "Input.dispatchTouchEvent",
                    json_pack("{ss s[{sf sf}]}", "type", step ? "touchMove" : "touchStart", "touchPoints",
                              "x", from.x + (to.x - from.x) * step / STEPS, "y",
                              from.y + (to.y - from.y) * step / STEPS));
    call_method(browser, "Input.dispatchTouchEvent",
                json_pack("{ss s[]}", "type", "touchEnd", "touchPoints"));
    wait_for_render(browser);
}

void browser_click_at(struct browser *browser, struct point position) {
    browser_drag(browser, position, position);
}

void browser_click(struct browser *browser, const char *selector) {
    browser_click_at(browser, browser_get_point(browser, selector, 0.5, 0.5));
}

/* Default actions, such as moving the focus, depend on the virtual key code. */
static void send_key(struct browser *browser, const char *key, const char *text, bool shift) {
    static const char *const names[] = {
        [8] = "Backspace", [9] = "Tab",        [13] = "Enter",   [27] = "Escape",     [35] = "End",
        [36] = "Home",     [37] = "ArrowLeft", [38] = "ArrowUp", [39] = "ArrowRight", [40] = "ArrowDown"};
    const int shift_modifier = 8;
    int code = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i] && strcmp(names[i], key) == 0)
            code = (int)i;
    if (browser->firefox) {
        /* WebDriver encodes these keys as private-use code points. */
        static const char *const characters[COUNT_OF(names)] = {
            [8] = "\ue003",  [9] = "\ue004",  [13] = "\ue007", [27] = "\ue00c", [35] = "\ue010",
            [36] = "\ue011", [37] = "\ue012", [38] = "\ue013", [39] = "\ue014", [40] = "\ue015"};
        const char *value = code ? characters[code] : key;
        perform_firefox_actions(browser, "key",
                                json_pack("[{ss ss} {ss ss}]", "type", "keyDown", "value", value, "type",
                                          "keyUp", "value", value));
        return;
    }
    for (int is_down = 1; is_down >= 0; is_down--)
        call_method(browser, "Input.dispatchKeyEvent",
                    json_pack("{ss ss ss* si si}", "type", is_down ? "keyDown" : "keyUp", "key", key, "text",
                              is_down ? text : nullptr, "windowsVirtualKeyCode", code, "modifiers",
                              shift ? shift_modifier : 0));
}

void browser_press_key(struct browser *browser, const char *key) {
    bool shift = text_starts_with(key, "Shift+");
    send_key(browser, key + (shift ? strlen("Shift+") : 0), strcmp(key, "Enter") == 0 ? "\r" : nullptr,
             shift);
    wait_for_render(browser);
}

void browser_type_text(struct browser *browser, const char *text) {
    for (; *text; text++) {
        const char letter[] = {*text, '\0'};
        send_key(browser, letter, letter, false);
    }
    wait_for_render(browser);
}
