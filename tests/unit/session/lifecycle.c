/* Forks, execs and exits, also when their events are lost. */
#include <criterion/criterion.h>
#include <string.h>

#include "session/instrumentation.h"
#include "session/process_events.h"
#include "unit/session/fake_kernel.h"

static void set_up(void) {
    fake_start(session_get_defaults());
    (void)fake_add_process(PARENT_PID, "parent");
}

TestSuite(lifecycle, .fini = fake_stop);

static void expect_process(const struct process *process, pid_t pid, enum process_state state,
                           uint64_t bytes) {
    cr_expect(process->pid == pid && process->state == state && process->live.bytes == bytes,
              "instance %u is PID %d, %s, with %llu bytes", process->instance, process->pid,
              process_state_names[process->state], (unsigned long long)process->live.bytes);
}

Test(lifecycle, each_process_image_has_one_record, .init = set_up) {
    fake_malloc(PARENT_PID, 16, 1);
    fake_fork(PARENT_PID, CHILD_PID, "parent", 0);
    fake_malloc(CHILD_PID, 32, 20);
    fake_exec(CHILD_PID, "tool");
    fake_malloc(CHILD_PID, 32, 300);
    fake_exit(CHILD_PID);
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_assert_eq(snapshot->process_count, 3);
    expect_process(&snapshot->processes[0], PARENT_PID, STATE_RUNNING, 1);
    expect_process(&snapshot->processes[1], CHILD_PID, STATE_EXECED, 20);
    expect_process(&snapshot->processes[2], CHILD_PID, STATE_EXITED, 300);
    cr_expect_str_eq(snapshot->processes[2].comm, "tool");
    cr_expect(context->running.count == 1 && context->target_ended);
    cr_expect(warnings_contain(&snapshot->warnings, WARNING_CALLS_UNSEEN),
              "the child was not stopped for instrumentation");
}

Test(lifecycle, a_vfork_child_counts_as_its_parent_until_it_execs, .init = set_up) {
    fake_fork(PARENT_PID, CHILD_PID, "parent", EVENT_SHARES_ADDRESS_SPACE);
    fake_malloc(CHILD_PID, 16, 7);
    cr_assert_eq(fake_take_snapshot()->process_count, 1);
    fake_exec(CHILD_PID, "tool");
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_assert_eq(snapshot->process_count, 2);
    expect_process(&snapshot->processes[0], PARENT_PID, STATE_RUNNING, 7);
    expect_process(&snapshot->processes[1], CHILD_PID, STATE_RUNNING, 0);
}

Test(lifecycle, exited_vfork_child_is_listed, .init = set_up) {
    fake_fork(PARENT_PID, CHILD_PID, "parent", EVENT_SHARES_ADDRESS_SPACE);
    fake_exec(CHILD_PID, "tool");
    fake_malloc(CHILD_PID, 16, 7);
    fake_exit(CHILD_PID);
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_assert_eq(snapshot->process_count, 2);
    expect_process(&snapshot->processes[1], CHILD_PID, STATE_EXITED, 7);
}

Test(lifecycle, dropped_events_are_reconciled, .init = set_up) {
    kernel.drops_events = true;
    fake_fork(PARENT_PID, CHILD_PID, "parent", 0);
    fake_exec(PARENT_PID, "next");
    process_events_run_deferred(context);
    cr_assert_eq(fake_take_snapshot()->process_count, 3);
    fake_exit(CHILD_PID);
    process_events_run_deferred(context);
    kernel.drops_events = false;
    fake_malloc(PARENT_PID, 16, 9);
    const struct snapshot *snapshot = fake_take_snapshot();
    expect_process(&snapshot->processes[0], PARENT_PID, STATE_EXECED, 0);
    expect_process(&snapshot->processes[1], PARENT_PID, STATE_RUNNING, 9);
    expect_process(&snapshot->processes[2], CHILD_PID, STATE_EXITED, 0);
}

Test(lifecycle, a_reused_pid_ends_the_process_whose_exit_was_lost, .init = set_up) {
    fake_fork(PARENT_PID, CHILD_PID, "first", 0);
    kernel.drops_events = true;
    fake_exit(CHILD_PID);
    kernel.drops_events = false;
    fake_fork(PARENT_PID, CHILD_PID, "second", 0);
    (void)fake_take_snapshot();
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_assert_eq(snapshot->process_count, 3);
    cr_expect(snapshot->processes[1].state != STATE_RUNNING && snapshot->processes[2].state == STATE_RUNNING);
    cr_expect_str_eq(targets_find(context, CHILD_PID)->comm, "second");
}

Test(lifecycle, only_the_records_that_reports_list_are_kept, .init = set_up) {
    for (int i = 0; i < 1500; i++) {
        fake_fork(PARENT_PID, CHILD_PID, "parent", EVENT_HELD);
        fake_exit(CHILD_PID);
    }
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_expect(snapshot->process_count == 1001 && snapshot->omitted.processes == 500);
    cr_expect_eq(context->listed.count, 1001);
}

Test(lifecycle, child_warns_if_parent_heap_tracing_was_stopped, .init = set_up) {
    instrumentation_stop_heap(context, targets_find(context, PARENT_PID),
                              WARNING(WARNING_OVER_BUDGET, 50, 25));
    fake_fork(PARENT_PID, CHILD_PID, "parent", 0);
    const struct process *child = &fake_take_snapshot()->processes[1];
    cr_expect(child->mode == MODE_FAULTS && warnings_contain(&child->warnings, WARNING_HEAP_NOT_TRACED));
}

static bool is_test(const void *names, const char *comm) {
    return strcmp(comm, names) == 0;
}

Test(lifecycle, only_turns_tracing_off_and_on_at_each_exec) {
    struct session_options options = session_get_defaults();
    options.targets = (struct session_targets){.follow = true, .is_selected = is_test, .names = "test"};
    fake_start(options);
    (void)fake_add_process(PARENT_PID, "test");
    fake_exec(PARENT_PID, "make");
    cr_expect_eq(fake_take_snapshot()->process_count, 1);
    cr_expect_eq(fake_get_traced(PARENT_PID)->flags, TRACE_FOLLOW);
    fake_fork(PARENT_PID, CHILD_PID, "make", 0);
    fake_exec(CHILD_PID, "test");
    cr_expect_eq(fake_take_snapshot()->process_count, 2);
    cr_expect_eq(fake_get_traced(CHILD_PID)->flags, TRACE_FOLLOW | TRACE_HEAP | TRACE_MMAP);
}
