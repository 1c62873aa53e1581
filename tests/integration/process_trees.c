/* Every process image is tracked separately, whether created by fork, vfork, spawn or exec. */
/* workloads: process_tree */
#include <errno.h>

#include "support/harness.h"

#define TestTreeVariants(name)                                                                               \
    static void process_trees_##name(const char *variant);                                                   \
    TestVariant(process_trees, name, glibc)                                                                  \
    TestVariant(process_trees, name, musl_static)                                                            \
    TestVariant(process_trees, name, jemalloc)                                                               \
    static void process_trees_##name(const char *variant)

static size_t count_instances(const json_t *report, pid_t pid) {
    size_t count = 0;
    const json_t *processes = json_get_field(report, "processes");
    for (size_t i = 0; i < json_array_size(processes); i++)
        count += json_get_integer(json_array_get(processes, i), "pid") == pid;
    return count;
}

static json_t *get_first_instance(const json_t *report, pid_t pid) {
    json_t *first = report_get_process(report, pid);
    const json_t *processes = json_get_field(report, "processes");
    for (size_t i = 0; i < json_array_size(processes); i++) {
        json_t *process = json_array_get(processes, i);
        if (json_get_integer(process, "pid") == pid &&
            json_get_integer(process, "instance") < json_get_integer(first, "instance"))
            first = process;
    }
    return first;
}

static json_t *finish_trace(struct child *tracer, struct workload *workload) {
    workload_finish(workload);
    json_t *report = tracer_read_final_report(tracer);
    cr_expect_eq(tracer->status, 0, "%s", tracer->err.text);
    return report;
}

/* An attached target is not paused, so a test must wait for the probes of a new process or image. */
static void wait_for_probes(struct child *tracer, pid_t pid, size_t instance_count) {
    json_t *report;
    wait_until(count_instances(report = tracer_request_report(tracer), pid) == instance_count &&
               json_array_size(json_get_field(report_get_process(report, pid), "allocators")) > 0);
}

TestTreeVariants(each_child_of_a_command_has_separate_totals) {
    static const char *const spawn_steps[] = {"by_fork", "by_vfork", "by_spawn"};
    struct workload *workload = workload_new("process_tree", variant);
    struct child *tracer = tracer_launch(workload, nullptr);
    pid_t children[COUNT_OF(spawn_steps)];
    workload_run_step(workload, "leak 7 100");
    for (size_t i = 0; i < COUNT_OF(spawn_steps); i++)
        children[i] = (pid_t)workload_run_step(workload, "%s %zu 1000", spawn_steps[i], i + 1);
    cr_expect_eq(workload_run_step(workload, "spawn_missing"), ENOENT);
    workload_run_step(workload, "leak 1 100");

    json_t *report = finish_trace(tracer, workload);
    expect_live(report_get_process(report, workload->pid), "leak_blocks", 800, 8);
    for (size_t i = 0; i < COUNT_OF(spawn_steps); i++) {
        json_t *child = report_get_process(report, children[i]);
        expect_live(child, "leak_blocks", 1000 * (i + 1), i + 1);
        cr_expect_str_eq(json_get_string(child, "state"), "exited");
        cr_expect_eq(json_get_real(child, "untraced_s"), 0);
    }
}

TestTreeVariants(the_same_address_in_two_processes_is_two_blocks) {
    struct workload *workload = workload_new("process_tree", variant);
    struct child *tracer = tracer_launch(workload, nullptr);
    workload_run_step(workload, "hold 500");
    pid_t child = (pid_t)workload_run_step(workload, "serve_in_child");
    long address = workload_run_step(workload, "leak 1 3000");
    workload_run_step(workload, "release");
    workload_run_step(workload, "quit");
    cr_assert_eq(workload_run_step(workload, "leak 1 3000"), address);

    json_t *report = finish_trace(tracer, workload);
    expect_live(report_get_process(report, child), "leak", 3000, 1);
    expect_live(report_get_process(report, child), "hold", 0, 0);
    expect_live(report_get_process(report, workload->pid), "leak", 3000, 1);
    expect_live(report_get_process(report, workload->pid), "hold", 500, 1);
}

static void expect_two_images(const json_t *report, pid_t pid) {
    cr_assert_eq(count_instances(report, pid), 2);
    expect_live(get_first_instance(report, pid), "leak", 200, 2);
    cr_expect_str_eq(json_get_string(get_first_instance(report, pid), "state"), "execed");
    expect_live(report_get_process(report, pid), "leak", 900, 3);
    cr_expect_str_eq(json_get_string(report_get_process(report, pid), "state"), "exited");
}

static void check_exec(const char *variant, const char *step, bool attached) {
    struct workload *workload =
        attached ? workload_start("process_tree", variant) : workload_new("process_tree", variant);
    struct child *tracer =
        attached ? tracer_attach(workload->pid, nullptr) : tracer_launch(workload, nullptr);
    workload_run_step(workload, "leak 2 100");
    cr_assert_eq(workload_run_step(workload, "%s", step), workload->pid);
    if (attached)
        wait_for_probes(tracer, workload->pid, 2);
    workload_run_step(workload, "leak 3 300");
    json_t *report = finish_trace(tracer, workload);
    expect_two_images(report, workload->pid);
    cr_expect(attached || json_get_real(report_get_process(report, workload->pid), "untraced_s") == 0);
}

TestTreeVariants(exec_starts_new_instance_of_a_command) {
    check_exec(variant, "exec_self", false);
}

Test(process_trees, exec_starts_new_instance_of_an_attached_target) {
    check_exec(nullptr, "exec_self", true);
}

Test(process_trees, any_thread_of_a_command_can_exec) {
    check_exec(nullptr, "exec_from_thread", false);
}

Test(process_trees, any_thread_of_an_attached_target_can_exec) {
    check_exec(nullptr, "exec_from_thread", true);
}

Test(process_trees, a_daemon_is_traced_after_the_command_has_ended) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    pid_t daemon = (pid_t)workload_run_step(workload, "daemonise");
    wait_until(
        strcmp(json_get_string(report_get_process(tracer_request_report(tracer), workload->pid), "state"),
               "exited") == 0);
    workload_run_step(workload, "leak 4 50");
    expect_live(report_get_process(finish_trace(tracer, workload), daemon), "leak", 200, 4);
}

Test(process_trees, a_signal_ends_the_trace_of_a_daemon_and_not_the_daemon) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    pid_t daemon = (pid_t)workload_run_step(workload, "daemonise");
    wait_until(kill(workload->pid, 0) < 0);
    workload_run_step(workload, "leak 4 50");
    child_signal(tracer, SIGINT);
    json_t *report = tracer_read_report(tracer);
    cr_expect(json_is_true(json_get_field(report, "final")));
    expect_live(report_get_process(report, daemon), "leak", 200, 4);
    cr_expect_neq(workload_run_step(workload, "leak 1 1"), 0);
    workload_finish(workload);
    cr_expect_eq(child_wait(tracer), 0);
}

Test(process_trees, a_reused_pid_is_a_new_instance) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, nullptr);
    pid_t child = (pid_t)workload_run_step(workload, "by_fork 1 111");
    long again;
    wait_until((again = workload_run_step(workload, "by_chosen_pid 2 222 %d", child)) != -EEXIST);
    cr_assert_eq(again, child);
    json_t *report = finish_trace(tracer, workload);
    cr_assert_eq(count_instances(report, child), 2);
    expect_live(get_first_instance(report, child), "leak_blocks", 111, 1);
    expect_live(report_get_process(report, child), "leak_blocks", 444, 2);
}

Test(process_trees, children_of_many_threads_are_all_exact_while_scans_pause_them) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--scan"));
    workload_send(workload, "spawn_in_threads 4 4");
    while (!children_poll(workload->control_fd, 0))
        tracer_request_report(tracer);
    workload_receive(workload);
    const json_t *processes = json_get_field(finish_trace(tracer, workload), "processes");
    long long blocks = 0;
    for (size_t i = 0; i < json_array_size(processes); i++)
        blocks += sum_matching_sites(json_array_get(processes, i), "heap", "leak_blocks").blocks;
    cr_expect_eq(blocks, 16, "%lld blocks in %zu processes", blocks, json_array_size(processes));
}

Test(process_trees, no_follow_excludes_children_of_a_command) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--no-follow"));
    workload_run_step(workload, "by_fork 1 100");
    workload_run_step(workload, "by_spawn 1 100");
    json_t *report = finish_trace(tracer, workload);
    cr_expect_eq(json_array_size(json_get_field(report, "processes")), 1);
    expect_live(report_get_process(report, workload->pid), "leak_blocks", 0, 0);
}

Test(process_trees, children_of_an_attached_target_are_excluded_by_default) {
    struct workload *workload = workload_start("process_tree", nullptr);
    struct child *tracer = tracer_attach(workload->pid, nullptr);
    workload_run_step(workload, "by_fork 1 100");
    json_t *report = finish_trace(tracer, workload);
    cr_expect_eq(json_array_size(json_get_field(report, "processes")), 1);
    expect_live(report_get_process(report, workload->pid), "leak_blocks", 0, 0);
}

Test(process_trees, follow_traces_child_and_reports_untraced_time) {
    struct workload *workload = workload_start("process_tree", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--follow"));
    workload_run_step(workload, "leak 1 10");
    pid_t child = (pid_t)workload_run_step(workload, "serve_in_child");
    wait_for_probes(tracer, child, 1);
    workload_run_step(workload, "leak 5 100");
    workload_run_step(workload, "quit");
    json_t *report = finish_trace(tracer, workload);
    expect_live(report_get_process(report, child), "leak", 500, 5);
    expect_live(report_get_process(report, workload->pid), "leak", 10, 1);
    cr_expect_gt(json_get_real(report_get_process(report, child), "untraced_s"), 0);
}

static void expect_traced_after_main_exit(struct child *tracer, struct workload *workload) {
    workload_run_step(workload, "leak 30 100");
    json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    expect_live(process, "leak_blocks", 3000, 30);
    cr_expect_str_eq(json_get_string(process, "state"), "running");
    cr_expect_geq(json_get_integer(get_unique_site(process, "leak_blocks"), "unreachable_blocks"), 28);
    cr_expect_str_eq(
        json_get_string(report_get_process(finish_trace(tracer, workload), workload->pid), "state"),
        "exited");
}

Test(process_trees, the_main_thread_of_a_command_can_exit_first) {
    struct workload *workload = workload_new("process_tree", nullptr);
    struct child *tracer = tracer_launch(workload, ARGS("--scan"));
    workload_run_step(workload, "end_main_thread");
    expect_traced_after_main_exit(tracer, workload);
}

Test(process_trees, the_main_thread_can_exit_after_the_attach) {
    struct workload *workload = workload_start("process_tree", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--scan", "--max-pause", "none"));
    workload_run_step(workload, "end_main_thread");
    /*
     * An attached target is not paused while its probes move to another thread; a warning follows the move.
     */
    wait_until(
        find_warning(report_get_process(tracer_request_report(tracer), workload->pid), "probes_interrupted"));
    expect_traced_after_main_exit(tracer, workload);
}

Test(process_trees, the_main_thread_can_exit_before_the_attach) {
    struct workload *workload = workload_start("process_tree", nullptr);
    workload_run_step(workload, "end_main_thread");
    expect_traced_after_main_exit(tracer_attach(workload->pid, ARGS("--scan", "--max-pause", "none")),
                                  workload);
}
