/* The program's own anonymous mappings, which are tracked as page ranges. */
/* workloads: basic ranges */
#include <sys/mman.h>

#include "support/harness.h"

#define PAGE 4096L

static long map_range(struct fixture fixture, const char *site, long address, long bytes) {
    long result =
        workload_run_step(fixture.workload, "%s %ld %ld %d", site, address, bytes, address ? MAP_FIXED : 0);
    cr_assert_neq(result, -1);
    return result;
}

static long unmap_pages(struct fixture fixture, long address, long pages) {
    return workload_run_step(fixture.workload, "unmap %ld %ld", address, pages * PAGE);
}

static long remap_pages(struct fixture fixture, long address, long pages, long new_pages, int flags,
                        long to) {
    return workload_run_step(fixture.workload, "remap %ld %ld %ld %d %ld", address, pages * PAGE,
                             new_pages * PAGE, flags, to);
}

static json_t *expect_pages(struct fixture fixture, long pages) {
    json_t *process = fixture_get_process(fixture);
    cr_expect_eq(json_get_integer(process, "mapped_bytes"), pages * PAGE, "expected %ld pages%s", pages,
                 process_describe(process));
    cr_expect_eq(sum_matching_sites(process, "mmap", "main").bytes, pages * PAGE);
    expect_integer(process, "live_bytes", 0);
    return process;
}

TestEachAllocator(mappings, partial_munmap_splits_range) {
    struct fixture fixture = fixture_attach("ranges", variant, nullptr);
    long start = map_range(fixture, "first", 0, 9 * PAGE + 1);
    expect_live_by_kind(expect_pages(fixture, 10), "mmap", "first", 10 * PAGE, 1);
    unmap_pages(fixture, start + 4 * PAGE, 2);
    expect_pages(fixture, 8);
    unmap_pages(fixture, start + 3 * PAGE, 4);
    expect_pages(fixture, 6);
    unmap_pages(fixture, start, 10);
    expect_live_by_kind(expect_pages(fixture, 0), "mmap", "first", 0, 0);
    fixture_finish(fixture);
}

Test(mappings, map_fixed_replaces_overlapped_pages) {
    struct fixture fixture = fixture_attach("ranges", nullptr, nullptr);
    long start = map_range(fixture, "first", 0, 10 * PAGE);
    map_range(fixture, "second", start + 2 * PAGE, 3 * PAGE);
    json_t *process = expect_pages(fixture, 10);
    cr_expect_eq(sum_matching_sites(process, "mmap", "first").bytes, 7 * PAGE);
    cr_expect_eq(sum_matching_sites(process, "mmap", "second").bytes, 3 * PAGE);

    map_range(fixture, "file", 0, PAGE);
    map_range(fixture, "file", start + 4 * PAGE, 2 * PAGE);
    process = expect_pages(fixture, 8);
    cr_expect_eq(sum_matching_sites(process, "mmap", "second").bytes, 2 * PAGE);
}

Test(mappings, failed_calls_do_not_change_totals) {
    struct fixture fixture = fixture_attach("ranges", nullptr, nullptr);
    long start = map_range(fixture, "first", 0, 10 * PAGE);
    cr_assert_eq(workload_run_step(fixture.workload, "second 0 %ld", 1L << 60), -1);
    cr_assert_eq(workload_run_step(fixture.workload, "second %ld 4096 %d", start, MAP_FIXED_NOREPLACE), -1);
    cr_assert_eq(workload_run_step(fixture.workload, "second %ld 4096 %d", start + 1, MAP_FIXED), -1);
    cr_assert_eq(unmap_pages(fixture, start + 1, 2), -1);
    cr_assert_eq(unmap_pages(fixture, start, 0), -1);
    cr_assert_eq(unmap_pages(fixture, start, 1L << 48), -1);
    cr_assert_eq(remap_pages(fixture, start, 2, 4, 0, 0), -1);
    expect_live_by_kind(expect_pages(fixture, 10), "mmap", "first", 10 * PAGE, 1);
}

Test(mappings, mremap_grows_shrinks_and_moves) {
    struct fixture fixture = fixture_attach("ranges", nullptr, nullptr);
    long start = remap_pages(fixture, map_range(fixture, "first", 0, 10 * PAGE), 10, 1000, MREMAP_MAYMOVE, 0);
    expect_pages(fixture, 1000);
    cr_assert_eq(remap_pages(fixture, start, 1000, 6, 0, 0), start);
    expect_pages(fixture, 6);

    long other = map_range(fixture, "second", 0, 4 * PAGE);
    cr_assert_eq(remap_pages(fixture, start + PAGE, 2, 3, MREMAP_MAYMOVE | MREMAP_FIXED, other), other);
    expect_pages(fixture, 8);
    unmap_pages(fixture, start, 6);
    expect_pages(fixture, 4);
    unmap_pages(fixture, other, 4);
    expect_pages(fixture, 0);
}

Test(mappings, file_and_preexisting_mappings_are_ignored) {
    struct workload *workload = workload_start("ranges", nullptr);
    long earlier = workload_run_step(workload, "first 0 %ld", 4 * PAGE);
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    map_range(fixture, "second", 0, PAGE);
    unmap_pages(fixture, earlier, 4);
    cr_assert_neq(remap_pages(fixture, map_range(fixture, "file", 0, PAGE), 1, 2, MREMAP_MAYMOVE, 0), -1);
    expect_pages(fixture, 1);
}

/* This also applies to unsampled or filtered allocator calls, which are never pending. */
TestEachAllocator(mappings, allocator_mappings_are_excluded) {
    const char *const *const modes[] = {nullptr, ARGS("--sample", "1G"), ARGS("--max-size", "16")};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        struct fixture fixture = fixture_attach("basic", variant, modes[i]);
        workload_run_step(fixture.workload, "hold 1 %d", 1 << 20);
        workload_run_step(fixture.workload, "leak 2 %d", 100 << 20);
        workload_run_step(fixture.workload, "run_worker 2000 5000");
        json_t *process = fixture_get_process(fixture);
        if (!modes[i])
            expect_live(process, "hold", 1 << 20, 1);
        expect_live_by_kind(process, "mmap", "hold", 0, 0);
        expect_live_by_kind(process, "mmap", "leak", 0, 0);
        expect_live_by_kind(process, "mmap", "leak_in_worker", 0, 0);
        fixture_finish(fixture);
    }
}

Test(mappings, page_faults_and_address_space_have_stacks) {
    struct fixture fixture = fixture_attach("ranges", nullptr, ARGS("--events", "vm,faults"));
    workload_run_step(fixture.workload, "touch %ld 100", map_range(fixture, "first", 0, 300 * PAGE));
    json_t *process = fixture_get_process(fixture);
    cr_expect_eq(sum_matching_sites(process, "vm", "first").allocated_bytes, 300 * PAGE, "%s",
                 process_describe(process));
    /* The first run of touch may also fault on its own code and stack. */
    long long faulted = sum_matching_sites(process, "faults", "touch").allocated_bytes / PAGE;
    cr_expect(faulted >= 100 && faulted <= 104, "%s", process_describe(process));
}

/* An allocator's frequent mmap calls are identified by stack pointer and sent with a truncated stack. */
Test(mappings, program_mappings_count_after_frequent_allocator_mappings) {
    constexpr int DEPTHS = 64;
    struct fixture fixture = fixture_attach("ranges", nullptr, ARGS("--events", "mmap"));
    for (int round = 0; round < 2; round++) {
        workload_run_step(fixture.workload, "churn_large 150");
        expect_integer(fixture_get_process(fixture), "mapped_bytes", 0);
    }
    for (int round = 1; round <= 2; round++) {
        workload_run_step(fixture.workload, "map_at_each_depth %d", DEPTHS);
        json_t *process = fixture_get_process(fixture);
        expect_live_by_kind(process, "mmap", "map_at_depth", round * DEPTHS * PAGE, round * DEPTHS);
        cr_expect_geq(sum_matching_sites(process, "mmap", "_start").blocks, round * DEPTHS - 1);
    }
}
