/* The effect of each allocator call on the totals. Expected values are derived from the workload. */
/* workloads: basic calls concurrent */
#include "base/text.h"
#include "support/harness.h"

static const struct {
    const char *site;
    const char *function; /* nullptr if some allocators alias it to another function */
    int bytes;
} calls[] = {
    {"by_malloc", "malloc", 101},
    {"by_calloc", "calloc", 102},
    {"by_realloc", "realloc", 103},
    {"by_posix_memalign", "posix_memalign", 105},
    {"by_aligned_alloc", nullptr, 128},
    {"by_memalign", nullptr, 107},
    {"by_small_alignment", nullptr, 108},
    {"by_valloc", "valloc", 109},
    {"by_empty_malloc", "malloc", 0},
    {"by_reallocarray", "reallocarray", 104},
    {"by_strdup", nullptr, 6},
};

TestEachAllocator(accounting, each_function_counts_once) {
    struct fixture fixture = fixture_attach("calls", variant, nullptr);
    workload_run_step(fixture.workload, "allocate_each");
    json_t *process = fixture_get_process(fixture);
    cr_expect(uses_allocator(process, get_variant_allocator(variant)), "%s", process_describe(process));
    long long total = 0;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        expect_live(process, calls[i].site, calls[i].bytes, 1);
        json_t *site = get_unique_site(process, calls[i].site);
        expect_integer(site, "allocated_blocks", 1);
        cr_expect(json_is_true(json_get_field(site, "stack_complete")), "%s is incomplete", calls[i].site);
        cr_expect_gt(find_frame_index(site, "main"), find_frame_index(site, calls[i].site));
        const char *entry_function = json_get_string(site, "stack.0.function");
        cr_expect(!calls[i].function || text_ends_with(entry_function, calls[i].function), "%s starts in %s",
                  calls[i].site, entry_function);
        total += calls[i].bytes;
    }
    expect_integer(process, "live_bytes", total);
    expect_integer(process, "live_blocks", COUNT_OF(calls));
    expect_integer(process, "mapped_bytes", 0);

    long remaining = workload_run_step(fixture.workload, "free_each");
    long has_pvalloc = workload_run_step(fixture.workload, "by_pvalloc");
    process = fixture_get_process(fixture);
    expect_live(process, "by_pvalloc", 110 * has_pvalloc, has_pvalloc);
    expect_integer(process, "live_blocks", remaining + has_pvalloc);
    fixture_finish(fixture);
}

TestEachAllocator(accounting, realloc_and_failures) {
    struct fixture fixture = fixture_attach("calls", variant, nullptr);
    workload_run_step(fixture.workload, "set_block 300");
    workload_run_step(fixture.workload, "fail_each");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "set_block", 300, 1);
    cr_expect_eq(sum_matching_sites(process, "heap", "fail_each").allocated_blocks, 0, "%s",
                 process_describe(process));

    /* Covers in-place resize, a move, a move to mmap, mremap, and the move back to the heap. */
    const int sizes[] = {301, 5000, 1 << 20, 64 << 20, 1 << 20, 10};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        workload_run_step(fixture.workload, "resize %d", sizes[i]);
        process = fixture_get_process(fixture);
        expect_live(process, "resize", sizes[i], 1);
        expect_integer(process, "live_bytes", sizes[i]);
        expect_integer(process, "mapped_bytes", 0);
    }

    long block_remains = workload_run_step(fixture.workload, "resize 0");
    expect_live(fixture_get_process(fixture), "main", 0, block_remains);
    workload_run_step(fixture.workload, "free_block");
    expect_live(fixture_get_process(fixture), "main", 0, 0);
    fixture_finish(fixture);
}

TestEachAllocator(accounting, size_filters_do_not_drop_frees) {
    struct fixture fixture =
        fixture_attach("calls", variant, ARGS("--min-size", "100", "--max-size", "1000"));
    const struct {
        int from, to, bytes;
    } cases[] = {{500, 0, 0},    {500, 99, 0},       {500, 1001, 0},
                 {99, 100, 100}, {1001, 1000, 1000}, {99, 1001, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        workload_run_step(fixture.workload, "set_block %d", cases[i].from);
        workload_run_step(fixture.workload, "resize %d", cases[i].to);
        expect_live(fixture_get_process(fixture), "main", cases[i].bytes, cases[i].bytes > 0);
        workload_run_step(fixture.workload, "free_block");
    }
}

TestEachAllocator(accounting, random_calls_match_workload_totals) {
    struct fixture fixture = fixture_attach("calls", variant, nullptr);
    long blocks = workload_run_step(fixture.workload, "run_random_calls 1 10000");
    long bytes = workload_receive(fixture.workload);
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "run_random_calls", bytes, blocks);
    expect_integer(process, "live_bytes", bytes);
    expect_integer(process, "mapped_bytes", 0);
    fixture_finish(fixture);
}

Test(accounting, blocks_from_before_the_attach_are_ignored) {
    struct workload *workload = workload_start("basic", nullptr);
    workload_run_step(workload, "hold 50 100");
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    workload_run_step(workload, "leak 10 100");
    workload_run_step(workload, "release 50");
    workload_run_step(workload, "hold 3 100");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "hold", 300, 3);
    expect_integer(process, "live_bytes", 1300);
    expect_integer(process, "live_blocks", 13);
}

Test(accounting, processes_are_tracked_separately) {
    struct workload *first = workload_start("basic", "glibc"), *second = workload_start("basic", "jemalloc");
    struct workload *third = workload_start("basic", "glibc");
    struct child *tracer =
        tracer_attach(first->pid, ARGS("-p", format_string("%d,%d", second->pid, third->pid)));
    workload_run_step(first, "leak 1 100");
    workload_run_step(second, "leak 2 100");
    workload_run_step(third, "leak 3 100");
    workload_finish(first);
    json_t *report = tracer_stop(tracer);
    expect_live(report_get_process(report, first->pid), "leak", 100, 1);
    expect_live(report_get_process(report, second->pid), "leak", 200, 2);
    expect_live(report_get_process(report, third->pid), "leak", 300, 3);
    cr_expect_str_eq(json_get_string(report_get_process(report, first->pid), "state"), "exited");
    cr_expect_str_eq(json_get_string(report_get_process(report, third->pid), "state"), "running");
}

static void expect_per_thread_sizes(const json_t *process, int threads, int blocks) {
    for (int thread_index = 0; thread_index < threads; thread_index++) {
        json_t *thread = get_named_thread(process, format_string("task-%d", thread_index));
        expect_integer(thread, "live_bytes", blocks * (100 + thread_index));
        expect_integer(thread, "live_blocks", blocks);
    }
}

TestEachAllocator(accounting, threads) {
    struct fixture fixture = fixture_attach("concurrent", variant, nullptr);
    workload_run_step(fixture.workload, "leak 8 250");
    json_t *process = fixture_get_process(fixture);
    expect_per_thread_sizes(process, 8, 250);
    expect_live(process, "leak_own_size", 250 * 828, 2000);
    cr_expect_eq(json_array_size(json_get_field(get_unique_site(process, "leak_own_size"), "threads")), 8);

    workload_run_step(fixture.workload, "exchange 8 500");
    expect_live(fixture_get_process(fixture), "exchange_blocks", 0, 0);
    fixture_finish(fixture);
}

TestEachAllocator(accounting, realloc_races_with_malloc) {
    struct workload *workload = workload_new("concurrent", variant);
    workload->environment =
        args_join(workload->environment, ARGS("MALLOC_ARENA_MAX=1", "MALLOC_CONF=narenas:1,tcache:false"));
    workload_spawn(workload);
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    workload_run_step(workload, "race 4 1500");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "leak_blocks", 3000 * 2000, 3000);
    expect_live(process, "move_blocks", 0, 0);
}

static void check_preemption(const char *variant) {
    constexpr int THREADS = 32;
    constexpr int BLOCKS = 200;
    /* The ring is large enough for all events, regardless of the tracer's speed. */
    struct fixture fixture = fixture_attach("concurrent", variant, ARGS("--ring-size", "512M"));
    workload_run_step(fixture.workload, "preempt %d %d", THREADS, BLOCKS);
    json_t *process = fixture_get_process(fixture), *site;
    expect_per_thread_sizes(process, THREADS, BLOCKS);
    size_t i, sites = 0;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (find_frame_index(site, "recurse") < 0 || json_get_integer(site, "live_blocks") == 0)
            continue;
        /* Size and stack depth both encode the thread index, which detects events mixed between threads. */
        int thread_index = find_frame_index(site, "leak_and_sleep") - find_frame_index(site, "recurse") - 1;
        expect_integer(site, "live_bytes", BLOCKS * (100 + thread_index));
        sites++;
    }
    cr_expect_eq(sites, THREADS, "%s", process_describe(process));
    fixture_finish(fixture);
}

Test(accounting, preemption_on_one_cpu_glibc) {
    check_preemption("glibc");
}

Test(accounting, preemption_on_one_cpu_jemalloc) {
    check_preemption("jemalloc");
}

/* A thread's first call creates its task storage, which can fail while another thread is preempted. */
Test(accounting, preemption_of_new_threads_glibc) {
    constexpr int ROUNDS = 60;
    constexpr int THREADS = 32;
    constexpr int BLOCKS = 4;
    constexpr int BYTES_PER_BLOCK_SET = THREADS * 100 + THREADS * (THREADS - 1) / 2;
    struct fixture fixture = fixture_attach("concurrent", "glibc", ARGS("--ring-size", "512M"));
    for (int round = 0; round < ROUNDS; round++)
        workload_run_step(fixture.workload, "preempt %d %d", THREADS, BLOCKS);
    expect_live(fixture_get_process(fixture), "recurse", ROUNDS * BLOCKS * BYTES_PER_BLOCK_SET,
                ROUNDS * BLOCKS * THREADS);
    fixture_finish(fixture);
}
