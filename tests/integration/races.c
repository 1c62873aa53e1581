/* Races in which the tracer's state for a process can diverge from the process's actual state. */
/* workloads: operators races */
#include <stdlib.h>

#include "support/harness.h"

static size_t count_running_processes(const json_t *report) {
    size_t running = 0;
    const json_t *processes = json_get_field(report, "processes");
    for (size_t i = 0; i < json_array_size(processes); i++)
        running += strcmp(json_get_string(json_array_get(processes, i), "state"), "running") == 0;
    return running;
}

Test(races, child_with_dropped_exit_event_is_marked_exited) {
    struct fixture fixture = fixture_attach("races", "glibc_static", ARGS("--follow", "--ring-size", "256K"));
    child_signal(fixture.tracer, SIGSTOP);
    workload_run_step(fixture.workload, "fork_waiting 5");
    /* Each child generates three events of 56 bytes. */
    workload_run_step(fixture.workload, "fork_exiting 2000");
    workload_run_step(fixture.workload, "reap_children");
    child_signal(fixture.tracer, SIGCONT);
    wait_until(count_running_processes(tracer_request_report(fixture.tracer)) == 1);
    cr_expect_gt(json_get_integer(tracer_stop(fixture.tracer), "dropped.events"), 0);
}

Test(races, no_free_is_missed_while_perf_events_are_renewed_after_exec) {
    setenv("UNFREED_KERNEL_LACKS", "multi", 1);
    struct fixture fixture = fixture_attach("races", "glibc_static", nullptr);
    workload_send(fixture.workload, "exec_self");
    cr_assert_eq(workload_receive(fixture.workload), fixture.workload->pid);
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "hold_briefly", 0, 0);
    cr_expect_eq(sum_matching_sites(process, "heap", "hold_briefly").allocated_blocks, 250);
    fixture_finish(fixture);
}

Test(races, thread_state_allocation_failure_causes_no_false_leak) {
    setenv("UNFREED_KERNEL_LACKS", "thread_state", 1);
    struct fixture fixture = fixture_attach("races", nullptr, nullptr);
    workload_run_step(fixture.workload, "hold");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "hold", 700, 3);
    cr_expect_eq(sum_matching_sites(process, "mmap", "hold").bytes, 1 << 20);
    workload_run_step(fixture.workload, "release_in_thread");
    json_t *report = tracer_stop(fixture.tracer);
    process = report_get_process(report, fixture.workload->pid);
    expect_live(process, "hold", 100, 1);
    cr_expect_eq(sum_matching_sites(process, "mmap", "hold").bytes, 0);
    cr_expect_not_null(find_warning(report, "calls_missed"));
}

/* The idle process's links on the same file also run in the other. */
Test(races, a_handler_on_a_higher_stack_may_interrupt_any_instruction) {
    struct workload *workload = workload_start("races", "glibc_static");
    struct workload *idle = workload_start("races", "glibc_static");
    struct child *tracer = tracer_attach(workload->pid, ARGS("-p", format_string("%d", idle->pid)));
    cr_expect_eq(workload_run_step(workload, "send_signals 10000"), 0);
    json_t *report = tracer_stop(tracer);
    expect_live(report_get_process(report, workload->pid), "allocate_under_signals", 0, 0);
    expect_integer(report, "dropped.events", 0);
    workload_finish(workload);
}

/* Each process's links also run in the other, and must not add a uretprobe to operator new there. */
Test(races, bad_alloc_is_caught_while_another_process_with_the_same_file_is_traced) {
    struct workload *first = workload_start("operators", "jemalloc");
    struct workload *second = workload_start("operators", "jemalloc");
    struct child *tracer = tracer_attach(first->pid, ARGS("-p", format_string("%d", second->pid)));
    cr_expect_eq(workload_run_step(first, "exhaust 0"), 8);
    cr_expect_eq(workload_run_step(second, "exhaust 1"), 8);
    workload_run_step(first, "leak 0 10");
    expect_live(report_get_process(tracer_stop(tracer), first->pid), "leak", 1920, 10);
}
