/* Under overload, the tracer reports the dropped events and no false leaks. */
/* workloads: basic branches concurrent ranges */
#include "support/harness.h"

static void overload_causes_no_false_leak_on_full_ring(const char *variant) {
    struct workload *workload = workload_start("basic", variant);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--ring-size", "512K"));
    /* Allocates enough blocks that their free events also overflow the ring. */
    for (int batch = 0; batch < 200; batch++) {
        workload_run_step(workload, "hold 100 48");
        tracer_request_report(tracer);
    }
    workload_run_step(workload, "leak 10 100");
    json_t *report = tracer_request_report(tracer);
    expect_integer(report, "dropped.events", 0);
    expect_live(report_get_process(report, workload->pid), "hold", 20000 * 48, 20000);

    child_suspend(tracer);
    workload_run_step(workload, "churn 20000 300");
    workload_run_step(workload, "release 19993");
    child_signal(tracer, SIGCONT);
    report = tracer_request_report(tracer);
    cr_expect_gt(json_get_integer(report, "dropped.events"), 0);
    json_t *process = report_get_process(report, workload->pid);
    expect_live(process, "churn", 0, 0);
    expect_live(process, "hold", 7 * 48, 7);
    expect_integer(process, "live_blocks", 17);

    workload_run_step(workload, "leak 10 100");
    expect_live(report_get_process(tracer_stop(tracer), workload->pid), "leak", 2000, 20);
}
TestVariant(overload, causes_no_false_leak_on_full_ring, glibc)
TestVariant(overload, causes_no_false_leak_on_full_ring, jemalloc)

Test(overload, exit_with_full_ring_causes_no_false_leak) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--ring-size", "512K"));
    workload_run_step(fixture.workload, "hold 100 48");
    expect_live(fixture_get_process(fixture), "hold", 100 * 48, 100);
    child_suspend(fixture.tracer);
    workload_run_step(fixture.workload, "hold 30000 48");
    workload_run_step(fixture.workload, "release 30099");
    workload_finish(fixture.workload);
    child_signal(fixture.tracer, SIGCONT);
    json_t *process = report_get_process(tracer_read_final_report(fixture.tracer), fixture.workload->pid);
    expect_live(process, "hold", 48, 1);
    cr_expect_str_eq(json_get_string(process, "state"), "exited");
}

Test(overload, dropped_munmap_causes_no_false_leak) {
    struct fixture fixture = fixture_attach("ranges", nullptr, ARGS("--ring-size", "512K"));
    long start = workload_run_step(fixture.workload, "first 0 40960");
    expect_integer(fixture_get_process(fixture), "mapped_bytes", 40960);
    child_suspend(fixture.tracer);
    for (int i = 0; i < 15000; i++)
        workload_run_step(fixture.workload, "unmap %ld 4096",
                          workload_run_step(fixture.workload, "second 0 4096"));
    workload_run_step(fixture.workload, "unmap %ld 8192", start);
    child_signal(fixture.tracer, SIGCONT);
    json_t *report = tracer_request_report(fixture.tracer);
    cr_expect_gt(json_get_integer(report, "dropped.events"), 0);
    expect_integer(report_get_process(report, fixture.workload->pid), "mapped_bytes", 32768);
}

Test(overload, text_report_shows_dropped_events) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--ring-size", "512K", "-f", "text"));
    child_suspend(fixture.tracer);
    workload_run_step(fixture.workload, "churn 20000 300");
    child_signal(fixture.tracer, SIGCONT);
    fixture_finish(fixture);
    expect_contains(fixture.tracer->out.text, "dropped");
}

/* Returns true if a report-level or process-level warning contains text. */
static bool has_warning_text(const json_t *report, const json_t *process, const char *text) {
    return strstr(json_dumps(json_get_field(report, "warnings"), 0), text) ||
           strstr(json_dumps(json_get_field(process, "warnings"), 0), text);
}

Test(overload, exceeding_max_blocks_warns) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--max-blocks", "1000"));
    workload_run_step(fixture.workload, "hold 5000 10");
    json_t *report = tracer_request_report(fixture.tracer),
           *process = report_get_process(report, fixture.workload->pid);
    expect_live(process, "hold", 10000, 1000);
    cr_expect(has_warning_text(report, process, "--max-blocks"), "%s", process_describe(process));

    workload_run_step(fixture.workload, "release 5000");
    workload_run_step(fixture.workload, "leak 10 10");
    process = report_get_process(tracer_stop(fixture.tracer), fixture.workload->pid);
    expect_live(process, "main", 100, 10);
}

static bool has_full_size_table(const struct child *tracer) {
    const char *script = "grep -qsP 'max_entries:\\t4194304' /proc/$0/fdinfo/*";
    return child_run(ARGS("sh", "-c", script, format_string("%d", tracer->pid)), nullptr)->status == 0 &&
           !child_find_thread(tracer, "unfreed-grow");
}

/* Uses batches of 5,000 blocks, which fit in the ring. */
static void run_batched_steps(struct fixture fixture, const char *step, int thousands) {
    for (; thousands > 0; thousands -= 5) {
        workload_run_step(fixture.workload, "%s 5000 8", step);
        tracer_request_report(fixture.tracer);
    }
}

Test(overload, blocks_from_before_and_after_the_kernel_table_grew) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--ring-size", "16M"));
    run_batched_steps(fixture, "hold", 30);
    cr_expect_not(has_full_size_table(fixture.tracer));
    run_batched_steps(fixture, "leak", 105);
    wait_until(has_full_size_table(fixture.tracer));
    run_batched_steps(fixture, "leak", 5);
    run_batched_steps(fixture, "hold", 35);
    workload_run_step(fixture.workload, "release 1000");
    json_t *report = tracer_request_report(fixture.tracer);
    expect_integer(report, "dropped.events", 0);
    expect_live(report_get_process(report, fixture.workload->pid), "hold", 64000 * 8, 64000);

    /* Free events are dropped, so the tracer looks up every block in the BPF table. */
    child_suspend(fixture.tracer);
    workload_run_step(fixture.workload, "churn 20000 8");
    workload_run_step(fixture.workload, "release 63990");
    child_signal(fixture.tracer, SIGCONT);
    report = tracer_request_report(fixture.tracer);
    cr_expect_gt(json_get_integer(report, "dropped.events"), 0);
    expect_live(report_get_process(report, fixture.workload->pid), "hold", 10 * 8, 10);
    expect_live(report_get_process(report, fixture.workload->pid), "leak", 110000 * 8, 110000);
}

/* Each report drains the ring, so that a loaded machine cannot cause dropped events. */
static json_t *allocate_unique_stacks(struct fixture fixture, int stack_count) {
    for (int first = 0; first < stack_count; first += 10000) {
        workload_run_step(fixture.workload, "leak_from_stacks %d 10000", first);
        if (first + 10000 < stack_count)
            tracer_request_report(fixture.tracer);
    }
    return tracer_request_report(fixture.tracer);
}

Test(overload, exceeding_max_memory_warns) {
    struct fixture fixture = fixture_attach("branches", nullptr, ARGS("--max-memory", "16M", "--top", "1"));
    json_t *report = allocate_unique_stacks(fixture, 100000),
           *process = report_get_process(report, fixture.workload->pid);
    cr_expect(has_warning_text(report, process, "--max-memory"), "%s", process_describe(process));
    cr_expect_lt(json_get_integer(process, "unlisted_sites"), 99999);
    fixture_finish(fixture);
}

Test(overload, a_hundred_thousand_stacks) {
    struct fixture fixture = fixture_attach("branches", nullptr, ARGS("--top", "1"));
    json_t *report = allocate_unique_stacks(fixture, 100000),
           *process = report_get_process(report, fixture.workload->pid);
    expect_integer(report, "dropped.events", 0);
    expect_integer(report, "dropped.stacks", 0);
    expect_integer(process, "live_blocks", 100000);
    expect_integer(process, "sites.0.live_blocks", 1);
    expect_integer(process, "unlisted_sites", 99999);
}

Test(overload, a_thousand_threads) {
    struct fixture fixture = fixture_attach("concurrent", nullptr, nullptr);
    workload_run_step(fixture.workload, "leak 1000 2");
    json_t *process = fixture_get_process(fixture);
    for (int thread_index = 0; thread_index < 1000; thread_index++)
        expect_integer(get_named_thread(process, format_string("task-%d", thread_index)), "live_bytes",
                       2 * (100 + thread_index));
}

Test(overload, two_million_blocks) {
    struct fixture fixture = fixture_attach("basic", nullptr, nullptr);
    json_t *process = nullptr;
    for (int batch = 0; batch < 200; batch++) {
        workload_run_step(fixture.workload, "leak 10000 8");
        process = fixture_get_process(fixture);
    }
    expect_live(process, "leak", 16000000, 2000000);
}
