/* Allocator APIs and libraries other than the process's default malloc(). */
/* workloads: basic calls heap_destroy jemalloc_api libprefixed.so mimalloc_api multi_allocator pool */
/* workloads: vendor_api */
#include "support/harness.h"

static void allocators_supports_extended_api(const char *variant) {
    struct fixture fixture = fixture_attach("jemalloc_api", variant, nullptr);
    struct workload *workload = fixture.workload;
    workload_run_step(workload, "create 100");
    expect_live(fixture_get_process(fixture), "create", 100, 1);

    /* 100 and 110 bytes share a size class. */
    cr_assert(workload_run_step(workload, "expand 110"));
    expect_live(fixture_get_process(fixture), "main", 110, 1);
    cr_assert_not(workload_run_step(workload, "expand 100000"));
    cr_assert_not(workload_run_step(workload, "move %ld", 1L << 60));
    expect_live(fixture_get_process(fixture), "main", 110, 1);

    cr_assert(workload_run_step(workload, "move 9000"));
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "move", 9000, 1);
    expect_integer(process, "live_blocks", 1);

    workload_run_step(workload, "destroy");
    workload_run_step(workload, "create 40");
    workload_run_step(workload, "destroy 40");
    expect_live(fixture_get_process(fixture), "main", 0, 0);
    fixture_finish(fixture);
}
TestVariant(allocators, supports_extended_api, jemalloc)
TestVariant(allocators, supports_extended_api, jemalloc_static)
TestVariant(allocators, supports_extended_api, jemalloc_je)
TestVariant(allocators, supports_extended_api, jemalloc_rjem)

static void load_allocator_libraries(struct workload *workload) {
    workload_run_step(workload, "load 0");
    workload_run_step(workload, "load 1");
}

static json_t *expect_three_allocators(struct fixture fixture) {
    workload_run_step(fixture.workload, "use_libc");
    workload_run_step(fixture.workload, "use_mimalloc");
    workload_run_step(fixture.workload, "use_tcmalloc");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "use_libc", 1000, 10);
    expect_live(process, "use_mimalloc", 2000, 10);
    expect_live(process, "use_tcmalloc", 3000, 10);
    expect_integer(process, "mapped_bytes", sum_matching_sites(process, "mmap", "load").bytes);
    cr_expect(uses_allocator(process, "glibc") && uses_allocator(process, "mimalloc") &&
                  uses_allocator(process, "tcmalloc"),
              "%s", process_describe(process));
    fixture_finish(fixture);
    return process;
}

Test(allocators, multiple_allocators_in_one_process) {
    struct workload *workload = workload_start("multi_allocator", nullptr);
    load_allocator_libraries(workload);
    expect_three_allocators((struct fixture){workload, tracer_attach(workload->pid, nullptr)});
}

Test(allocators, loaded_after_the_attach) {
    struct fixture fixture = fixture_attach("multi_allocator", nullptr, nullptr);
    load_allocator_libraries(fixture.workload);
    wait_until(uses_allocator(fixture_get_process(fixture), "tcmalloc"));
    cr_expect_gt(json_get_real(expect_three_allocators(fixture), "untraced_s"), 0);
}

Test(allocators, loaded_by_a_command) {
    struct workload *workload = workload_new("multi_allocator", nullptr);
    struct fixture fixture = {workload, tracer_launch(workload, nullptr)};
    load_allocator_libraries(workload);
    cr_expect_eq(json_get_real(expect_three_allocators(fixture), "untraced_s"), 0);
}

/* Runs a copy of the binary, so that no other test's tracer probes the same inode. */
static struct fixture attach_to_pool(void) {
    struct workload *workload = workload_new("pool", nullptr);
    const char *copy = get_temp_path("pool");
    child_check_output(ARGS("cp", workload->argv[0], copy));
    workload->argv = ARGS(copy);
    workload_spawn(workload);
    return (struct fixture){
        workload, tracer_attach(workload->pid, ARGS("--allocator", format_string("%s:pool_", copy)))};
}

Test(allocators, custom_allocator_option) {
    struct fixture fixture = attach_to_pool();
    workload_run_step(fixture.workload, "leak 5 60");
    workload_run_step(fixture.workload, "free_each_way");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "leak", 300, 5);
    expect_integer(process, "live_blocks", 5);
    fixture_finish(fixture);
}

Test(allocators, address_is_reused_during_realloc) {
    struct fixture fixture = attach_to_pool();
    workload_run_step(fixture.workload, "move");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "receive", 222, 1);
    expect_live(process, "pool_realloc", 333, 1);
    expect_live(process, "pool_malloc", 222, 1);
    fixture_finish(fixture);
}

enum handler_stack {
    BELOW = -1,
    SAME,
    ABOVE
};

Test(allocators, a_signal_handler_allocates_inside_malloc) {
    struct fixture fixture = attach_to_pool();
    workload_run_step(fixture.workload, "signal_inside %d", BELOW);
    workload_run_step(fixture.workload, "signal_inside %d", SAME);
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "allocate_in_handler", 2 * 55, 2);
    expect_live(process, "pool_malloc", 2 * (55 + 77), 4);
    fixture_finish(fixture);
}

/* A uretprobe above a pending one would make the kernel kill the thread. */
static void expect_exact_counts_on_a_higher_stack(void) {
    struct fixture fixture = attach_to_pool();
    workload_run_step(fixture.workload, "signal_inside %d", ABOVE);
    json_t *report = tracer_request_report(fixture.tracer),
           *process = report_get_process(report, fixture.workload->pid);
    expect_integer(report, "dropped.events", 0);
    expect_live(process, "allocate_in_handler", 55, 1);
    expect_live(process, "pool_malloc", 77 + 55, 2);
    fixture_finish(fixture);
}

Test(allocators, a_handler_on_a_higher_stack_allocates_inside_malloc) {
    expect_exact_counts_on_a_higher_stack();
}

Test(allocators, a_handler_on_a_higher_stack_allocates_under_perf_events) {
    setenv("UNFREED_KERNEL_LACKS", "multi", 1);
    expect_exact_counts_on_a_higher_stack();
}

Test(allocators, stripped_allocator_warns_of_partial_coverage) {
    const char *stripped = get_temp_path("stripped");
    child_check_output(ARGS("strip", "-o", stripped, workload_get_path("basic", "jemalloc_je")));
    struct workload *workload = workload_new("basic", "jemalloc_je");
    workload->argv = ARGS(stripped);
    workload_spawn(workload);
    json_t *process = report_get_process(tracer_stop(tracer_attach(workload->pid, nullptr)), workload->pid);
    json_t *warning = find_warning(process, "partial_coverage");
    cr_assert_not_null(warning, "%s", process_describe(process));
    expect_contains(json_get_string(warning, "message"), "jemalloc");
}

static void expect_partial_coverage(const json_t *process, const char *function) {
    json_t *warning = find_warning(process, "partial_coverage");
    cr_assert_not_null(warning, "%s", process_describe(process));
    expect_contains(json_get_string(warning, "message"), function);
}

Test(allocators, native_api_mimalloc) {
    struct fixture fixture = fixture_attach("mimalloc_api", "mimalloc", nullptr);
    workload_run_step(fixture.workload, "use_heap");
    workload_run_step(fixture.workload, "release_each_way");
    const long lengths[] = {5, 65534, 65535, 65536, 200000};
    long bytes = 0;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        workload_run_step(fixture.workload, "duplicate %ld", lengths[i]);
        bytes += 2 * (lengths[i] + 1) + 4;
    }
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "use_heap", 1111, 4);
    expect_live(process, "release_each_way", 0, 0);
    expect_live(process, "duplicate", bytes, 3 * COUNT_OF(lengths));
    cr_expect_null(find_warning(process, "partial_coverage"), "%s", process_describe(process));
    fixture_finish(fixture);
}

Test(allocators, rare_functions_are_probed_on_demand_with_perf_events) {
    setenv("UNFREED_KERNEL_LACKS", "multi", 1);
    struct workload *workload = workload_new("mimalloc_api", "mimalloc");
    struct fixture fixture = {workload, tracer_launch(workload, nullptr)};
    workload_run_step(workload, "use_heap");
    expect_live(fixture_get_process(fixture), "use_heap", 1111, 4);
}

Test(allocators, unknown_import_is_reported_mimalloc) {
    expect_partial_coverage(fixture_get_process(fixture_attach("heap_destroy", "mimalloc", nullptr)),
                            "mi_heap_destroy");
}

Test(allocators, leak_evidence_mentions_mi_heap_destroy) {
    struct fixture fixture =
        fixture_attach("heap_destroy", "mimalloc", ARGS("--scan", "--max-pause", "none"));
    workload_run_step(fixture.workload, "destroy");
    expect_contains(json_get_string(tracer_stop(fixture.tracer), "findings.0.evidence"),
                    "if mi_heap_destroy released them");
}

Test(allocators, new_entry_points_are_counted_and_unknown_one_is_reported) {
    struct fixture fixture = fixture_attach("vendor_api", nullptr, nullptr);
    workload_run_step(fixture.workload, "leak");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "leak", 11111, 5);
    expect_partial_coverage(process, "je_alloc_batch");
}

TestEachAllocator(allocators, supported_allocator_has_no_coverage_warning) {
    json_t *process = fixture_get_process(fixture_attach("calls", variant, nullptr));
    cr_expect_null(find_warning(process, "partial_coverage"), "%s", process_describe(process));
}

Test(allocators, unprobeable_instruction_is_skipped) {
    struct workload *workload = workload_new("basic", nullptr);
    workload->environment =
        ARGS(format_string("LD_PRELOAD=%s", workload_get_path("libprefixed.so", nullptr)));
    workload_spawn(workload);
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    workload_run_step(workload, "leak 3 100");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "leak", 300, 3);
    expect_contains(json_get_string(get_unique_site(process, "leak"), "stack.0.module"), "libprefixed.so");
    cr_expect_null(find_warning(process, "partial_coverage"), "%s", process_describe(process));
    fixture_finish(fixture);
}

/* The ring's capacity is 100 of these stacks, and nothing wakes the reader. */
Test(allocators, blocks_over_max_blocks_use_no_ring_space) {
    struct fixture fixture =
        fixture_attach("basic", nullptr, ARGS("--max-blocks", "10", "--ring-size", "256K"));
    workload_run_step(fixture.workload, "hold 5000 10");
    json_t *report = tracer_stop(fixture.tracer),
           *process = report_get_process(report, fixture.workload->pid);
    expect_live(process, "hold", 100, 10);
    expect_integer(report, "dropped.stacks", 0);
    expect_integer(report, "dropped.events", 4990);
}
