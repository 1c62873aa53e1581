/* Findings on real processes. */
/* workloads: go_pure retries shapes */
#include "support/harness.h"

/* Runs a "serve" step in each workload after each of 12 reports. Returns the total bytes leaked. */
static long run_serve_steps(struct child *tracer, struct workload **workloads, size_t count) {
    long leaked = 0;
    for (int report = 0; report < 12; report++) {
        (void)tracer_read_report(tracer);
        leaked = 0;
        for (size_t i = 0; i < count; i++)
            leaked += workload_run_step(workloads[i], "serve 64");
    }
    return leaked;
}

Test(findings, same_leak_in_two_processes_is_one_finding_live_and_recorded) {
    struct workload *workloads[] = {workload_start("retries", nullptr), workload_start("retries", nullptr)};
    const char *recording = get_temp_path("trace.db");
    struct child *tracer = tracer_attach(workloads[0]->pid, ARGS("-p", format_string("%d", workloads[1]->pid),
                                                                 "-i", "200ms", "--record", recording));
    long leaked = run_serve_steps(tracer, workloads, COUNT_OF(workloads));
    (void)tracer_read_report(tracer);
    json_t *report = tracer_stop(tracer);

    json_t *finding = json_get_field(report, "findings.0");
    cr_expect_str_eq(json_get_string(finding, "verdict"), "growing", "%s",
                     json_get_string(finding, "evidence"));
    expect_contains(json_get_string(finding, "culprit.function"), "on_error");
    expect_contains(json_get_string(finding, "keeper.function"), "retry_later");
    expect_integer(finding, "live_bytes", leaked);
    cr_expect_eq(json_array_size(json_get_field(finding, "instances")), 2);
    cr_expect_str_neq(json_get_string(report, "findings.1.verdict"), "growing");
    expect_contains(json_get_string(report, "findings.1.culprit.function"), "on_success");

    json_auto_t *replayed = json_loads(run_report_command(recording, ARGS("-f", "json")), 0, nullptr);
    cr_expect(json_equal(json_get_field(replayed, "findings"), json_get_field(report, "findings")));
    size_t lines = 0;
    const char *text = run_report_command(recording, nullptr);
    for (const char *at = text; (at = strchr(at, '\n')); at++)
        lines++;
    cr_expect_leq(lines, 24, "%s", text);
}

/* A single resized block leaves no old blocks, so only samples between reports can show its growth. */
Test(findings, a_verdict_needs_no_earlier_report) {
    struct fixture fixture = fixture_attach("shapes", nullptr, nullptr);
    for (int step = 0; step < 64; step++) {
        workload_run_step(fixture.workload, "append 2097152");
        (void)usleep(100000); /* sets the leak rate */
    }
    json_t *finding = json_get_field(tracer_stop(fixture.tracer), "findings.0");
    cr_expect_str_eq(json_get_string(finding, "verdict"), "growing", "%s",
                     json_get_string(finding, "evidence"));
    cr_expect_str_eq(json_get_string(finding, "culprit.function"), "append");
}

Test(findings, go_heap_is_one_finding_that_suggests_pprof) {
    require_root();
    struct child *program = child_start(ARGS(workload_get_path("go_pure", nullptr)), nullptr);
    cr_assert_not_null(child_read_line(program));
    struct child *tracer =
        tracer_start(ARGS("-f", "json", "-i", "200ms", "-p", format_string("%d", program->pid)));
    for (int report = 0; report < 32; report++) {
        (void)tracer_read_report(tracer);
        child_write(program, "\n");
        cr_assert_not_null(child_read_line(program));
    }
    json_t *report = tracer_stop(tracer);
    expect_contains(json_get_string(report, "findings.0.evidence"), "pprof");
    cr_expect_geq(json_get_integer(report, "findings.0.live_bytes"), 30 * (8 << 20));
}
