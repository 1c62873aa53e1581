/* Probe overhead is reported and kept within --max-overhead. */
/* workloads: basic concurrent fork_loop libheap_monitor.so */
#include "support/code_hash.h"
#include "support/harness.h"
#include "support/process_churn.h"

static bool has_fallen_back(struct fixture fixture) {
    workload_run_step(fixture.workload, "churn 20000 64");
    json_t *process = report_get_process(tracer_request_report(fixture.tracer), fixture.workload->pid);
    return strcmp(json_get_string(process, "mode"), "faults") == 0;
}

Test(overhead, exceeding_budget_removes_probes_without_false_leaks) {
    struct workload *workload = workload_start("basic", nullptr);
    uint64_t original_hash = hash_process_code(workload->pid);
    struct fixture fixture = {workload, tracer_attach(workload->pid, ARGS("--scan", "--max-overhead", "2"))};
    workload_run_step(workload, "hold 100 1000");
    wait_until(has_fallen_back(fixture));
    wait_until(hash_process_code(workload->pid) == original_hash);

    workload_run_step(workload, "release 100");
    workload_run_step(workload, "leak 2000 4000");
    json_t *process = report_get_process(tracer_stop(fixture.tracer), workload->pid), *site;
    expect_live(process, "hold", 100000, 100);
    expect_live(process, "leak", 0, 0);
    cr_expect_gt(sum_matching_sites(process, "faults", "leak").allocated_bytes, 0, "%s",
                 process_describe(process));
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (strcmp(json_get_string(site, "kind"), "heap") != 0)
            continue;
        cr_expect_str_neq(json_get_string(site, "verdict"), "leak");
        cr_expect_str_neq(json_get_string(site, "verdict"), "growing");
    }
    const char *warnings = json_dumps(json_get_field(process, "warnings"), 0);
    expect_contains(warnings, "--fast");
    expect_contains(warnings, "--max-overhead none");
}

/* Makes the target allocate continuously, and returns its process object once it has warning `code`. */
static json_t *wait_for_warning(struct child *tracer, struct workload *workload, const char *code) {
    workload_run_step(workload, "spin 1");
    tracer_read_report(tracer);
    for (int report = 0; report < 20; report++) {
        json_t *process = report_get_process(tracer_read_report(tracer), workload->pid);
        if (find_warning(process, code))
            return process;
    }
    fail_test("no report has the warning %s%s", code, children_describe());
}

Test(overhead, patch_never_has_a_default_budget) {
    struct workload *workload = workload_start_high_priority("concurrent", nullptr);
    struct child *tracer = tracer_start(
        ARGS("--patch", "never", "-f", "json", "-i", "500ms", "-p", format_string("%d", workload->pid)));
    json_t *process = wait_for_warning(tracer, workload, "over_budget");
    expect_contains(json_get_string(find_warning(process, "over_budget"), "message"), "budget of 25%");
    cr_expect_str_eq(json_get_string(process, "mode"), "faults");
}

/* A trap costs many times more than the call, so probes take nearly all of this target's time. */
Test(overhead, overhead_is_reported_without_a_budget) {
    struct workload *workload = workload_start_high_priority("concurrent", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("-i", "500ms"));
    json_t *process = wait_for_warning(tracer, workload, "high_overhead");
    expect_contains(json_get_string(find_warning(process, "high_overhead"), "message"), "--fast");
    /* Runs for longer than an overhead budget would have allowed. */
    for (int report = 0; report < 4; report++)
        process = report_get_process(tracer_read_report(tracer), workload->pid);
    cr_expect_str_eq(json_get_string(process, "mode"), "exact");
    cr_expect_gt(json_get_real(process, "probes_per_s"), 1000);
    double overhead = json_get_real(process, "overhead_percent");
    cr_expect(overhead > 25 && overhead <= 100, "the overhead is %g%%", overhead);
}

Test(overhead, idle_process_has_zero_overhead_and_keeps_probes) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--max-overhead", "1", "-i", "600ms"));
    json_t *process = nullptr;
    for (int report = 0; report < 3; report++)
        process = report_get_process(tracer_read_report(fixture.tracer), fixture.workload->pid);
    cr_expect_str_eq(json_get_string(process, "mode"), "exact");
    cr_expect_eq(json_get_real(process, "probes_per_s"), 0);
    cr_expect_eq(json_get_real(process, "overhead_percent"), 0);
}

/* Filters out all blocks: tracing a child's block is racy, and the list would accumulate such children. */
Test(overhead, tracer_memory_is_bounded_under_process_churn) {
    struct workload *parent = workload_start("fork_loop", nullptr);
    expect_no_growth_under_churn(
        parent, workload_new("libheap_monitor.so", nullptr),
        ARGS("--follow", "--min-size", "1K", "-p", format_string("%d", parent->pid)));
}
