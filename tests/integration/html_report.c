/* The HTML report in headless Chromium and Firefox. Expected values come from builder_new_server(). */
/* workloads: basic */
#include "support/html_report.h"

TestSuite(html_report, .fini = stop_browser);

static void check_findings_and_timeline(void) {
    open_server_report();
    expect_contains(browser_get_text(browser, "main > section:first-of-type h1"),
                    "remember (remember.c:7): 200 KiB in 200 blocks, +8.00 KiB/s");
    expect_text(".finding .location", "remember.c:7");
    expect_text(".finding code", "remember");
    expect_contains(browser_get_text(browser, ".finding"), "keeps blocks of every age");
    expect_value("$$('#timeline .mark').length", "5");
    expect_text("#timeline-legend li", "Live heap 300 KiB|At leaking sites 200 KiB|RSS 1.00 MiB");
    expect_text("#total", "300 KiB live");
    cr_expect_str_eq(get_tooltip_at(get_flame_point(3, 0.9)), "remember|200 KiB · 66.7%");
    cr_expect_str_eq(get_tooltip_at(get_flame_point(3, 0.3)), "cache_fill|100 KiB · 33.3%");
    cr_expect(has_flame_color(3, 0.7, "growing") && has_flame_color(3, 0.2, "bounded") &&
              !has_flame_color(1, 0.5, "growing"));

    browser_click_at(browser, get_marker_point(1));
    expect_text("#time-range", "at 5s · 2026-01-02 03:04:10 UTC");
    expect_text("#total", "200 KiB live");
    expect_sites("cache_fill|warm_up|remember");
    cr_expect_str_eq(get_tooltip_at(get_flame_point(2, 0.9)), "warm_up|60.0 KiB · 30.0%");

    struct point end = get_marker_point(5);
    browser_drag(browser, end, get_marker_point(2));
    expect_text("#time-range", "from 10s to 25s");
    expect_text("#total", "+60.0 KiB live over the range");
    expect_text("#sites td:nth-child(3)", "+120 KiB|-60.0 KiB");
    cr_expect(has_flame_color(2, 0.3, "growing") && has_flame_color(2, 0.85, "shrank"));

    browser_click(browser, ".finding");
    expect_text("#total", "300 KiB live");
    expect_sites("remember");
    expect_text("#detail li code", "malloc|remember|serve|main");
    expect_contains(browser_get_text(browser, "#detail dl"),
                    "worker-a (101): 150 KiBworker-b (102): 50.0 KiB");
}

static void check_controls(void) {
    open_server_report();
    browser_click(browser, "[value=leaks]");
    expect_text("#total", "200 KiB at leaking sites");
    browser_click(browser, "[value=allocated]");
    expect_text("#total", "720 KiB allocated");
    browser_click(browser, "[value=blocks]");
    expect_text("#total", "1,604 blocks allocated");
    expect_sites("warm_up|remember|cache_fill");

    browser_click(browser, "#by-bytes button");
    expect_sites("remember|cache_fill|warm_up");
    browser_click(browser, "#by-bytes button");
    expect_sites("warm_up|cache_fill|remember");
    browser_click(browser, "#by-name button");
    expect_sites("cache_fill|remember|warm_up");
    expect_value("$$('#sites .sparkline polyline').map(line => line.points.length)", "5,5,5");
    browser_click(browser, "#sites tr:nth-child(3)");
    expect_text("#detail h2 code", "warm_up");

    browser_click(browser, "[value=live]");
    browser_click(browser, "[value=bytes]");
    expect_text("#thread option", "All threads|worker-a (101)|worker-b (102)");
    select_option("#thread", 2);
    expect_text("#total", "150 KiB live");
    expect_text("#timeline-legend li:first-child", "Thread's live heap 150 KiB");
    select_option("#thread", 0);

    browser_click_at(browser, get_flame_point(3, 0.2));
    expect_sites("cache_fill");
    cr_expect_str_eq(get_tooltip_at(get_flame_point(3, 0.9)), "cache_fill|100 KiB · 33.3%");
    browser_click(browser, "#unzoom");

    browser_click(browser, "#search");
    browser_type_text(browser, "REMEM");
    expect_text("#matched", "found 200 KiB · 66.7%");
    expect_sites("remember");
    cr_expect(has_flame_color(3, 0.7, "match") && !has_flame_color(4, 0.7, "match"));
}

Test(html_report, findings_come_first_and_the_timeline_redraws) {
    check_findings_and_timeline();
}

Test(html_report, selectors_search_zoom_and_sorting) {
    check_controls();
}

Test(html_report, timeline_and_controls_work_in_firefox) {
    browser = browser_start_firefox();
    check_findings_and_timeline();
    check_controls();
}

Test(html_report, keyboard_and_themes) {
    open_server_report();
    browser_press_key(browser, "/");
    expect_value("document.activeElement.id", "search");
    browser_press_key(browser, "Tab");
    browser_press_key(browser, "Home");
    browser_press_key(browser, "ArrowRight");
    expect_text("#total", "240 KiB live");
    browser_press_key(browser, "Shift+ArrowRight");
    expect_text("#total", "+40.0 KiB live over the range");
    browser_press_key(browser, "End");

    browser_press_key(browser, "Tab");
    for (int row = 1; row <= 3; row++)
        browser_press_key(browser, "ArrowDown");
    expect_text("#frame", "remember · 200 KiB · 66.7%");
    browser_press_key(browser, "ArrowLeft");
    browser_press_key(browser, "Enter");
    expect_sites("cache_fill");
    browser_press_key(browser, "Escape");
    for (int stop = 0; stop < 6; stop++) /* five column headers, then the selected row */
        browser_press_key(browser, "Tab");
    browser_press_key(browser, "ArrowUp");
    expect_text("#detail h2 code", "remember");
    expect_value("document.activeElement.rowIndex", "1");

    const char *background = "getComputedStyle(document.body).backgroundColor";
    browser_set_dark_theme(browser, true);
    expect_value(background, "rgb(15, 18, 24)");
    cr_expect(has_flame_color(3, 0.7, "growing"));
    browser_click(browser, "#theme");
    expect_value(background, "rgb(244, 245, 248)");
    cr_expect(has_flame_color(3, 0.7, "growing"));

    browser_resize(browser, 400, 800);
    expect_value("document.documentElement.scrollWidth <= innerWidth", "true");
}

static void expect_distinct_markers(const char *count) {
    expect_value("new Set($$('#timeline .mark').map(mark => Math.round(mark.getBoundingClientRect().x))"
                 ".filter(x => x > 0 && x < innerWidth)).size",
                 count);
    expect_value("/NaN|undefined|Infinity/.test($('main').outerHTML)", "false");
}

Test(html_report, edge_case_traces_show_every_marker) {
    open_reports((struct snapshot *[]){builder_new_server(1)}, 1);
    expect_distinct_markers("1");
    browser_click_at(browser, get_marker_point(1));
    expect_text("#total", "200 KiB live");

    struct snapshot *after_a_year[3];
    for (unsigned i = 0; i < COUNT_OF(after_a_year); i++) {
        after_a_year[i] = builder_new_server(i + 1);
        after_a_year[i]->elapsed_s = 366 * 86400 + 0.5 * i;
    }
    open_reports(after_a_year, COUNT_OF(after_a_year));
    expect_distinct_markers("3");
    browser_click_at(browser, get_marker_point(2));
    expect_text("#total", "240 KiB live");

    struct snapshot *early = builder_new_server(1);
    early->processes[0].sites[0].analysis.verdict = early->processes[0].sites[1].analysis.verdict =
        VERDICT_UNKNOWN;
    open_reports(&early, 1);
    expect_contains(browser_get_text(browser, "h1"), "No leak is confirmed yet");

    open_reports((struct snapshot *[]){builder_new_snapshot(0)}, 1);
    expect_distinct_markers("1");
    expect_contains(browser_get_text(browser, "h1"), "No process has been traced");

    struct snapshot *dump = builder_new_snapshot(0);
    dump->generation_s = 0;
    builder_add_process(dump, 0, "ruby", 1);
    struct site *site = builder_add_site(dump, "place|class");
    site->stack.frames[0] = &(struct frame){.function = "String"};
    site->stack.frames[1] = &(struct frame){.file = "app.rb", .line = 3};
    site->usage.live = (struct allocation_totals){4 * KIB, 100};
    site->analysis.verdict = VERDICT_GROWING;
    site->analysis.growth = 40;
    open_reports(&dump, 1);
    expect_contains(browser_get_text(browser, "h1"), "4.00 KiB");
    expect_text("#detail li code", "String|app.rb:3");

    struct snapshot *fewer_sites = builder_new_server(2);
    fewer_sites->processes[0].site_count = 2;
    open_reports((struct snapshot *[]){builder_new_server(1), fewer_sites}, 2);
    browser_click_at(browser, get_marker_point(1));
    expect_text("#total", "140 KiB live · without 60.0 KiB at sites that the last report no longer lists");
}

Test(html_report, warning_shared_by_processes_is_shown_once) {
    struct snapshot *snapshot = builder_new_server(5);
    snapshot->processes[0].sample_bytes = 4 * KIB;
    for (int pid = 201; pid <= 205; pid++) {
        struct process *process = builder_add_process(snapshot, pid, "job", 0);
        process->sample_bytes = 4 * KIB;
        warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_HEAP_NOT_TRACED, "it is odd"));
    }
    open_reports(&snapshot, 1);
    expect_text("#notes li", "Sizes are estimates, from one sample per 4.00 KiB.|"
                             "job (201), job (202), job (203) and 2 more: it is odd");
}

Test(html_report, markup_is_escaped_and_differences_are_drawn) {
    static const char name[] = "</script><!--<script><img src=x onerror=alert(1)>\"'\\&amp;@data@";
    struct snapshot *snapshot = builder_new_server(5);
    struct process *process = builder_add_process(snapshot, 200, name, 1);
    builder_add_thread(process, 201, name);
    warnings_add(&process->warnings, snapshot->arena, WARNING(WARNING_HEAP_NOT_TRACED, name));
    struct site *site = builder_add_blocks(
        snapshot, builder_add_site(snapshot, format_string("%s|malloc", name)), 201, MIB, 1);
    site->analysis.verdict = VERDICT_LEAK;
    site->analysis.evidence = EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, name);
    open_reports(&snapshot, 1);
    select_option("#process", 2);
    expect_text("#total", "1.00 MiB live");
    expect_sites(name);
    expect_text("#notes li", format_string("%s (200): %s", name, name));
    expect_text("#thread option:last-child", format_string("%s (201)", name));
    cr_expect_str_eq(get_tooltip_at(get_flame_point(2, 0.5)), format_string("%s|1.00 MiB · 100.0%%", name));
    expect_value("[$$('img').length, document.scripts.length]", "0,2");

    snapshot = builder_new_server(5);
    snapshot->difference = true;
    snapshot->processes[0].sites[0].usage.change_bytes = 180 * KIB;
    snapshot->processes[0].sites[2].usage.change_bytes = -60 * (int64_t)KIB;
    open_reports(&snapshot, 1);
    expect_text("#total", "+120 KiB live since the base");
    expect_sites("remember|warm_up");
    expect_text("#flame-legend li", "grew +180 KiB|shrank -60.0 KiB");
    cr_expect(has_flame_color(2, 0.4, "grew") && has_flame_color(2, 0.87, "shrank"));
    browser_click(browser, "[value=totals]");
    expect_text("#total", "300 KiB live");
}

Test(html_report, real_trace_of_worker_threads_shows_every_marker) {
    require_root();
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--record", get_temp_path("trace.db")));
    for (int worker = 1; worker <= 3; worker++) {
        workload_run_step(workload, "run_worker %d 1024 %d", 100 * worker, worker);
        (worker < 3 ? tracer_request_report : tracer_stop)(tracer);
    }
    const char *path = get_temp_path("trace.html");
    cr_assert_eq(
        unfreed_run(ARGS("report", get_temp_path("trace.db"), "--thread", "worker-*", "-o", path))->status,
        0);

    open_file(path);
    expect_value("$$('#timeline .mark').length", "3");
    expect_text("#total", "600 KiB live");
    browser_click_at(browser, get_marker_point(1));
    expect_text("#total", "100 KiB live");
    browser_press_key(browser, "End");
    select_option("#thread", 2);
    expect_value("$('#thread').selectedOptions[0].text.split(' ')[0]", "worker-2");
    expect_text("#total", "200 KiB live");
}
