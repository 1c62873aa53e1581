#include <math.h>

#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

static json_t *render_json(struct snapshot *snapshot, const struct selection *selection) {
    const char *text = render_snapshot(&format_json, snapshot, selection);
    cr_expect_eq(strchr(text, '\n'), text + strlen(text) - 1, "expected exactly one line");
    snapshot_unref(snapshot);
    return report_parse(text);
}

static void expect_json(const json_t *json, const char *path, const char *expected) {
    auto_free char *actual = json_dumps(json_get_field(json, path), JSON_ENCODE_ANY);
    cr_expect_str_eq(actual, expected, "%s is %s", path, actual);
}

Test(json, has_the_documented_fields_and_types) {
    struct snapshot *snapshot = builder_new_server(1);
    snapshot->dropped.events = 3;
    snapshot->processes[0].sites[0].id = 0xab;
    snapshot->processes[0].sites[0].usage.oldest_s = 4.5;
    warnings_add(&snapshot->processes[0].warnings, snapshot->arena, WARNING(WARNING_HEAP_NOT_TRACED, "text"));
    json_auto_t *report = render_json(snapshot, nullptr);
    const char *const expected[][2] = {
        {"schema", "1"},
        {"time", "\"2026-01-02T03:04:10Z\""},
        {"elapsed_s", "5.0"},
        {"final", "false"},
        {"dropped", "{\"events\": 3, \"stacks\": 0}"},
        {"processes.0.state", "\"running\""},
        {"processes.0.mode", "\"exact\""},
        {"processes.0.untraced_s", "0.0"},
        {"processes.0.warnings", "[{\"code\": \"heap_not_traced\", \"message\": \"text\"}]"},
        {"processes.0.live_bytes", "204800"},
        {"processes.0.time_to_limit_s", "null"},
        {"processes.0.memory_room_bytes", "null"},
        {"processes.0.threads.0.name", "\"worker-b\""},
        {"processes.0.sites.0.id", "\"00000000000000ab\""},
        {"processes.0.sites.0.kind", "\"heap\""},
        {"processes.0.sites.0.allocated_blocks", "80"},
        {"processes.0.sites.0.oldest_s", "4.5"},
        {"processes.0.sites.0.verdict", "\"growing\""},
        {"processes.0.sites.0.growth_bytes_per_s", "8192.0"},
        {"processes.0.sites.0.unreachable_bytes", "null"},
        {"processes.0.sites.0.threads.1.live_blocks", "10"},
        {"processes.0.sites.0.stack_complete", "true"},
        {"processes.0.sites.0.stack.0",
         "{\"function\": \"malloc\", \"module\": \"/usr/lib/libc.so.6\", \"offset\": 2304}"},
        {"processes.0.sites.0.stack.1.inlined", "true"},
        {"processes.0.sites.0.stack.1.line", "7"},
        {"processes.0.sites.1.growth_bytes_per_s", "null"},
    };
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        expect_json(report, expected[i][0], expected[i][1]);
}

Test(json, special_characters_and_non_finite_numbers_stay_valid) {
    struct snapshot *snapshot = builder_new_server(1);
    struct process *process = &snapshot->processes[0];
    process->comm = "a\"b\\x0a\xc3\xa9\t";
    process->growth = INFINITY;
    process->rss_growth = -1e-9;
    process->sites[0].stack.frames[2] = &(struct frame){.offset = UINT64_MAX};
    json_auto_t *report = render_json(snapshot, nullptr);
    cr_expect_str_eq(json_get_string(report, "processes.0.comm"), "a\"b\\x0a\xc3\xa9\t");
    expect_json(report, "processes.0.growth_bytes_per_s", "null");
    expect_json(report, "processes.0.rss_growth_bytes_per_s", "0.0");
    expect_json(report, "processes.0.sites.0.stack.2", "{}");
}

Test(json, faults_have_no_live_totals) {
    struct snapshot *snapshot = builder_new_server(1);
    snapshot->processes[0].sites[0].kind = KIND_FAULTS;
    json_auto_t *report = render_json(snapshot, nullptr);
    expect_json(report, "processes.0.sites.0.live_bytes", "null");
    expect_json(report, "processes.0.sites.0.allocated_bytes", "81920");
}

Test(json, a_dump_grows_by_generation_and_sums_classes_before_top) {
    struct snapshot *dump = builder_new_snapshot(0);
    dump->generation_s = 0;
    builder_add_process(dump, 0, "ruby", 3);
    builder_add_blocks(dump, builder_add_site(dump, "a|Array"), 0, 900, 1);
    builder_add_blocks(dump, builder_add_site(dump, "b|String"), 0, 40, 1);
    struct site *leak = builder_add_blocks(dump, builder_add_site(dump, "c|String"), 0, 80, 2);
    leak->analysis.verdict = VERDICT_GROWING;
    leak->analysis.growth = 40;
    json_auto_t *report = render_json(dump, &(struct selection){.top = 1});
    json_t *process = json_get_field(report, "processes.0");
    expect_json(process, "pid", "null");
    expect_json(process, "sites.0.growth_bytes_per_s", "null");
    expect_json(process, "sites.0.growth_bytes_per_generation", "40.0");
    expect_json(process, "classes.0.name", "\"String\"");
    expect_json(process, "classes.0.live_bytes", "120");
    expect_json(process, "classes.1.live_bytes", "900");
}
