/* What a sampled trace reports about the blocks that it skipped. At this interval, none is sampled. */
/* workloads: process_tree variable_load */
#include "support/harness.h"

constexpr int LEAK_FOUND = 23;
constexpr long long SAMPLE_BYTES = 1LL << 40;
#define SAMPLE_OPTIONS "--sample", "1024G"

static struct fixture attach_sampled(struct workload *workload, const char *const *options) {
    const char *const *base_options = ARGS(SAMPLE_OPTIONS, "--fail-on-leak", "-f", "json", "-i", "1h", "-p",
                                           format_string("%d", workload->pid));
    return (struct fixture){workload, tracer_start(args_join(base_options, options))};
}

/* Returns the final report. */
static json_t *stop_with_status(struct fixture fixture, int expected_status) {
    child_signal(fixture.tracer, SIGINT);
    json_t *report = tracer_read_final_report(fixture.tracer);
    child_wait(fixture.tracer);
    cr_expect_eq(fixture.tracer->status, expected_status, "status %d: %s%s", fixture.tracer->status,
                 fixture.tracer->err.text, fixture.tracer->out.text);
    return report;
}

/* A stale pointer on the stack can keep the last block reachable. */
static void expect_unsampled_finding(const json_t *report, long long block_count) {
    const json_t *second = json_array_get(json_get_field(report, "findings"), 1);
    cr_expect(!second || strcmp(json_get_string(second, "verdict"), "leak") != 0);
    cr_assert_str_eq(json_get_string(report, "findings.0.verdict"), "leak");
    cr_expect(json_is_null(json_get_field(report, "findings.0.growth_bytes_per_s")));
    cr_expect(json_is_null(json_get_field(report, "findings.0.culprit")));
    long long found = json_get_integer(report, "findings.0.unreachable_blocks");
    cr_expect(found == block_count || found == block_count - 1, "%lld of %lld blocks", found, block_count);
    expect_contains(json_get_string(report, "next_step"), "--sample 0");
}

static void check_new_blocks_only(const char *variant, const char *const *options) {
    struct workload *workload = workload_start("variable_load", variant);
    workload_run_step(workload, "leak 300 64");
    struct fixture fixture = attach_sampled(workload, options);
    workload_run_step(workload, "hold 200 64");
    workload_run_step(workload, "leak 100 64");
    expect_unsampled_finding(stop_with_status(fixture, LEAK_FOUND), 100);
}

Test(sampling_scan, reports_only_blocks_lost_during_the_trace_glibc) {
    check_new_blocks_only("glibc", nullptr);
}

Test(sampling_scan, reports_only_blocks_lost_during_the_trace_jemalloc_with_hooks) {
    check_new_blocks_only("jemalloc", ARGS("--patch", "always"));
}

Test(sampling_scan, ignores_older_blocks_and_states_the_detection_limit) {
    struct workload *workload = workload_start("variable_load", nullptr);
    workload_run_step(workload, "leak 300 64");
    workload_run_step(workload, "hold 300 64");
    struct fixture fixture = attach_sampled(workload, ARGS("--patch", "always"));
    workload_run_step(workload, "discard");
    workload_run_step(workload, "hold 200 64");
    workload_run_step(workload, "set_busy 1");
    json_t *report = stop_with_status(fixture, 0);
    expect_contains(json_get_string(report, "summary"), "smaller than about 8.00 TiB");
    cr_expect_null(strstr(json_get_string(report, "summary"), "still live"));
    expect_integer(report, "processes.0.detection_limit_bytes", 8 * SAMPLE_BYTES);
    cr_expect_gt(json_get_real(report, "processes.0.live_error_bytes"), (double)SAMPLE_BYTES);
}

Test(sampling_scan, repeated_scans_count_each_block_once_and_are_recorded) {
    const char *path = get_temp_path("trace.db");
    struct workload *workload = workload_start("variable_load", nullptr);
    struct fixture fixture = attach_sampled(workload, ARGS("--patch", "always", "--record", path));
    workload_run_step(workload, "leak 50 64");
    expect_unsampled_finding(tracer_request_report(fixture.tracer), 50);
    workload_run_step(workload, "set_busy 1");
    workload_run_step(workload, "leak 50 64");
    json_t *live = stop_with_status(fixture, LEAK_FOUND);
    expect_unsampled_finding(live, 100);
    json_t *replayed = report_parse(unfreed_run(ARGS("report", "-f", "json", path))->out.text);
    expect_unsampled_finding(replayed, 100);
    const char *const fields[] = {"summary",
                                  "next_step",
                                  "findings.0.id",
                                  "findings.0.evidence",
                                  "findings.0.live_error_bytes",
                                  "processes.0.live_error_bytes",
                                  "processes.0.detection_limit_bytes"};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        cr_expect(json_equal(json_get_field(live, fields[i]), json_get_field(replayed, fields[i])), "%s",
                  fields[i]);
}

Test(sampling_scan, is_inconclusive_if_a_suppression_could_match) {
    const char *path = get_temp_path("known.supp");
    write_file(path, "leak:leak\n");
    struct fixture fixture =
        attach_sampled(workload_start("variable_load", nullptr), ARGS("--suppress", path));
    workload_run_step(fixture.workload, "leak 100 64");
    json_t *report = stop_with_status(fixture, 1);
    cr_expect_eq(json_array_size(json_get_field(report, "findings")), 0);
    expect_contains(
        json_get_string(find_warning(json_get_field(report, "processes.0"), "scan_partial"), "message"),
        "--suppress");
}

Test(sampling_scan, sampled_site_accounts_for_its_unsampled_blocks) {
    struct workload *workload = workload_start("variable_load", nullptr);
    struct fixture fixture = {workload,
                              tracer_start(ARGS("--sample", "1K", "--fail-on-leak", "-f", "json", "-i", "1h",
                                                "-p", format_string("%d", workload->pid)))};
    workload_run_step(workload, "leak 2000 64");
    json_t *report = stop_with_status(fixture, LEAK_FOUND);
    cr_expect_eq(json_array_size(json_get_field(report, "findings")), 1);
    cr_expect_str_eq(json_get_string(report, "findings.0.culprit.function"), "leak");
}

static int run_sampled_script(const char *script) {
    require_root();
    return child_run(tracer_build_command(ARGS(SAMPLE_OPTIONS, "--fail-on-leak", "--", "sh", "-c", script)),
                     nullptr)
        ->status;
}

Test(sampling_scan, checks_each_process_of_a_command) {
    cr_expect_eq(run_sampled_script("echo text | cat; /bin/true"), 0);
    cr_expect_eq(
        run_sampled_script(format_string("%s 5 100; true", workload_get_path("process_tree", nullptr))),
        LEAK_FOUND);
}
