/* Changes during tracking: the sample interval, the available memory, and the snapshot consumer. */
#include <criterion/criterion.h>

#include "base/clock.h"
#include "support/rng.h"
#include "tracker/tracker.h"

static struct tracker *open_tracker(struct tracker_options options,
                                    struct process_allocations **allocations) {
    options.generation_ns = NS_PER_S;
    struct tracker *tracker = tracker_new(&options);
    *allocations = tracker_open_process(tracker, 100, 0, 0);
    return tracker;
}

static void add_block(struct process_allocations *allocations, uint64_t address, uint64_t size,
                      const uint64_t *stack, size_t depth) {
    (void)allocations_add(
        allocations,
        &(struct allocation){
            .address = address, .size = size, .tid = 1, .locations = stack, .location_count = depth});
}

Test(tracker_changes, estimates_are_unbiased_and_frees_cancel_under_any_schedule_of_sample_sizes) {
    constexpr int SEEDS = 200;
    constexpr int BLOCKS = 4000;
    double sum = 0, variance = 0, expected_bytes = 0;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct rng rng = {seed};
        struct process_allocations *allocations;
        scoped(tracker_free) struct tracker *tracker =
            open_tracker((struct tracker_options){0}, &allocations);
        uint64_t mean = 0;
        for (uint64_t i = 1; i <= BLOCKS; i++) {
            if (rng_next_bool(&rng, 0.01))
                mean = rng_next_bool(&rng, 0.2) ? 0 : 128ULL << rng_next_below(&rng, 8);
            cr_assert(allocations_set_sample_bytes(allocations, mean));
            uint64_t size = (uint64_t)rng_next_log_uniform(&rng, 8, 8000);
            if (!mean || rng_next_exponential(&rng, (double)mean) < (double)size)
                add_block(allocations, 16 * i, size, &(uint64_t){i % 2}, 1);
            expected_bytes += (double)(i % 2 * size);
            /* Even-numbered blocks are freed later, under a different sample interval. */
            if (i % 2 == 0 && i > 500)
                allocations_release_block(allocations, 16 * (i - 500));
        }
        for (uint64_t i = BLOCKS - 498; i <= BLOCKS; i += 2)
            allocations_release_block(allocations, 16 * i);
        scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(tracker, 0);
        const struct process *process = snapshot->processes;
        for (size_t i = 0; i < process->site_count; i++)
            cr_assert(process->sites[i].stack.locations[0] == 1 || process->sites[i].usage.live.bytes == 0);
        sum += (double)process->live.bytes;
        variance += process->live_error_bytes * process->live_error_bytes;
    }
    cr_expect_lt(fabs(sum - expected_bytes), 3 * sqrt(variance), "%.0f against %.0f", sum, expected_bytes);
    cr_expect_lt(sqrt(variance), expected_bytes / 100);
}

Test(tracker_changes, truncates_stacks_near_the_limit_and_counts_every_block) {
    struct process_allocations *allocations;
    scoped(tracker_free) struct tracker *tracker = open_tracker(
        (struct tracker_options){.max_memory = 16 * MIB, .report_bytes_per_site = 4096}, &allocations);
    for (uint64_t i = 1; i <= 20000; i++)
        add_block(allocations, 16 * i, 10, (uint64_t[]){1, 2, 3, 4, 5, 6, 7, i}, 8);
    scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(tracker, 0);
    const struct process *process = snapshot->processes;
    cr_expect_eq(process->live.bytes, 200000);
    cr_expect_leq(process->site_count, 16 * MIB / 4096);
    cr_expect_not(process->sites[process->site_count - 1].stack.complete);
    cr_expect(warnings_contain(&process->warnings, WARNING_STACKS_SHORTENED));
}

Test(tracker_changes, memory_of_the_caller_counts_towards_the_limit) {
    struct process_allocations *allocations;
    scoped(tracker_free) struct tracker *tracker =
        open_tracker((struct tracker_options){.max_memory = 16 * MIB}, &allocations);
    tracker_charge_memory(tracker, 13 * MIB);
    cr_expect_lt(tracker_get_frame_limit(tracker, 200), 10);
    cr_expect_eq(tracker_get_frame_limit(tracker, 3), 3);
    tracker_charge_memory(tracker, 3 * MIB);
    cr_expect_eq(tracker_get_frame_limit(tracker, 3), 0);
    tracker_charge_memory(tracker, -(int64_t)(16 * MIB));
    cr_expect_eq(tracker_get_frame_limit(tracker, 200), 200);
}

Test(tracker_changes, peek_preserves_change_and_scan_for_the_next_report) {
    struct process_allocations *allocations;
    scoped(tracker_free) struct tracker *tracker = open_tracker((struct tracker_options){0}, &allocations);
    add_block(allocations, 16, 10, &(uint64_t){1}, 1);
    allocations_set_reachability(allocations,
                                 &(struct reachability){.unreachable = &(uint64_t){16}, .count = 1});
    snapshot_unref(tracker_peek_snapshot(tracker, 0));
    scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(tracker, 0);
    cr_expect_eq(snapshot->processes->sites->usage.change_bytes, 10);
    cr_expect_eq(snapshot->processes->sites->usage.unreachable.bytes, 10);
}

Test(tracker_changes, exit_scan_persists_across_reports_and_frees) {
    struct process_allocations *allocations;
    scoped(tracker_free) struct tracker *tracker = open_tracker((struct tracker_options){0}, &allocations);
    add_block(allocations, 16, 10, &(uint64_t){1}, 1);
    add_block(allocations, 32, 20, &(uint64_t){1}, 1);
    allocations_set_reachability(
        allocations, &(struct reachability){.unreachable = &(uint64_t){16}, .count = 1, .at_exit = true});
    snapshot_unref(tracker_take_snapshot(tracker, 0));
    allocations_release_block(allocations, 32);
    (void)tracker_close_process(tracker, allocations, STATE_EXITED, 0);
    scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(tracker, 0);
    cr_expect_eq(snapshot->processes->sites->usage.unreachable.bytes, 10);
}
