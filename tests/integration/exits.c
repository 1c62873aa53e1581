/* Results are read at return instructions, and never through a uretprobe. */
/* workloads: exits */
#include "support/harness.h"

static struct fixture attach_to_prefix(struct workload *workload, const char *prefix) {
    const char *allocator = format_string("%s:%s", workload_get_path("exits", nullptr), prefix);
    return (struct fixture){workload, tracer_attach(workload->pid, ARGS("--allocator", allocator))};
}

/* Without a uretprobe's trampoline, there is no system call for a seccomp filter to deny. */
static void expect_original_return_address(void) {
    struct workload *workload = workload_start("exits", nullptr);
    long untraced = workload_run_step(workload, "get_return_address");
    struct fixture fixture = attach_to_prefix(workload, "tail_");
    cr_expect_eq(workload_run_step(workload, "get_return_address"), untraced);
    expect_live(fixture_get_process(fixture), "get_return_address", 1, 1);
    fixture_finish(fixture);
}

Test(exits, return_address_is_not_replaced) {
    expect_original_return_address();
}

Test(exits, return_address_is_not_replaced_under_perf_events) {
    setenv("UNFREED_KERNEL_LACKS", "multi", 1);
    expect_original_return_address();
}

Test(exits, tail_calls_count_once) {
    struct fixture fixture = attach_to_prefix(workload_start("exits", nullptr), "tail_");
    workload_run_step(fixture.workload, "jump_directly");
    workload_run_step(fixture.workload, "jump_indirectly");
    workload_run_step(fixture.workload, "jump_to_entry");
    workload_run_step(fixture.workload, "jump_to_memset");
    json_t *report = tracer_request_report(fixture.tracer);
    json_t *process = report_get_process(report, fixture.workload->pid);
    expect_live(process, "jump_directly", 10, 1);
    expect_live(process, "jump_indirectly", 3 * 7, 1);
    expect_live(process, "jump_to_entry", 11, 1);
    expect_live(process, "jump_to_memset", 12, 1);
    expect_integer(report, "dropped.events", 0);
    fixture_finish(fixture);
}

Test(exits, unobserved_result_counts_as_dropped_and_leaves_no_leak) {
    struct fixture fixture = attach_to_prefix(workload_start("exits", nullptr), "tail_");
    workload_run_step(fixture.workload, "resize_then_free");
    expect_integer(tracer_request_report(fixture.tracer), "dropped.events", 1);
    workload_run_step(fixture.workload, "resize_then_exit_thread");
    wait_until(json_get_integer(tracer_request_report(fixture.tracer), "dropped.events") == 2);
    json_t *report = tracer_stop(fixture.tracer);
    expect_live(report_get_process(report, fixture.workload->pid), "tail_malloc", 0, 0);
    cr_expect_not_null(find_warning(report, "calls_missed"));
    workload_finish(fixture.workload);
}

#ifdef __x86_64__
Test(exits, undecodable_resize_is_traced_as_a_free) {
    struct fixture fixture = attach_to_prefix(workload_start("exits", nullptr), "opaque_");
    workload_run_step(fixture.workload, "resize_opaque");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "resize_opaque", 50, 1);
    json_t *warning = find_warning(process, "partial_coverage");
    cr_assert_not_null(warning, "%s", process_describe(process));
    expect_contains(json_get_string(warning, "message"), "opaque_realloc");
    fixture_finish(fixture);
}
#endif
