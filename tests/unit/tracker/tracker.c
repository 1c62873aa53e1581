#include <criterion/criterion.h>
#include <string.h>

#include "base/clock.h"
#include "report/warning_text.h"
#include "support/rng.h"
#include "tracker/tracker.h"

static struct tracker *tracker;
static struct process_allocations *allocations;
static struct snapshot *snapshot;
static uint64_t now_ns;

static void open_tracker(uint64_t sample_bytes, uint64_t max_memory) {
    tracker = tracker_new(&(struct tracker_options){.generation_ns = 5 * NS_PER_S, .max_memory = max_memory});
    allocations = tracker_open_process(tracker, 100, sample_bytes, 0);
}

static void close_tracker(void) {
    snapshot_unref(take_ptr(snapshot));
    tracker_free(take_ptr(tracker));
}

TestSuite(tracker, .fini = close_tracker);

static bool add_block(enum site_kind kind, uint64_t address, uint64_t size, uint64_t stack, int32_t tid) {
    return allocations_add(allocations, &(struct allocation){.kind = kind,
                                                             .address = address,
                                                             .size = size,
                                                             .time_ns = now_ns,
                                                             .tid = tid,
                                                             .thread_name = "worker",
                                                             .locations = &stack,
                                                             .location_count = 1});
}

static const struct process *take_report(void) {
    snapshot_unref(snapshot);
    snapshot = tracker_take_snapshot(tracker, now_ns);
    return snapshot->processes;
}

Test(tracker, partial_unmap_splits_a_mapping) {
    open_tracker(512 * KIB, 0);
    add_block(KIND_MMAP, 0x10000, 0xa000, 1, 1);
    allocations_unmap_range(allocations, 0x14000, 0x16000, now_ns);
    const struct process *process = take_report();
    cr_expect_eq(process->mapped_bytes, 0x8000);
    cr_expect_eq(process->live.bytes, 0);
    cr_expect_eq(process->sites[0].usage.live.blocks, 2);
}

Test(tracker, faults_are_only_counted) {
    open_tracker(0, 0);
    add_block(KIND_FAULTS, 0x1000, 4096, 1, 1);
    (void)take_report();
    add_block(KIND_FAULTS, 0x1000, 4096, 1, 1);
    const struct site *site = take_report()->sites;
    cr_expect(site->usage.allocated.bytes == 8192 && site->usage.change_bytes == 4096 &&
              site->usage.live.bytes == 0);
}

Test(tracker, one_address_in_two_processes_is_two_blocks) {
    open_tracker(0, 0);
    add_block(KIND_HEAP, 16, 10, 1, 1);
    allocations = tracker_open_process(tracker, 100, 0, now_ns);
    add_block(KIND_HEAP, 16, 20, 1, 1);
    allocations_release_block(allocations, 16);
    const struct process *processes = take_report();
    cr_expect(processes[0].instance == 1 && processes[0].live.bytes == 10);
    cr_expect(processes[1].instance == 2 && processes[1].live.bytes == 0);
}

Test(tracker, a_retracted_call_leaves_no_site) {
    open_tracker(0, 0);
    add_block(KIND_HEAP, 16, 10, 1, 1);
    allocations_retract_block(allocations, 16);
    cr_expect_eq(take_report()->site_count, 0);
}

Test(tracker, escapes_thread_names_and_handles_tid_reuse) {
    open_tracker(0, 0);
    add_block(KIND_HEAP, 16, 20, 1, 7);
    [[gnu::nonstring]] static const char unterminated[64] =
        "\033[2J456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    allocations_set_thread_name(allocations, 7, unterminated);
    allocations_end_thread(allocations, 7);
    add_block(KIND_HEAP, 32, 10, 1, 7);
    const struct thread *threads = take_report()->threads;
    cr_expect_str_eq(threads[0].name, "\\x1b[2J456789abcdef0123456789abcdef0123456789abcdef0123456789abcde");
    cr_expect(threads[0].ended && threads[0].live.bytes == 20);
    cr_expect(!threads[1].ended && threads[1].live.bytes == 10);
}

Test(tracker, the_largest_thousand_ended_threads_keep_their_names) {
    open_tracker(0, 0);
    for (int32_t tid = 1; tid <= 3000; tid++) {
        now_ns += 10 * NS_PER_MS;
        add_block(KIND_HEAP, 16 * (uint64_t)tid, (uint64_t)tid, 1, tid);
        allocations_end_thread(allocations, tid);
    }
    const struct process *process = take_report();
    cr_assert_eq(process->thread_count, 1001);
    cr_expect(process->threads[0].tid == 0 && process->threads[0].live.bytes == 2000 * 2001 / 2);
    cr_expect(process->threads[1].tid == 3000 && process->threads[1000].tid == 2001);
    cr_expect_eq(process->sites[0].usage.allocated.bytes, 3000 * 3001 / 2);

    for (uint64_t tid = 2; tid <= 3000; tid++)
        allocations_release_block(allocations, 16 * tid);
    process = take_report();
    cr_expect(process->live.bytes == 1 && process->threads[0].tid == 0 &&
              process->threads[0].live.bytes == 1);
    cr_expect_float_eq(process->sites[0].usage.oldest_s, 29.99, 0.002);
}

Test(tracker, retains_1000_largest_ended_processes_including_leaking_ones) {
    open_tracker(0, 0);
    for (uint64_t size = 1; size <= 1500; size++) {
        add_block(KIND_HEAP, 16, size, 1, 1);
        if (size == 1)
            allocations_set_reachability(allocations,
                                         &(struct reachability){.unreachable = &(uint64_t){16}, .count = 1});
        cr_assert_eq(tracker_close_process(tracker, allocations, STATE_EXITED, now_ns),
                     size <= 1000 ? 0 : size - 999);
        allocations = tracker_open_process(tracker, 100, 0, now_ns);
    }
    cr_expect_eq(take_report()->sites[0].usage.unreachable.bytes, 1);
    cr_expect_eq(snapshot->process_count, 1001);
    cr_expect(snapshot->omitted.processes == 500 && snapshot->omitted.live.bytes == 501 * 502 / 2 - 1);
}

Test(tracker, a_scan_is_reported_once_unless_the_process_ends_with_it) {
    open_tracker(0, 0);
    add_block(KIND_HEAP, 16, 10, 1, 1);
    add_block(KIND_HEAP, 32, 20, 1, 1);
    allocations_set_reachability(allocations,
                                 &(struct reachability){.unreachable = (uint64_t[]){32, 48}, .count = 2});
    const struct site *site = take_report()->sites;
    cr_expect(site->usage.scanned && site->usage.unreachable.bytes == 20 &&
              site->usage.unreachable.blocks == 1);
    cr_expect_not(take_report()->sites->usage.scanned);
    tracker_close_process(tracker, allocations, STATE_EXITED, now_ns);
    cr_expect_eq(take_report()->sites->usage.unreachable.bytes, 20);
    cr_expect_eq(take_report()->sites->usage.unreachable.bytes, 20);
}

Test(tracker, stale_scan_is_not_reported_at_exit) {
    open_tracker(0, 0);
    allocations_set_reachability(allocations, &(struct reachability){.unreachable = nullptr, .count = 0});
    (void)take_report();
    add_block(KIND_HEAP, 16, 10, 1, 1);
    tracker_close_process(tracker, allocations, STATE_EXITED, now_ns);
    cr_expect_not(take_report()->sites->usage.scanned);
}

Test(tracker, frozen_heap_is_constant_while_mappings_update) {
    open_tracker(0, 0);
    add_block(KIND_HEAP, 16, 10, 1, 1);
    allocations_freeze_heap(allocations, 3 * NS_PER_S);
    allocations_release_block(allocations, 16);
    add_block(KIND_HEAP, 32, 10, 1, 1);
    add_block(KIND_MMAP, 4096, 4096, 2, 1);
    now_ns = 60 * NS_PER_S;
    const struct site *sites = take_report()->sites;
    cr_expect(sites[0].usage.live.bytes == 10 && sites[0].usage.oldest_s == 3 &&
              sites[1].usage.oldest_s == 60);
}

Test(tracker, ages_survive_32_bit_millisecond_overflow) {
    open_tracker(0, 0);
    now_ns = 86400 * NS_PER_S * 400;
    add_block(KIND_HEAP, 16, 10, 1, 1);
    now_ns += 2 * NS_PER_S;
    cr_expect_float_eq(take_report()->sites->usage.oldest_s, 2, 0.002);
    allocations_release_block(allocations, 16);
    cr_expect_eq(take_report()->live.blocks, 0);
}

Test(tracker, memory_limit_is_enforced_and_reported) {
    open_tracker(0, MIB);
    uint64_t tracked = 0;
    for (uint64_t i = 1; i <= 100000; i++)
        tracked += add_block(KIND_HEAP, 16 * i, 8, 1, 1);
    cr_expect(tracked > MIB / 64 && tracker_get_memory_bytes(tracker) < MIB + MIB / 50);
    const struct process *process = take_report();
    cr_expect_eq(process->live.blocks, tracked);
    cr_assert(warnings_contain(&process->warnings, WARNING_MEMORY_LIMIT));
    cr_expect(strstr(warning_format_remedy(snapshot->arena, process->warnings.items), "--max-memory"));

    cr_expect_not(add_block(KIND_HEAP, 16, 8, 1, 1));
    cr_expect_eq(take_report()->live.blocks, tracked - 1, "the replaced block must be removed");
    for (uint64_t i = 1; i <= 100000; i++)
        allocations_release_block(allocations, 16 * i);
    cr_expect(add_block(KIND_HEAP, 16, 8, 1, 1));
}

Test(tracker, many_stacks_and_threads_are_all_kept) {
    open_tracker(0, 0);
    for (uint64_t i = 0; i < 100000; i++)
        add_block(KIND_HEAP, 16 + 16 * i, 3, i, 1 + (int32_t)(i % 1000));
    const struct process *process = take_report();
    cr_expect(process->site_count == 100000 && process->thread_count == 1000);
    cr_expect(process->live.bytes == 300000 && process->threads[999].live.bytes == 300);
}

Test(tracker, block_overhead_is_within_64_bytes_when_growing_and_shrinking) {
    open_tracker(0, 0);
    double max_block_cost = 0;
    for (uint64_t step = 1; step < 600000; step++) {
        uint64_t live = step <= 300000 ? step : 600000 - step;
        if (step == live)
            add_block(KIND_HEAP, 48 * live, 40, 1, 1);
        else
            allocations_release_block(allocations, 48 * (live + 1));
        if (live >= 10000)
            max_block_cost = fmax(max_block_cost, (double)tracker_get_memory_bytes(tracker) / (double)live);
    }
    cr_expect_leq(max_block_cost, 64);
}

static void run_churn(uint64_t from, uint64_t to) {
    struct process_allocations *server = allocations;
    for (uint64_t i = from; i < to; i++) {
        now_ns += 100 * NS_PER_MS;
        add_block(KIND_HEAP, 16 * i, 100, i % 7, (int32_t)i);
        add_block(KIND_MMAP, 4096 * i, 4096, 9, (int32_t)i);
        allocations_end_thread(allocations, (int32_t)i);
        allocations_release_block(allocations, 16 * (i - 2000));
        allocations_unmap_range(allocations, 4096 * (i - 2000), 4096 * (i - 1999), now_ns);
        if (i % 4 == 0) {
            allocations = tracker_open_process(tracker, (int32_t)i, 0, now_ns);
            add_block(KIND_HEAP, 16, 100, 1, 1);
            tracker_close_process(tracker, allocations, STATE_EXITED, now_ns);
            allocations = server;
        }
    }
    (void)take_report();
}

Test(tracker, memory_is_flat_under_churn_of_blocks_threads_and_processes) {
    open_tracker(0, 0);
    run_churn(1, 10000);
    uint64_t baseline = tracker_get_memory_bytes(tracker);
    run_churn(10000, 50000);
    cr_expect_leq(tracker_get_memory_bytes(tracker), baseline + baseline / 50);
    cr_expect(snapshot->processes->live.blocks == 2000 && snapshot->processes->mapped_bytes == 2000 * 4096);
}

Test(tracker, estimates_are_unbiased_with_accurate_standard_error) {
    constexpr int SEEDS = 200;
    constexpr int BLOCKS = 3000;
    constexpr int SAMPLE = 2048;
    static const uint64_t sizes[] = {0, 24, 700, 5000, 100000};
    double expected_bytes = BLOCKS / 5.0 * (24 + 700 + 5000 + 100000);
    double bias = 0, squares = 0, reported_error = 0, blocks = 0;
    struct rng rng = {1};
    for (int seed = 0; seed < SEEDS; seed++) {
        open_tracker(SAMPLE, 0);
        for (uint64_t i = 0; i < BLOCKS; i++)
            if (rng_next_exponential(&rng, SAMPLE) < fmax((double)sizes[i % 5], 1))
                add_block(KIND_HEAP, 16 + 16 * i, sizes[i % 5], 1, 1);
        const struct process *process = take_report();
        bias += ((double)process->live.bytes - expected_bytes) / SEEDS;
        squares += pow((double)process->live.bytes - expected_bytes, 2) / SEEDS;
        reported_error += process->live_error_bytes / SEEDS;
        blocks += (double)process->live.blocks / SEEDS;
        close_tracker();
    }
    cr_expect_lt(fabs(bias), 3 * reported_error / sqrt(SEEDS));
    cr_expect_float_eq(sqrt(squares) / reported_error, 1, 0.15);
    cr_expect_float_eq(blocks / BLOCKS, 1, 0.1);
}
