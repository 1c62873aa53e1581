#include "export/metrics.h"

#include "analysis/findings.h"
#include "export/server.h"
#include "support/example.h"
#include "support/harness.h"

static char *render_metrics(struct snapshot *snapshot, const struct service_metrics *service) {
    char *text = nullptr;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    findings_add(snapshot);
    metrics_write(file, snapshot, service);
    fclose(file);
    return text;
}

Test(metrics, series_are_bounded_and_the_smallest_leak_still_has_one) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(100, 50);
    for (size_t i = 0; i < 99; i++)
        snapshot->processes[i].sites[0].analysis.verdict = VERDICT_BOUNDED;
    auto_free char *text = render_metrics(snapshot, nullptr);
    cr_expect_eq(count_occurrences(text, "\nunfreed_process_live_bytes{"), 20);
    cr_expect_eq(count_occurrences(text, "\nunfreed_site_live_bytes{"), 200);
    expect_contains(text, "\nunfreed_unlisted_processes 80\n");
    expect_contains(text, "\nunfreed_site_leaking{pid=\"199\",comm=\"server\",site=\"0000000000000001\","
                          "kind=\"heap\",function=\"remember\"} 1\n");
    cr_expect_null(strstr(text, "unfreed_watch_"));
}

Test(metrics, after_an_exec_only_the_running_image_has_series) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(2, 1);
    snapshot->processes[0].state = STATE_EXECED;
    snapshot->processes[1].pid = 100;
    auto_free char *text = render_metrics(snapshot, nullptr);
    cr_expect_eq(count_occurrences(text, "\nunfreed_process_info{"), 1);
    expect_contains(text, "state=\"running\"");
}

Test(metrics, omits_unmeasured_series) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(1, 1);
    auto_free char *text = render_metrics(snapshot, nullptr);
    cr_expect_null(strstr(text, "unfreed_process_time_to_limit_seconds{"));
    cr_expect_null(strstr(text, " nan"));
}

Test(metrics, promtool_accepts_escaped_names_and_every_metric_is_documented) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(2, 2);
    char unit[1000] = "x";
    for (char *end = unit + 1; end < unit + 900;)
        end = stpcpy(end, "\u00e9");
    snapshot->processes[0].comm = "a\"} 1\\";
    snapshot->processes[0].unit = unit;
    auto_free char *text = render_metrics(snapshot, &(struct service_metrics){0});
    expect_contains(text, "comm=\"a\\\"} 1\\\\\"");

    struct child *promtool = child_start(ARGS(require_program("promtool"), "check", "metrics"), nullptr);
    child_write(promtool, text);
    child_close_input(promtool);
    cr_expect_eq(child_wait(promtool), 0, "%s", promtool->err.text);

    const char *manual = read_file(get_source_path("docs/metrics.md"));
    for (const char *at = text; (at = strstr(at, "# TYPE ")); at++) {
        const char *name = at + strlen("# TYPE ");
        expect_contains(manual, format_string("`%.*s`", (int)strcspn(name, " "), name));
    }
}

Test(server, addresses) {
    static const char *const valid[] = {"9464",      ":9464",       "localhost:0",
                                        "0.0.0.0:1", "[::1]:65535", "[::]:80"};
    static const char *const invalid[] = {"",      "65536",   "-1",       "127.0.0.1", "::1:80",
                                          "[::1]", "name:80", "1.2.3:80", "[]:1"};
    for (size_t i = 0; i < COUNT_OF(valid); i++)
        cr_expect_eq(server_check_address(valid[i], nullptr), 0, "%s", valid[i]);
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        cr_expect_lt(server_check_address(invalid[i], nullptr), 0, "%s", invalid[i]);
}

Test(metrics, finding_has_one_series_per_pod_up_to_20) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(100, 2);
    for (size_t i = 0; i < 100; i++) {
        struct process *process = &snapshot->processes[i];
        process->pod = format_string("shop-%zu", i / 2), process->namespace = "prod",
        process->container_name = "web";
        process->sites[0].usage.live.bytes += i < 2;
    }
    auto_free char *text = render_metrics(snapshot, nullptr);
    cr_expect_eq(count_occurrences(text, "\nunfreed_finding_bytes{"), 20);
    const char *labels = format_string(
        "{finding=\"%016lx\",kind=\"heap\",function=\"remember\",location=\"cache.c:41\",comm=\"server\","
        "namespace=\"prod\",pod=\"shop-0\",container_name=\"web\"}",
        snapshot->findings->id);
    expect_contains(text, format_string("\nunfreed_finding_growth_bytes_per_second%s 4096\n", labels));
    expect_contains(text, format_string("\nunfreed_finding_bytes%s %llu\n", labels, 2 * MIB + 2));
    expect_contains(text, format_string("\nunfreed_finding_processes%s 2\n", labels));
    expect_contains(text, "state=\"running\",namespace=\"prod\",pod=\"shop-49\",container_name=\"web\"} 1\n");
}

Test(metrics, oom_killed_instances_are_not_summed) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(4, 1);
    snapshot->processes[3].unit = "finished.service";
    for (size_t i = 0; i < 4; i++) {
        snapshot->processes[i].state = STATE_EXITED;
        if (i < 3)
            warnings_add(&snapshot->processes[i].warnings, snapshot->arena, WARNING(WARNING_OOM_KILLED));
    }
    auto_free char *text = render_metrics(snapshot, nullptr);
    cr_expect_eq(count_occurrences(text, "\nunfreed_finding_bytes{"), 1);
    expect_contains(text, "unit=\"server.service\"} 2048\n");
    expect_contains(text, "unit=\"server.service\"} 3\n");
}
