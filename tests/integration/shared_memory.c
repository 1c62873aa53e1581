/* Memory from memfd, SysV segments, shared anonymous mappings, /dev/zero and sbrk has a site. */
/* workloads: shared_mappings */
#include "support/harness.h"

#define PAGE 4096L

static json_t *expect_pages(struct fixture fixture, long private_pages, long shared_pages) {
    json_t *process = fixture_get_process(fixture);
    cr_expect(json_get_integer(process, "mapped_bytes") == private_pages * PAGE &&
                  json_get_integer(process, "shared_mapped_bytes") == shared_pages * PAGE,
              "expected %ld and %ld pages%s", private_pages, shared_pages, process_describe(process));
    return process;
}

static void expect_each_source(struct fixture fixture) {
    struct workload *workload = fixture.workload;
    long memfd = workload_run_step(workload, "from_memfd %ld", 3 * PAGE);
    long anonymous = workload_run_step(workload, "from_anonymous %ld", 5 * PAGE);
    long segment = workload_run_step(workload, "from_segment %ld", 16 * PAGE + 1);
    workload_run_step(workload, "from_zero %ld 1", 7 * PAGE);
    workload_run_step(workload, "from_zero %ld 0", 19 * PAGE);
    workload_run_step(workload, "from_file %ld", PAGE);
    json_t *process = expect_pages(fixture, 19, 3 + 5 + 17 + 7);
    expect_live_by_kind(process, "shared", "from_memfd", 3 * PAGE, 1);
    expect_live_by_kind(process, "shared", "from_anonymous", 5 * PAGE, 1);
    expect_live_by_kind(process, "shared", "from_segment", 17 * PAGE, 1);
    expect_live_by_kind(process, "shared", "from_zero", 7 * PAGE, 1);
    expect_live_by_kind(process, "mmap", "from_zero", 19 * PAGE, 1);

    workload_run_step(workload, "detach %ld", segment);
    workload_run_step(workload, "unmap %ld %ld", anonymous, 2 * PAGE);
    workload_run_step(workload, "grow %ld %ld %ld", memfd, 3 * PAGE, 300 * PAGE);
    expect_pages(fixture, 19, 300 + 3 + 7);
    fixture_finish(fixture);
}

Test(shared_memory, each_source_in_a_process_with_threads) {
    struct workload *workload = workload_start("shared_mappings", nullptr);
    workload_run_step(workload, "start_thread");
    expect_each_source((struct fixture){workload, tracer_attach(workload->pid, nullptr)});
}

Test(shared_memory, each_source_without_bpf_find_vma) {
    setenv("UNFREED_KERNEL_LACKS", "find_vma", 1);
    struct workload *workload = workload_new("shared_mappings", nullptr);
    expect_each_source((struct fixture){workload, tracer_launch(workload, nullptr)});
    expect_contains(unfreed_run(ARGS("doctor"))->out.text, "no bpf_find_vma");
}

Test(shared_memory, segment_of_unknown_size_counts_as_dropped) {
    setenv("UNFREED_KERNEL_LACKS", "find_vma", 1);
    struct fixture fixture = fixture_attach("shared_mappings", nullptr, nullptr);
    workload_run_step(fixture.workload, "start_thread");
    workload_run_step(fixture.workload, "from_segment %ld", PAGE);
    expect_integer(tracer_stop(fixture.tracer), "dropped.events", 1);
}

static void shared_memory_counts_only_program_sbrk(const char *variant) {
    struct workload *workload = workload_new("shared_mappings", variant);
    struct fixture fixture = {workload, tracer_launch(workload, nullptr)};
    workload_run_step(workload, "from_malloc %ld", 300 * PAGE);
    expect_pages(fixture, 0, 0);
    workload_run_step(workload, "from_break %ld", 40 * PAGE);
    workload_run_step(workload, "from_break %ld", -10 * PAGE);
    workload_run_step(workload, "from_malloc %ld", 300 * PAGE);
    expect_live_by_kind(expect_pages(fixture, 30, 0), "mmap", "from_break", 30 * PAGE, 1);
    fixture_finish(fixture);
}
TestVariant(shared_memory, counts_only_program_sbrk, glibc)
TestVariant(shared_memory, counts_only_program_sbrk, glibc_static)
