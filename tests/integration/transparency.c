/* The target behaves as if it were not traced, and the reported totals stay correct. */
/* workloads: concurrent contexts go_cgo operators process_tree */
#include "support/harness.h"

/* Debian's mimalloc is built as C: its operator new aborts instead of throwing or calling the handler. */
static void transparency_handles_new_failure(const char *variant) {
    struct workload *workload = workload_start("operators", variant);
    /* A static program builds its unwinding index at the first throw. */
    cr_assert_eq(workload_run_step(workload, "exhaust 0"), 8);
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    const char *const failures[] = {"exhaust 0", "exhaust 1", "jump 200"};
    const long results[] = {8, 8, 200};
    for (size_t i = 0; i < COUNT_OF(failures); i++) {
        cr_expect_eq(workload_run_step(fixture.workload, "%s", failures[i]), results[i]);
        workload_run_step(fixture.workload, "leak 0 10");
        json_t *process = fixture_get_process(fixture);
        expect_live(process, "leak", (i + 1) * 1920, (i + 1) * 10);
        expect_integer(process, "live_blocks", (i + 1) * 10);
    }
    fixture_finish(fixture);
}
TestVariant(transparency, handles_new_failure, glibc)
TestVariant(transparency, handles_new_failure, glibc_static)
TestVariant(transparency, handles_new_failure, jemalloc)
TestVariant(transparency, handles_new_failure, jemalloc_preload)
TestVariant(transparency, handles_new_failure, jemalloc_static)
TestVariant(transparency, handles_new_failure, tcmalloc)

TestEachAllocator(transparency, signal_and_coroutine_stacks) {
    struct fixture fixture = fixture_attach("contexts", variant, nullptr);
    workload_run_step(fixture.workload, "raise_signals 20 0");
    workload_run_step(fixture.workload, "raise_signals 20 1");
    expect_live(fixture_get_process(fixture), "in_handler", 4000, 40);
    if (strcmp(get_variant_allocator(variant), "musl") != 0) {
        workload_run_step(fixture.workload, "switch_contexts 30");
        json_t *process = fixture_get_process(fixture);
        expect_live(process, "in_coroutine", 3000, 30);
        expect_integer(process, "live_blocks", 70);
    }
    fixture_finish(fixture);
}

TestEachAllocator(transparency, seccomp_after_the_attach) {
    struct fixture fixture = fixture_attach("contexts", variant, nullptr);
    workload_run_step(fixture.workload, "install_seccomp");
    workload_run_step(fixture.workload, "leak 100");
    expect_live(fixture_get_process(fixture), "leak", 10000, 100);
    fixture_finish(fixture);
}

Test(transparency, seccomp_before_the_attach) {
    struct workload *workload = workload_start("contexts", nullptr);
    workload_run_step(workload, "install_seccomp");
    struct child *tracer =
        child_start(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))), nullptr);
    if (tracer_is_fast()) {
        /* The seccomp filter denies system calls that hook installation needs. */
        cr_expect_eq(child_wait(tracer), 1);
        expect_contains(tracer->err.text, "seccomp");
    } else {
        tracer_wait_until_ready(tracer);
        workload_run_step(workload, "leak 100");
        expect_live(report_get_process(tracer_stop(tracer), workload->pid), "leak", 10000, 100);
    }
    workload_run_step(workload, "leak 100");
    workload_finish(workload);
}

Test(transparency, go_with_cgo) {
    struct fixture fixture = fixture_attach("go_cgo", nullptr, nullptr);
    for (int round = 0; round < 2; round++)
        cr_expect_eq(workload_run_step(fixture.workload, "go"), 800 * 1000);
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "leak_in_c", 160000, 1600);
    cr_expect_not_null(find_warning(process, "partial_coverage"), "%s", process_describe(process));
    fixture_finish(fixture);
}

static void transparency_supports_two_tracers(const char *variant) {
    struct fixture first = fixture_attach("operators", variant, nullptr);
    struct workload *workload = first.workload;
    workload_run_step(workload, "leak 0 10");
    struct fixture second = {workload, tracer_attach(workload->pid, nullptr)};
    workload_run_step(workload, "pair 0 100");
    cr_expect_eq(workload_run_step(workload, "exhaust 0"), 8);
    workload_run_step(workload, "leak 4 10");
    json_t *process = fixture_get_process(first);
    expect_live(process, "main", 20 * 192, 20);
    expect_integer(process, "live_blocks", 20);
    expect_live(fixture_get_process(second), "main", 10 * 192, 10);

    tracer_stop(first.tracer);
    workload_run_step(workload, "leak 0 10");
    expect_live(fixture_get_process(second), "main", 20 * 192, 20);
    fixture_finish(second);
}
TestVariant(transparency, supports_two_tracers, glibc)
TestVariant(transparency, supports_two_tracers, jemalloc)

TestEachAllocator(transparency, attach_and_detach_under_load) {
    struct workload *workload = workload_start("concurrent", variant);
    workload_run_step(workload, "spin 2");
    json_t *process = report_get_process(tracer_stop(tracer_attach(workload->pid, nullptr)), workload->pid);
    /* Each thread holds at most one block at any time. */
    cr_expect_leq(json_get_integer(process, "live_blocks"), 2, "%s", process_describe(process));
    workload_run_step(workload, "stop_threads");
    workload_finish(workload);
}

/* The tracers share uprobes on the same libc. Each step checks its child's exit status. */
Test(transparency, several_tracers_on_separate_targets) {
    constexpr int COMMANDS = 2;
    constexpr int TRACERS = 3;
    constexpr int ROUNDS = 12;
    static const char *const spawn_steps[] = {"by_fork", "by_vfork", "by_spawn"};
    struct fixture fixtures[TRACERS];
    for (int i = 0; i < TRACERS; i++) {
        struct workload *workload = workload_new("process_tree", nullptr);
        if (i >= COMMANDS)
            workload_spawn(workload);
        fixtures[i] = (struct fixture){workload, i < COMMANDS ? tracer_launch(workload, nullptr)
                                                              : tracer_attach(workload->pid, nullptr)};
    }
    pid_t children[TRACERS][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < TRACERS; i++)
            workload_send(fixtures[i].workload, format_string("%s 100 %d", spawn_steps[round % 3], 10 + i));
        /* An additional tracer starts and exits concurrently. */
        if (round % 4 == 0)
            cr_expect_eq(child_run(tracer_build_command(
                                       ARGS("--", workload_get_path("process_tree", nullptr), "1", "1")),
                                   nullptr)
                             ->status,
                         0);
        for (int i = 0; i < TRACERS; i++)
            children[i][round] = (pid_t)workload_receive(fixtures[i].workload);
    }
    for (int i = 0; i < TRACERS; i++) {
        workload_run_step(fixtures[i].workload, "leak 7 %d", 10 + i);
        workload_finish(fixtures[i].workload);
        json_t *report = tracer_read_final_report(fixtures[i].tracer);
        cr_expect_eq(fixtures[i].tracer->status, 0, "%s", fixtures[i].tracer->err.text);
        expect_live(report_get_process(report, fixtures[i].workload->pid), "leak", 7 * (10 + i), 7);
        for (int round = 0; i < COMMANDS && round < ROUNDS; round++)
            expect_live(report_get_process(report, children[i][round]), "leak_blocks", 100 * (10 + i), 100);
    }
}
