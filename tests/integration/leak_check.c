/* --fail-on-leak exits with 23 for a leak, 0 for none, and 1 if the check could not be completed. */
/* workloads: big_heap endings leak_patterns process_tree scan_roots signal_probe */
#include <sys/ptrace.h>

#include "support/harness.h"

constexpr int LEAK_FOUND = 23;

static struct child *run_leak_check(const char *const *options, const char *const *command) {
    require_root();
    return child_run(
        tracer_build_command(args_join(args_join(options, ARGS("--fail-on-leak", "--")), command)), nullptr);
}

#define expect_status(tracer, expected)                                                                      \
    do {                                                                                                     \
        const struct child *tracer_ = (tracer);                                                              \
        cr_expect_eq(tracer_->status, expected, "status %d: %s%.3000s", tracer_->status, tracer_->err.text,  \
                     tracer_->out.text);                                                                     \
    } while (0)

Test(leak_check, fails_on_a_single_lost_block) {
    expect_status(run_leak_check(nullptr, ARGS(workload_get_path("process_tree", nullptr), "1", "100")),
                  LEAK_FOUND);
    expect_status(run_leak_check(nullptr, ARGS(workload_get_path("process_tree", "jemalloc"), "1", "100")),
                  LEAK_FOUND);
    expect_status(run_leak_check(nullptr, ARGS(workload_get_path("signal_probe", nullptr), "0")), LEAK_FOUND);
}

Test(leak_check, fails_on_a_leak_in_a_child) {
    const char *script = format_string("%s 5 100; true", workload_get_path("process_tree", nullptr));
    expect_status(run_leak_check(nullptr, ARGS("sh", "-c", script)), LEAK_FOUND);
}

Test(leak_check, passes_if_all_blocks_are_reachable) {
    expect_status(run_leak_check(nullptr, ARGS("sh", "-c", "echo text | cat; /bin/true")), 0);
    expect_status(run_leak_check(nullptr, ARGS(require_program("sqlite3"), ":memory:", "select 1")), 0);
    expect_status(
        run_leak_check(nullptr, ARGS(workload_get_path("leak_patterns", "jemalloc"), "nothing", "1")), 0);
    expect_status(
        run_leak_check(nullptr, ARGS(workload_get_path("leak_patterns", "tcmalloc"), "nothing", "1")), 0);
    expect_status(
        run_leak_check(nullptr, ARGS(workload_get_path("leak_patterns", "mimalloc"), "nothing", "1")), 0);
}

Test(leak_check, ignores_report_filters) {
    expect_status(run_leak_check(ARGS("--match", "nothing_like_it"),
                                 ARGS(workload_get_path("process_tree", nullptr), "5", "100")),
                  LEAK_FOUND);
}

Test(leak_check, passes_a_suppressed_leak_and_still_counts_it) {
    const char *suppressions = get_temp_path("known");
    write_file(suppressions, "\xef\xbb\xbf# from the last release\r\n  leak:leak_blocks \r\n");
    struct child *tracer = run_leak_check(ARGS("--suppress", suppressions),
                                          ARGS(workload_get_path("process_tree", nullptr), "5", "100"));
    expect_status(tracer, 0);
    json_t *process = json_get_field(report_parse(tracer->out.text), "processes.0");
    expect_live(process, "leak_blocks", 500, 5);
    expect_integer(process, "suppressed_bytes", 500);
    expect_status(run_leak_check(ARGS("--suppress", suppressions),
                                 ARGS(workload_get_path("leak_patterns", nullptr), "lists", "1")),
                  LEAK_FOUND);
}

Test(leak_check, does_not_run_command_with_invalid_suppressions) {
    const char *suppressions = get_temp_path("known");
    write_file(suppressions, "leak:fine\nlaek:typo\n");
    struct child *tracer =
        run_leak_check(ARGS("--suppress", suppressions), ARGS("touch", get_temp_path("ran")));
    cr_expect(tracer->status == 1 || tracer->status == 2);
    cr_expect(strstr(tracer->err.text, ":2") || strstr(tracer->err.text, "line 2"), "%s", tracer->err.text);
    cr_expect_null(read_file(get_temp_path("ran")));
}

Test(leak_check, command_failure_status_takes_precedence) {
    expect_status(run_leak_check(nullptr, ARGS(workload_get_path("signal_probe", nullptr), "3")), 3);
    expect_status(run_leak_check(nullptr, ARGS("no-such-program")), 127);
}

Test(leak_check, does_not_pass_after_scan_timeout) {
    struct workload *workload = workload_new("scan_roots", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--fail-on-leak", "--max-pause", "1ms"));
    workload_run_step(workload, "fill 128");
    workload_finish(workload);
    tracer_read_final_report(tracer);
    expect_status(tracer, 1);
    expect_contains(tracer->err.text, "--fail-on-leak");
}

Test(leak_check, does_not_pass_a_program_whose_allocator_it_cannot_find) {
    const char *stripped = get_temp_path("stripped");
    child_check_output(ARGS("strip", "-o", stripped, workload_get_path("process_tree", "musl_static")));
    expect_status(run_leak_check(nullptr, ARGS(stripped, "5", "100")), 1);
    expect_status(run_leak_check(nullptr, ARGS("sh", "-c", format_string("%s 5 100; true", stripped))), 1);
}

Test(leak_check, does_not_pass_an_attached_target_that_ended_unscanned) {
    struct workload *workload = workload_start("process_tree", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--fail-on-leak"));
    workload_run_step(workload, "leak 5 100");
    workload_finish(workload);
    json_t *process = report_get_process(tracer_read_final_report(tracer), workload->pid);
    expect_status(tracer, 1);
    cr_expect(json_is_null(json_get_field(get_unique_site(process, "leak"), "unreachable_bytes")));
}

Test(leak_check, does_not_pass_a_target_under_a_debugger) {
    struct workload *workload = workload_start("process_tree", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--fail-on-leak"));
    workload_run_step(workload, "leak 5 100");
    cr_assert_eq(ptrace(PTRACE_SEIZE, workload->pid, nullptr, nullptr), 0);
    child_signal(tracer, SIGINT);
    json_t *process = report_get_process(tracer_read_final_report(tracer), workload->pid);
    expect_status(tracer, 1);
    expect_contains(json_get_string(find_warning(process, "scan_failed"), "message"), "already traced");
}

Test(leak_check, does_not_pass_after_events_were_dropped) {
    struct workload *workload = workload_start("big_heap", nullptr);
    struct child *tracer =
        tracer_attach(workload->pid, ARGS("--fail-on-leak", "--max-pause", "none", "--ring-size", "256K"));
    child_suspend(tracer);
    workload_run_step(workload, "build 1 64");
    child_signal(tracer, SIGCONT);
    child_signal(tracer, SIGINT);
    cr_expect_gt(json_get_integer(tracer_read_final_report(tracer), "dropped.events"), 0);
    expect_status(tracer, 1);
}

Test(leak_check, checks_attached_target_at_final_report) {
    struct workload *workload = workload_start("process_tree", nullptr);
    for (int leaking = 0; leaking < 2; leaking++) {
        struct child *tracer = tracer_attach(workload->pid, ARGS("--fail-on-leak", "--max-pause", "none"));
        workload_run_step(workload, "%s", leaking ? "leak 10 100" : "hold 100");
        child_signal(tracer, SIGINT);
        tracer_read_final_report(tracer);
        expect_status(tracer, leaking ? LEAK_FOUND : 0);
    }
}

/* Runs `steps` in a COMMAND, which then exits unless the last step has replaced it. */
static struct child *run_steps(const char *variant, const char *const *options, const char *const *steps) {
    struct workload *workload = workload_new("endings", variant);
    struct child *tracer = tracer_launch(workload, args_join(options, ARGS("--max-pause", "none")));
    for (; *steps; steps++)
        workload_run_step(workload, "%s", *steps);
    workload_finish(workload);
    tracer_read_final_report(tracer);
    return tracer;
}

static void leak_check_scans_before_exec(const char *variant) {
    const char *const *options = ARGS("--fail-on-leak");
    expect_status(run_steps(variant, options, ARGS("lose 20", "exec_by_path_search")), LEAK_FOUND);
    expect_status(run_steps(variant, options, ARGS("grow 2", "exec_by_path_search")), 0);
}

TestVariant(leak_check, scans_before_exec, glibc)
TestVariant(leak_check, scans_before_exec, glibc_static)
TestVariant(leak_check, scans_before_exec, musl)

Test(leak_check, scans_before_fexecve_with_either_back_end) {
    const char *const *steps = ARGS("fail_to_exec", "lose 20", "exec_by_descriptor");
    expect_status(run_steps(nullptr, ARGS("--fail-on-leak", "--patch", "never"), steps), LEAK_FOUND);
    expect_status(run_steps(nullptr, ARGS("--fail-on-leak", "--patch", "always"), steps), LEAK_FOUND);
}

/* The scan before the failed exec must not count for the later one. */
Test(leak_check, does_not_pass_an_image_that_execs_unscanned) {
    struct child *tracer =
        run_steps(nullptr, ARGS("--fail-on-leak"), ARGS("fail_to_exec", "lose 20", "exec_by_system_call"));
    expect_status(tracer, 1);
    expect_contains(tracer->err.text, "not scanned");
}

/* Grows a reachable list in a COMMAND for 6 s. A verdict at exit needs 5 s. */
static struct child *start_growing(struct workload *workload, const char *option) {
    struct child *tracer = tracer_launch(workload, ARGS(option, "--max-pause", "none", "-i", "250ms"));
    workload_run_step(workload, "grow 600");
    return tracer;
}

static void check_reachable_growth(const char *option, int expected_status, const char *expected_message) {
    struct workload *workload = workload_new("endings", nullptr);
    struct child *tracer = start_growing(workload, option);
    workload_finish(workload);
    cr_expect_str_eq(json_get_string(tracer_read_final_report(tracer), "findings.0.verdict"), "growing");
    expect_status(tracer, expected_status);
    expect_contains(tracer->err.text, expected_message);
}

Test(leak_check, passes_reachable_growth_and_names_the_stricter_option) {
    check_reachable_growth("--fail-on-leak", 0, "--fail-on-growth");
}

Test(leak_check, fail_on_growth_fails_on_reachable_growth) {
    check_reachable_growth("--fail-on-growth", LEAK_FOUND, "1 growing finding found");
}

Test(leak_check, fails_on_growing_mappings_which_the_scan_does_not_classify) {
    struct workload *workload = workload_new("endings", nullptr);
    struct child *tracer =
        tracer_launch(workload, ARGS("--fail-on-leak", "--max-pause", "none", "-i", "250ms"));
    workload_run_step(workload, "lose_mappings 600");
    workload_finish(workload);
    cr_expect_str_eq(json_get_string(tracer_read_final_report(tracer), "findings.0.kind"), "mmap");
    expect_status(tracer, LEAK_FOUND);
}

Test(leak_check, fails_on_growth_in_a_process_that_is_killed) {
    struct workload *workload = workload_new("endings", nullptr);
    workload->argv = args_join(ARGS("sh", "-c", "\"$@\"; true", "sh"), workload->argv);
    struct child *tracer = start_growing(workload, "--fail-on-leak");
    cr_assert_eq(kill(workload->pid, SIGTERM), 0);
    tracer_read_final_report(tracer);
    expect_status(tracer, LEAK_FOUND);
}
