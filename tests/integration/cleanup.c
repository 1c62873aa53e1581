/* A trace affects only its target and leaves no probes or BPF objects behind. */
/* workloads: basic concurrent */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/memory.h"
#include "support/bpf_objects.h"
#include "support/code_hash.h"
#include "support/harness.h"

/* The maximum offset of a probe from its function's entry. */
#define PROBED_BYTES 64

Test(cleanup, sigkill_at_any_time_restores_code) {
    struct workload *workload = workload_start("concurrent", nullptr);
    uint64_t original_hash = hash_process_code(workload->pid);
    workload_run_step(workload, "spin 1");
    uint64_t start = clock_now_ns();
    struct child *tracer = tracer_attach(workload->pid, nullptr);
    uint64_t start_up_us = (clock_now_ns() - start) / 1000;
    cr_assert_neq(hash_process_code(workload->pid), original_hash);
    tracer_stop(tracer);

    bpf_handles handles = {0};
    unsigned short seed[3] = {9, 9, 9};
    for (int round = 0; round < (is_in_guest() ? 3 : 100); round++) {
        /* The rounds alternate between killing during start-up, while tracing and during shutdown. */
        tracer = child_start(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))), nullptr);
        if (round % 3 > 0)
            tracer_wait_until_ready(tracer);
        if (round % 3 == 2)
            child_signal(tracer, SIGINT);
        (void)usleep((useconds_t)((uint64_t)nrand48(seed) % (round % 3 ? 30000 : start_up_us)));
        bpf_objects_list(tracer->pid, &handles);
        child_signal(tracer, SIGKILL);
        child_wait(tracer);

        wait_until(hash_process_code(workload->pid) == original_hash);
        long before = workload_run_step(workload, "progress");
        wait_until(workload_run_step(workload, "progress") > before);
    }
    cr_assert_gt(handles.count, 0);
    bpf_objects_wait_for_release(&handles);
    workload_run_step(workload, "stop_threads");
    workload_finish(workload);
}

/* The kernel visits every mapping of the file per probe, so this widens the window for SIGKILL. */
static void map_libc_many_times(void) {
    Dl_info libc;
    struct stat status;
    cr_assert(dladdr((void *)gnu_get_libc_version, &libc));
    auto_close int file = open(libc.dli_fname, O_RDONLY | O_CLOEXEC);
    cr_assert_eq(fstat(file, &status), 0);
    for (int i = 0; i < 5000; i++) {
        void *mapping = mmap(nullptr, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        cr_assert_eq(madvise(mapping, (size_t)status.st_size, MADV_DONTFORK), 0);
    }
}

static void kill_on_code_change(struct child *tracer, int memory, off_t address,
                                const char before[PROBED_BYTES]) {
    char now[PROBED_BYTES];
    uint64_t deadline = get_deadline_ns();
    while (pread(memory, now, sizeof(now), address) == sizeof(now) && memcmp(now, before, sizeof(now)) == 0)
        if (clock_now_ns() > deadline)
            fail_test("the code did not change%s", children_describe());
    (void)killpg(tracer->pid, SIGKILL);
    child_wait(tracer);
}

/* realloc() is the first of the functions that share a link. */
Test(cleanup, sigkill_during_probe_insertion_or_removal) {
    struct workload *workload = workload_start("concurrent", nullptr);
    uint64_t original_hash = hash_process_code(workload->pid);
    off_t address = workload_run_step(workload, "address_of_realloc");
    auto_close int memory = open(format_string("/proc/%d/mem", workload->pid), O_RDONLY | O_CLOEXEC);
    map_libc_many_times();
    for (int round = 0; round < (is_in_guest() ? 2 : 6); round++) {
        bool removing = round % 2;
        char before[PROBED_BYTES];
        struct child *tracer = removing ? tracer_attach(workload->pid, nullptr) : nullptr;
        cr_assert_eq(pread(memory, before, sizeof(before), address), sizeof(before));
        if (removing)
            child_signal(tracer, SIGINT);
        else
            tracer =
                child_start(tracer_build_command(ARGS("-p", format_string("%d", workload->pid))), nullptr);
        kill_on_code_change(tracer, memory, address, before);
        wait_until(hash_process_code(workload->pid) == original_hash);
    }
    workload_finish(workload);
}

Test(cleanup, untraced_process_is_not_probed) {
    struct workload *earlier = workload_start("basic", nullptr);
    uint64_t original_hash = hash_process_code(earlier->pid);
    struct fixture fixture = fixture_attach("basic", nullptr, nullptr);
    struct workload *later = workload_start("basic", nullptr);
    cr_expect_neq(hash_process_code(fixture.workload->pid), original_hash);
    cr_expect_eq(hash_process_code(earlier->pid), original_hash);
    cr_expect_eq(hash_process_code(later->pid), original_hash);

    workload_run_step(earlier, "leak 10 10");
    workload_run_step(later, "leak 10 10");
    json_t *report = tracer_stop(fixture.tracer);
    cr_expect_eq(json_array_size(json_get_field(report, "processes")), 1);
    expect_integer(report, "processes.0.live_blocks", 0);
    cr_expect_eq(hash_process_code(fixture.workload->pid), original_hash);
}

/* Hashes the first 32 bytes of malloc() and free() in pid, which is the workload or its child. */
static uint64_t hash_function_entries(struct workload *workload, pid_t pid) {
    char code[2][32];
    auto_close int memory = open(format_string("/proc/%d/mem", pid), O_RDONLY | O_CLOEXEC);
    cr_assert_eq(pread(memory, code[0], 32, workload_run_step(workload, "address_of_malloc")), 32);
    cr_assert_eq(pread(memory, code[1], 32, workload_run_step(workload, "address_of_free")), 32);
    return hash_bytes(code, sizeof(code), 0);
}

/* With perf events, the kernel removes a child's breakpoint on its first hit; unhit ones may remain. */
Test(cleanup, probes_are_removed_from_forked_child) {
    struct workload *workload = workload_start("concurrent", nullptr);
    uint64_t original_hash = hash_function_entries(workload, workload->pid);
    struct fixture fixture = {workload, tracer_attach(workload->pid, nullptr)};
    cr_assert_neq(hash_function_entries(workload, workload->pid), original_hash);
    pid_t child = (pid_t)workload_run_step(workload, "fork_child");
    wait_until(hash_function_entries(workload, child) == original_hash);

    workload_run_step(workload, "leak 1 10");
    expect_live(fixture_get_process(fixture), "leak_own_size", 1000, 10);
    cr_expect_null(find_process(tracer_stop(fixture.tracer), child));
}

Test(cleanup, tracer_has_max_oom_score_adj) {
    struct fixture fixture = fixture_attach("basic", nullptr, nullptr);
    cr_expect_str_eq(read_file(format_string("/proc/%d/oom_score_adj", fixture.tracer->pid)), "1000\n");
}
