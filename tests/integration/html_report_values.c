/* The HTML report with long names, small viewports and error-prone totals. */
#include <math.h>

#include "base/units.h"
#include "support/html_report.h"
#include "support/render.h"
#include "support/rng.h"

TestSuite(html_report_values, .fini = stop_browser);

static struct site *add_mapping(struct snapshot *snapshot, const char *stack, uint64_t bytes,
                                uint64_t resident) {
    struct process *process = &snapshot->processes[snapshot->process_count - 1];
    struct allocation_totals heap = process->live;
    struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, stack), 0, bytes, 1);
    process->live = heap;
    process->mapped_bytes += bytes;
    site->kind = KIND_MMAP;
    site->usage.resident_known = true;
    site->usage.resident_bytes = resident;
    return site;
}

Test(html_report_values, long_name_keeps_function_line_and_holder_visible_at_380_px) {
    struct snapshot *snapshot = builder_new_server(5);
    struct site *site = snapshot->processes[0].sites;
    const char *type = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";
    site->stack.frames[1] =
        &(struct frame){.function = format_string("void LruCache<%s, %s >::insert(%s const&, %s const&)",
                                                  type, type, type, type),
                        .file = "cache.h",
                        .line = 8,
                        .module = "/usr/bin/server"};
    site->usage.held_by =
        (struct path){(struct link[]){{.kind = LINK_GLOBAL, .name = "g_cache"},
                                      {.kind = LINK_BLOCKS, .type = "Entry", .blocks = 200}},
                      2};
    open_reports(&snapshot, 1);
    browser_resize(browser, 380, 800);
    expect_contains(browser_get_text(browser, ".finding code"), "::insert");
    expect_text(".finding .location, #detail .location, #sites tr:first-child .location",
                "cache.h:8|cache.h:8|cache.h:8");
    expect_contains(browser_get_text(browser, ".holders span"), "g_cache|200 Entry");
    expect_value("$$('.finding code, #detail h2').map(name => name.scrollWidth <= name.clientWidth && "
                 "name.clientHeight < 40)",
                 "true,true");
    expect_value("document.documentElement.scrollWidth <= innerWidth", "true");
    browser_click(browser, "#search");
    browser_type_text(browser, " char_traits ");
    expect_text("#matched", "found 200 KiB · 66.7%");
}

Test(html_report_values, shows_per_thread_growth_and_active_filter) {
    open_server_report();
    select_option("#thread", 2);
    expect_text("#sites tr:nth-child(2) td:nth-child(5)", "+2.00 KiB/s");
    browser_click(browser, "#sites tr:nth-child(2)");
    expect_contains(browser_get_text(browser, "#detail dl"), "Live50.0 KiB in 50 blocks");
    expect_contains(browser_get_text(browser, "#detail dl"), "Growth+2.00 KiB/s");

    write_file(get_temp_path("match.html"), render_snapshot(&format_html, builder_new_server(5),
                                                            &(struct selection){.match = "cache_fill"}));
    open_file(get_temp_path("match.html"));
    expect_contains(browser_get_text(browser, "h1"), "has 1 leaking or growing finding");
    expect_contains(browser_get_text(browser, "#notes"), "--match 'cache_fill'");
}

Test(html_report_values, shows_measured_rss_mappings_and_faults) {
    struct snapshot *reports[2];
    for (unsigned i = 0; i < 2; i++) {
        reports[i] = builder_new_server(i + 1);
        add_mapping(reports[i], "main|grow", (i + 1) * GIB, (i + 1) * MIB)->analysis.verdict =
            VERDICT_GROWING;
        add_mapping(reports[i], "main|start_thread", 64 * MIB, 8 * KIB);
        builder_add_process(reports[i], 200, "child", 0)->rss_bytes = 99 * MIB;
        reports[i]->processes[0].state = reports[i]->processes[1].state = i ? STATE_EXITED : STATE_RUNNING;
    }
    open_reports(reports, 2);
    expect_text("#timeline-legend li",
                "Live heap 240 KiB|At leaking sites 2.08 MiB|Mapped and resident 2.01 MiB|RSS 100 MiB");
    expect_text("#total", "2.24 MiB live");
    expect_value("$('#timeline polygon[data-tone=growing]').getBoundingClientRect().height > 100", "true");

    struct snapshot *faults = builder_new_snapshot(5);
    builder_add_process(faults, 100, "server", 1)->mode = MODE_FAULTS;
    struct site *site = builder_add_site(faults, "main|touch");
    site->kind = KIND_FAULTS;
    site->usage.allocated = (struct allocation_totals){8 * KIB, 2};
    open_reports(&faults, 1);
    expect_text("#timeline-legend li", "Pages touched 8.00 KiB|RSS 1.00 MiB");
    cr_expect_null(strstr(browser_get_text(browser, "#figures"), "heap"));
}

Test(html_report_values, deep_interpreter_stacks_keep_table_visible) {
    struct snapshot *snapshot = builder_new_snapshot(5);
    builder_add_process(snapshot, 100, "python3", 2);
    const char *deep = "main";
    for (int i = 0; i < 200; i++)
        deep = format_string("%s|eval", deep);
    builder_add_blocks(snapshot, builder_add_site(snapshot, format_string("%s|malloc", deep)), 0, MIB, 1);
    struct site *site = builder_add_blocks(
        snapshot, builder_add_site(snapshot, "main|eval|handle|eval|grow|malloc"), 0, 2 * MIB, 1);
    for (size_t i = 1; i < site->stack.depth; i++)
        ((struct frame *)site->stack.frames[i])->interpreter = i != 3;
    site->stack.frames[3] = &(struct frame){
        .function = "ハンドル𠮷𠮷𠮷", .file = "app.py", .line = 3, .language = LANGUAGE_PYTHON};
    open_reports(&snapshot, 1);
    expect_value("$('#sites').getBoundingClientRect().top < 1200", "true");
    expect_text("#detail li code", "malloc|ハンドル𠮷𠮷𠮷 (app.py:3)");
    browser_eval(
        browser,
        "(window.drawn = [], CanvasRenderingContext2D.prototype.fillText = text => drawn.push(text))");
    for (int width = 100; width < 200; width += 11)
        browser_resize(browser, width, 800);
    expect_value("[drawn.some(text => text.includes('𠮷…')), drawn.every(text => text.isWellFormed())]",
                 "true,true");
}

Test(html_report_values, zoom_is_never_empty_and_range_can_start_at_zero) {
    struct snapshot *reports[3];
    for (unsigned i = 0; i < COUNT_OF(reports); i++) {
        reports[i] = builder_new_server(i + 1);
        builder_add_thread(builder_add_process(reports[i], 200, "job", 1), 201, "other");
        builder_add_blocks(reports[i], builder_add_site(reports[i], "main|load|malloc"), 201, KIB, 1);
    }
    open_reports(reports, COUNT_OF(reports));
    browser_click(browser, ".finding");
    select_option("#thread", 0);
    browser_press_key(browser, "End");
    expect_sites("load");

    browser_click(browser, ".finding");
    browser_click(browser, "#search");
    browser_type_text(browser, "cache_fill");
    expect_contains(browser_get_text(browser, "#matched"), "all of it outside the zoom");
    browser_click(browser, "h1");
    browser_press_key(browser, "Escape");
    expect_sites("remember|cache_fill|warm_up|load");

    struct point second = get_marker_point(2);
    browser_drag(browser, (struct point){browser_get_point(browser, "#timeline", 0.02, 0).x, second.y},
                 second);
    expect_text("#time-range", "from 0s to 10s");
    expect_text("#total", "+241 KiB live over the range");
}

Test(html_report_values, vertical_swipe_scrolls_and_horizontal_swipe_selects) {
    open_server_report();
    browser_resize(browser, 400, 600);
    struct point from = get_marker_point(2);
    browser_swipe(browser, from, (struct point){from.x + 2, from.y - 80});
    expect_text("#total", "300 KiB live");
    /* Reloads, because inertial scrolling may still be in progress. */
    open_server_report();
    struct point to = get_marker_point(5);
    browser_swipe(browser, (struct point){get_marker_point(2).x, to.y}, to);
    expect_text("#time-range", "from 10s to 25s");
}

constexpr int REPORTS = 4;
constexpr int PROCESSES = 3;

static struct snapshot *generate_report(uint64_t seed, unsigned number) {
    struct snapshot *snapshot = builder_new_snapshot(5.0 * (number + 1));
    struct rng rng = {seed * REPORTS + number};
    for (int p = 0; p < PROCESSES; p++) {
        struct process *process = builder_add_process(snapshot, 100 * (p + 1), "job", 7);
        process->rss_bytes = rng_next_below(&rng, GIB) + 1;
        for (int s = 0; s < 6; s++) {
            struct site *site =
                builder_add_site(snapshot, format_string("main|part%d|leaf%d|malloc", s % 2, s));
            for (int t = 0; t < 2; t++)
                builder_add_blocks(snapshot, site, process->pid + t,
                                   (uint64_t)rng_next_log_uniform(&rng, 1, 1e9), 1 + rng_next_below(&rng, 9));
        }
        uint64_t bytes = (uint64_t)rng_next_log_uniform(&rng, 4096, 1e10);
        add_mapping(snapshot, "main|map|mmap", bytes, rng_next_below(&rng, bytes) + 1);
    }
    return snapshot;
}

/* Sums key over one process, or over all if process_index is -1. */
static double sum_in_json(const json_t *report, int process_index, const char *key, bool sum_sites) {
    double sum = 0;
    for (int p = MAX_OF(process_index, 0); p < (process_index < 0 ? PROCESSES : process_index + 1); p++) {
        json_t *process = report_get_process(report, 100 * (p + 1)), *site;
        size_t index;
        if (!sum_sites)
            sum += json_get_real(process, key);
        json_array_foreach (sum_sites ? json_get_field(process, "sites") : nullptr, index, site) {
            bool resident =
                strcmp(key, "live_bytes") == 0 && strcmp(json_get_string(site, "kind"), "mmap") == 0;
            sum += json_get_real(site, resident ? "resident_bytes" : key);
        }
    }
    return sum;
}

static const char *format_expected_size(json_t *const *json, int from, int to, int process, const char *key,
                                        bool sum_sites) {
    double value = sum_in_json(json[to], process, key, sum_sites) -
                   (from < 0 ? 0 : sum_in_json(json[from], process, key, sum_sites));
    return format_string("%s%s", from >= 0 && value > 0 ? "+" : "", units_format_size(value).text);
}

Test(html_report_values, every_total_matches_json) {
    for (uint64_t seed = 1; seed <= 2; seed++) {
        struct snapshot *reports[REPORTS];
        json_t *json[REPORTS];
        for (unsigned i = 0; i < REPORTS; i++) {
            json[i] = report_parse(render_snapshot(&format_json, generate_report(seed, i), nullptr));
            reports[i] = generate_report(seed, i);
        }
        open_reports(reports, REPORTS);
        expect_contains(browser_get_text(browser, "#figures"),
                        format_string("Live heap%s",
                                      format_expected_size(json, -1, REPORTS - 1, -1, "live_bytes", false)));
        struct rng rng = {seed};
        for (int round = 0; round < 8; round++) {
            int process = (int)rng_next_below(&rng, PROCESSES + 1) - 1,
                to = (int)rng_next_below(&rng, REPORTS);
            int from = (int)rng_next_below(&rng, (uint64_t)to + 1) - 1;
            bool allocated = rng_next_bool(&rng, 0.3);
            select_option("#process", process + 1);
            browser_click(browser, allocated ? "[value=allocated]" : "[value=live]");
            struct point end = get_marker_point(to + 1);
            browser_drag(browser, (struct point){get_marker_point((from < 0 ? to : from) + 1).x, end.y}, end);
            expect_text(
                "#total",
                format_string("%s %s%s",
                              format_expected_size(json, from, to, process,
                                                   allocated ? "allocated_bytes" : "live_bytes", true),
                              allocated ? "allocated" : "live", from < 0 ? "" : " over the range"));
            expect_text("#timeline-legend :is([data-tone=heap], [data-tone=rss]) b",
                        format_string("%s|%s",
                                      format_expected_size(json, from, to, process, "live_bytes", false),
                                      format_expected_size(json, from, to, process, "rss_bytes", false)));
        }
    }
}
