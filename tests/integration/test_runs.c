/* Tracing a test run or a build: many processes, of which only some are selected. */
/* workloads: basic fork_loop process_tree siblings */
#include "backend/kernel.h"
#include "support/code_hash.h"
#include "support/harness.h"

static struct child *run_traced(const char *const *options, const char *const *command) {
    require_root();
    return child_run(tracer_build_command(args_join(args_join(options, ARGS("--")), command)), nullptr);
}

static json_t *parse_final_report(const struct child *tracer) {
    const char *last = tracer->out.text;
    for (const char *end; (end = strchr(last, '\n')) && end[1];)
        last = end + 1;
    return report_parse(last);
}

Test(test_runs, scan_drops_no_events_of_other_processes) {
    struct child *tracer =
        run_traced(ARGS("--fail-on-leak"), ARGS(workload_get_path("siblings", nullptr), "500"));
    cr_expect_eq(tracer->status, 0, "%s", tracer->err.text);
    expect_integer(parse_final_report(tracer), "dropped.events", 0);
}

Test(test_runs, a_report_between_a_scan_and_an_exit_does_not_fail_a_clean_run) {
    struct features features;
    require_root();
    cr_assert_eq(features_probe(&features, nullptr), 0);
    /* Without multi-uprobe links, detaching from each child takes two seconds. */
    const char *script = is_in_guest() || !features.multi_links
                             ? "/bin/true & /bin/true & wait"
                             : "for i in $(seq 40); do /bin/true & done; wait";
    for (int i = 0; i < 3; i++) {
        const char *reports = get_temp_path(format_string("reports-%d", i));
        struct child *tracer = run_traced(ARGS("--fail-on-leak", "-i", "10ms", "-f", "text", "-o", reports),
                                          ARGS("sh", "-c", script));
        cr_assert_eq(tracer->status, 0, "%s%s",
                     child_check_output(ARGS("sed", "-n", "/final report/,$p", reports)), tracer->err.text);
    }
}

/* `process_tree COUNT SIZE` leaks COUNT blocks of SIZE bytes. */
static const char *create_leaky_script(void) {
    const char *tool = get_temp_path("tool"), *test = get_temp_path("unit-test");
    child_check_output(ARGS("cp", workload_get_path("process_tree", nullptr), tool));
    child_check_output(ARGS("cp", workload_get_path("process_tree", nullptr), test));
    return format_string("%s 5 100; sh -c '%s 7 300; /bin/true'; exec %s 3 100", tool, test, tool);
}

Test(test_runs, only_option_limits_traced_and_checked_programs) {
    const char *script = create_leaky_script();
    struct child *tracer = run_traced(ARGS("--fail-on-leak", "--only", "unit-*"), ARGS("sh", "-c", script));
    cr_expect_eq(tracer->status, 23, "%s", tracer->err.text);
    json_t *report = parse_final_report(tracer);
    cr_assert_eq(json_array_size(json_get_field(report, "processes")), 1);
    expect_live(json_get_field(report, "processes.0"), "leak_blocks", 2100, 7);
    cr_expect_eq(json_get_real(report, "processes.0.untraced_s"), 0);

    tracer =
        run_traced(ARGS("--fail-on-leak", "--only", "/bin/true", "--only", "sh"), ARGS("sh", "-c", script));
    cr_expect_eq(tracer->status, 0, "%s", tracer->err.text);
}

Test(test_runs, excluded_program_code_is_unmodified) {
    struct workload *workload = workload_new("basic", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--only", "another"));
    cr_expect_eq(hash_process_code(workload->pid), hash_process_code(workload_start("basic", nullptr)->pid));
    workload_finish(workload);
    cr_expect_not_null(find_warning(tracer_read_final_report(tracer), "only_unmatched"));
}

Test(test_runs, leak_check_suggests_only_option_and_fails_without_matches) {
    const char *script = create_leaky_script();
    expect_contains(run_traced(ARGS("--fail-on-leak"), ARGS("sh", "-c", script))->err.text, "--only NAME");
    cr_expect_eq(run_traced(ARGS("--fail-on-leak", "--only", "nobody"), ARGS("sh", "-c", script))->status, 1);
}

Test(test_runs, sampled_leak_check_warns) {
    struct child *tracer = run_traced(ARGS("--fail-on-leak", "--sample", "1G"), ARGS("/bin/true"));
    cr_expect_eq(tracer->status, 0);
    expect_contains(tracer->err.text, "sampling can miss a leak");
}

Test(test_runs, children_of_attached_process_are_counted_or_warned_about) {
    int child_count = is_in_guest() ? 3 : 50;
    struct fixture fixture = fixture_attach("fork_loop", nullptr, ARGS("--follow"));
    workload_run_step(fixture.workload, "fork_children %d %d", child_count, 1000);
    json_t *report = tracer_stop(fixture.tracer), *process;
    size_t index;
    long long counted = 0;
    json_array_foreach (json_get_field(report, "processes"), index, process)
        counted += sum_matching_sites(process, "heap", "fork_children").blocks;
    cr_expect(counted == child_count || find_warning(report, "calls_unseen"),
              "%lld of %d blocks were counted", counted, child_count);
}

Test(test_runs, a_pattern_matches_a_wrapper_that_ends_in_a_tail_call) {
    write_file(get_temp_path("tail.c"),
               "#include <stdlib.h>\n"
               "void *volatile sink;\n"
               "__attribute__((noinline)) void *known(void) { return calloc(1, 32); }\n"
               "int main(void) { for (int i = 0; i < 9; i++) sink = known(); }\n");
    child_check_output(
        ARGS("cc", "-O2", "-fno-builtin", "-o", get_temp_path("tail"), get_temp_path("tail.c")));
    write_file(get_temp_path("known"), "leak:^known$\n");
    cr_expect_eq(run_traced(ARGS("--fail-on-leak"), ARGS(get_temp_path("tail")))->status, 23);
    cr_expect_eq(
        run_traced(ARGS("--fail-on-leak", "--suppress", get_temp_path("known")), ARGS(get_temp_path("tail")))
            ->status,
        0);
}
