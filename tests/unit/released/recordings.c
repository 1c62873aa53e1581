/* Recordings written by released versions. Never regenerate a fixture; add one for each new version. */
#include <fnmatch.h>

#include "analysis/findings.h"
#include "store/recording.h"
#include "store/schema.h"
#include "store/upgrade.h"
#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

static json_t *read_json_report(struct recording *recording, size_t report) {
    scoped(snapshot_unref) struct snapshot *snapshot = nullptr;
    struct error error;
    cr_assert_eq(recording_read(recording, report, &snapshot, &error), 0, "%s", error.message);
    findings_add(snapshot);
    return report_parse(render_snapshot(&format_json, snapshot, nullptr));
}

static json_t *find_by_id(const json_t *items, const json_t *id) {
    for (size_t i = 0; i < json_array_size(items); i++)
        if (json_equal(json_object_get(json_array_get(items, i), "id"), id))
            return json_array_get(items, i);
    return nullptr;
}

/* Whether the field at path is prose that is composed when a report is written, so its wording may change. */
static bool is_composed_text(const char *path) {
    return fnmatch("*.summary", path, 0) == 0 || fnmatch("*.next_step", path, 0) == 0 ||
           fnmatch("*.findings.*.evidence", path, 0) == 0;
}

/* Later releases may add fields, and may rank sites in another order. */
static void expect_compatible(json_t *released, const json_t *current, const char *path) {
    cr_assert_not_null(current, "%s is missing", path);
    const char *name = nullptr;
    size_t index = 0;
    json_t *child = nullptr;
    json_object_foreach (released, name, child)
        expect_compatible(child, json_object_get(current, name), format_string("%s.%s", path, name));
    json_array_foreach (released, index, child) {
        const json_t *id = json_object_get(child, "id");
        expect_compatible(child, id ? find_by_id(current, id) : json_array_get(current, index),
                          format_string("%s.%zu", path, index));
    }
    if (json_is_array(released))
        cr_expect_eq(json_array_size(current), json_array_size(released), "%s", path);
    else if (is_composed_text(path))
        cr_expect(json_is_string(current) && json_string_length(current) > 0, "%s is empty", path);
    else if (!json_is_object(released))
        cr_expect(json_equal(released, current), "%s has changed", path);
}

/* Compares each report of the fixture NAME.db with its line in NAME.jsonl. Returns the last report. */
static json_t *expect_live_json(const char *name, size_t report_count) {
    const char *path = get_source_path(format_string("tests/fixtures/%s", name));
    scoped(recording_free) struct recording *recording = nullptr;
    struct error error;
    cr_assert_eq(recording_open(format_string("%s.db", path), &recording, &error), 0, "%s", error.message);
    cr_assert_eq(recording_count_reports(recording), report_count);
    char *lines = read_file(format_string("%s.jsonl", path));
    for (size_t i = 0; i < report_count; i++) {
        json_auto_t *released = report_parse(strsep(&lines, "\n"));
        json_auto_t *current = read_json_report(recording, i);
        expect_compatible(released, current, format_string("report %zu", i));
    }
    return read_json_report(recording, report_count - 1);
}

/*
 * Release 0.2.0 wrote both files, with inline hooks and a scan. Thread "orders" leaks 400 blocks of 4 KiB,
 * and thread "sessions" links 300 from a global and calls sbrk(). One leak is suppressed, and a child exits
 * early.
 */
Test(released, version_2_recording_reproduces_its_live_json) {
    json_auto_t *last = expect_live_json("version-2-trace", 6);
    json_t *server = json_get_field(last, "processes.0");
    cr_expect_str_eq(json_get_string(server, "backend"), "gate");
    expect_live(server, "drop_order", 400 * 4096, 400);
    expect_integer(get_unique_site(server, "drop_order"), "unreachable_blocks", 400);
    expect_integer(get_named_thread(server, "sessions"), "live_bytes", 300 * 4096);
    expect_integer(server, "suppressed_bytes", 1000);
    expect_integer(last, "processes.1.live_bytes", 2048);
    cr_expect_str_eq(json_get_string(last, "warnings.0.code"), "allocator_unused");
}

/* Release 0.1.0 wrote both files while tracing and scanning a program that leaks 400 blocks of 4 KiB. */
Test(released, version_1_recording_reproduces_its_live_json) {
    json_auto_t *last = expect_live_json("version-1-trace", 7);
    expect_live(json_get_field(last, "processes.0"), "forget_order", 400 * 4096, 400);
    cr_expect_str_eq(json_get_string(last, "processes.0.backend"), "probes");
    cr_expect_str_eq(json_get_string(last, "findings.0.verdict"), "leak");
    expect_integer(last, "findings.0.live_bytes", 400 * 4096);
}

/* A server that leaks 40 KiB per report for four reports, and a sampled helper in the second report only. */
Test(released, version_1) {
    scoped(recording_free) struct recording *recording = nullptr;
    struct error error;
    cr_assert_eq(recording_open(get_source_path("tests/fixtures/version-1.db"), &recording, &error), 0, "%s",
                 error.message);
    cr_assert_eq(recording_count_reports(recording), 4);

    json_auto_t *second = read_json_report(recording, 1);
    json_t *helper = report_get_process(second, 200);
    expect_live(helper, "assist", 8192, 8);
    cr_expect_str_eq(json_get_string(helper, "mode"), "sampled");
    cr_expect_str_eq(json_get_string(helper, "warnings.0.message"), "about the helper");

    json_auto_t *last = read_json_report(recording, 3);
    cr_expect_null(find_process(last, 200));
    cr_expect_str_eq(json_get_string(last, "time"), "2026-01-02T03:04:25Z");
    expect_integer(last, "dropped.events", 3);
    json_t *server = report_get_process(last, 100);
    cr_expect(uses_allocator(server, "glibc") && uses_allocator(server, "jemalloc"));
    cr_expect_str_eq(json_get_string(server, "unit"), "server.service");
    expect_integer(server, "suppressed_bytes", 102400);
    expect_integer(get_named_thread(server, "worker-a"), "live_bytes", 122880);
    expect_live(server, "remember", 163840, 160);
    json_t *leak = get_unique_site(server, "remember");
    cr_expect_str_eq(json_get_string(leak, "verdict"), "leak");
    cr_expect_str_eq(json_get_string(leak, "stack.1.file"), "remember.c");
    cr_expect_eq(json_get_real(leak, "oldest_s"), 19.5);
    expect_integer(leak, "unreachable_bytes", 2048);
}

Test(released, version_1_fast_mode_upgrades_to_the_hook_backend) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(1);
    snapshot->processes->mode = MODE_FAST;
    upgrade_snapshot(snapshot, RECORDING_VERSION);
    cr_expect_eq(snapshot->processes->backend, BACKEND_PROBES);
    upgrade_snapshot(snapshot, 1);
    cr_expect_eq(snapshot->processes->backend, BACKEND_HOOK);
}
