#include <criterion/criterion.h>
#include <errno.h>

#include "unit/session/fake_kernel.h"

static struct target *target;

static void set_up(void) {
    fake_start(session_get_defaults());
    target = fake_add_process(PARENT_PID, "server");
}

TestSuite(collector, .init = set_up, .fini = fake_stop);

Test(collector, a_snapshot_has_every_event_that_was_sent_before_it) {
    for (uint64_t i = 1; i <= 1000; i++) {
        fake_malloc(PARENT_PID, 16 * i, 10);
        if (i % 4)
            fake_free(PARENT_PID, 16 * i);
        if (i % 100 == 0)
            cr_assert_eq(fake_take_snapshot()->processes->live.bytes, i / 4 * 10);
    }
    cr_expect_str_eq(fake_take_snapshot()->processes->allocators[0], "glibc");
}

Test(collector, dropped_free_is_reconciled_for_running_and_exited_processes) {
    fake_malloc(PARENT_PID, 16, 1);
    fake_malloc(PARENT_PID, 32, 20);
    fake_malloc(PARENT_PID, 48, 300);
    kernel.drops_events = true;
    fake_free(PARENT_PID, 16);
    const struct snapshot *snapshot = fake_take_snapshot();
    cr_expect_eq(snapshot->processes->live.bytes, 320);
    cr_expect(snapshot->dropped.events == 1 && warnings_contain(&snapshot->warnings, WARNING_EVENTS_DROPPED));
    fake_free(PARENT_PID, 32);
    kernel.drops_events = false;
    fake_exit(PARENT_PID);
    cr_expect_eq(fake_take_snapshot()->processes->live.bytes, 300);
}

Test(collector, frozen_heap_totals_are_constant) {
    fake_malloc(PARENT_PID, 16, 100);
    collector_freeze_heap(context->collector, target->image);
    fake_free(PARENT_PID, 16);
    fake_malloc(PARENT_PID, 32, 5);
    cr_expect_eq(fake_take_snapshot()->processes->live.bytes, 100);
}

static int sum_block_sizes(void *sum, const struct extent *blocks, size_t count) {
    for (size_t i = 0; i < count; i++)
        *(uint64_t *)sum += blocks[i].size;
    return 0;
}

Test(collector, tracking_continues_between_scan_copy_and_result) {
    uint64_t copied = 0;
    fake_malloc(PARENT_PID, 16, 100);
    fake_malloc(PARENT_PID, 32, 20);
    cr_assert_eq(collector_copy_blocks(context->collector, target->image, sum_block_sizes, &copied), 0);
    cr_expect_eq(copied, 120);
    fake_free(PARENT_PID, 32);
    cr_expect_eq(fake_take_snapshot()->processes->live.bytes, 100);
    const struct reachability found = {.unreachable = (uint64_t[]){16, 32}, .count = 2};
    cr_assert(collector_set_reachability(context->collector, target->image, &found));
    cr_expect_eq(fake_take_snapshot()->processes->sites->usage.unreachable.bytes, 100);

    fake_exit(PARENT_PID);
    cr_expect_eq(collector_copy_blocks(context->collector, target->image, sum_block_sizes, &copied), -ESTALE);
    cr_expect_not(collector_set_reachability(context->collector, target->image, &found));
}
