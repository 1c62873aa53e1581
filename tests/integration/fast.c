/* End-to-end tests of --fast. The makefiles also rerun the exact-mode tests with it. */
/* workloads: attach_states basic entry_points new_handler stress two_heaps */
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <math.h>
#include <sys/syscall.h>

#include "support/code_hash.h"
#include "support/harness.h"

TestSuite(fast, .init = require_root);

/* Sampling a call twice would add 88%; a missed free would show in by_nothing. The margin is 5.5 sigma. */
TestEachAllocator(fast, every_function_is_sampled_once) {
    static const char *const entry_points[] = {"by_malloc",        "by_calloc",   "by_realloc",
                                               "by_growing",       "by_memalign", "by_aligned_alloc",
                                               "by_posix_memalign"};
    const long count = is_in_guest() ? 4000 : 40000, size = 128;
    struct fixture fixture =
        fixture_attach("entry_points", variant, ARGS("--fast", "--sample", "1K", "--ring-size", "256M"));
    for (size_t i = 0; i < COUNT_OF(entry_points); i++)
        workload_run_step(fixture.workload, "%s %ld %ld", entry_points[i], count, size);
    workload_run_step(fixture.workload, "free_by_pointer %ld %ld", count, size);

    json_t *process = fixture_get_process(fixture);
    cr_expect_str_eq(json_get_string(process, "mode"), "fast");
    double margin = 5.5 / sqrt((double)count * -expm1(-(double)size / 1024));
    for (size_t i = 0; i < COUNT_OF(entry_points); i++) {
        double ratio =
            (double)sum_matching_sites(process, "heap", entry_points[i]).bytes / (double)(count * size);
        cr_expect(fabs(ratio - 1) < margin, "the estimate for %s is %.3f times the actual value%s",
                  entry_points[i], ratio, process_describe(process));
    }
    expect_live(process, "free_by_pointer", 0, 0);
    fixture_finish(fixture);
}

/* Returns the stack of the site of this kind that has in_handler at frame index depth. */
static const char *get_handler_stack(const json_t *process, const char *kind, int depth) {
    size_t index;
    json_t *site;
    json_array_foreach (json_get_field(process, "sites"), index, site) {
        if (strcmp(json_get_string(site, "kind"), kind) == 0 && find_frame_index(site, "in_handler") == depth)
            return json_dumps(json_get_field(site, "stack"), 0);
    }
    fail_test("the handler has no %s site%s", kind, process_describe(process));
}

static json_t *trace_handler(const char *variant, const char *const *options) {
    struct fixture fixture =
        fixture_attach("new_handler", variant, args_join(ARGS("--events", "heap,mmap,vm,faults"), options));
    cr_expect_eq(workload_run_step(fixture.workload, "request_oversized"), 1);
    json_t *process = fixture_get_process(fixture);
    fixture_finish(fixture);
    return process;
}

static void fast_matches_exact_mode_stacks(const char *variant) {
    json_t *exact = trace_handler(variant, nullptr),
           *fast = trace_handler(variant, ARGS("--fast", "--sample", "1"));
    cr_expect_str_eq(get_handler_stack(fast, "heap", 1), get_handler_stack(exact, "heap", 1));
    cr_expect_str_eq(get_handler_stack(fast, "vm", 1), get_handler_stack(exact, "vm", 1));
    cr_expect_str_eq(get_handler_stack(fast, "faults", 0), get_handler_stack(exact, "faults", 0));
    cr_expect_null(strstr(json_dumps(fast, 0), "memfd"), "%s", process_describe(fast));
    expect_integer(fast, "mapped_bytes", json_get_integer(exact, "mapped_bytes"));
}

TestVariant(fast, matches_exact_mode_stacks, glibc)
TestVariant(fast, matches_exact_mode_stacks, jemalloc)
TestVariant(fast, matches_exact_mode_stacks, tcmalloc)

/* hooks.c runs 200 such cycles without BPF. Set FAST_CYCLES=200 to do the same here. */
static void fast_tolerates_stop_and_kill_under_stress(const char *variant) {
    const char *configured = getenv("FAST_CYCLES");
    long cycles = configured ? strtol(configured, nullptr, 10) : 4;
    struct workload *stress_workload = workload_start("stress", variant);
    uint64_t digest = hash_process_code(stress_workload->pid);
    for (long cycle = cycles; cycle-- > 0;) {
        struct child *tracer = tracer_attach(stress_workload->pid, ARGS("--fast", "--sample", "64K"));
        cr_assert_eq(workload_run_step(stress_workload, "progress"), 0, "calls failed with EINTR");
        if (cycle % 4 == 2) {
            child_signal(tracer, SIGKILL);
            child_wait(tracer);
        } else {
            tracer_stop(tracer);
            cr_assert_eq(hash_process_code(stress_workload->pid), digest);
        }
    }
    cr_expect_eq(workload_run_step(stress_workload, "progress"), 0);
    workload_finish(stress_workload);
}

TestVariant(fast, tolerates_stop_and_kill_under_stress, glibc)
TestVariant(fast, tolerates_stop_and_kill_under_stress, glibc_static)
TestVariant(fast, tolerates_stop_and_kill_under_stress, jemalloc)
TestVariant(fast, tolerates_stop_and_kill_under_stress, tcmalloc)

/* Attaches a uprobe to the function's first instruction, as bcc and bpftrace do, in pid only. */
static int attach_entry_uprobe(pid_t pid, const char *function) {
    Dl_info libc;
    void *entry = dlsym(RTLD_NEXT, function);
    cr_assert(dladdr(entry, &libc));
    struct perf_event_attr attributes = {
        .type = (uint32_t)strtol(read_file("/sys/bus/event_source/devices/uprobe/type"), nullptr, 10),
        .size = sizeof(attributes),
        .uprobe_path = (uintptr_t)libc.dli_fname,
        .probe_offset = (uintptr_t)entry - (uintptr_t)libc.dli_fbase};
    int fd = (int)syscall(SYS_perf_event_open, &attributes, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    cr_assert_geq(fd, 0);
    return fd;
}

Test(fast, rejects_function_with_existing_uprobe) {
    struct workload *workload = workload_start("basic", nullptr);
    (void)attach_entry_uprobe(workload->pid, "free");
    struct child *tracer = unfreed_run(ARGS("--fast", "-p", format_string("%d", workload->pid)));
    cr_expect_eq(tracer->status, 1);
    expect_contains(tracer->err.text, "another tracer's probe");
    workload_run_step(workload, "churn 10 10");
    workload_finish(workload);
}

Test(fast, allows_external_uprobes_on_hooked_functions) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--fast", "--sample", "1"));
    int probes[] = {attach_entry_uprobe(fixture.workload->pid, "malloc"),
                    attach_entry_uprobe(fixture.workload->pid, "free")};
    workload_run_step(fixture.workload, "churn 10 100");
    workload_run_step(fixture.workload, "leak 10 100");
    for (size_t i = 0; i < COUNT_OF(probes); i++) {
        uint64_t hits;
        cr_assert_eq(read(probes[i], &hits, sizeof(hits)), sizeof(hits));
        cr_expect_eq(hits, i == 0 ? 20 : 10);
        close(probes[i]);
    }
    workload_run_step(fixture.workload, "leak 10 100");
    expect_integer(fixture_get_process(fixture), "live_bytes", 2000);
    fixture_finish(fixture);
}

Test(fast, exact_mode_rejects_active_hooks_and_removes_stale_hooks) {
    struct workload *workload = workload_start("basic", nullptr);
    uint64_t digest = hash_process_code(workload->pid);
    struct child *first = tracer_attach(workload->pid, ARGS("--fast"));
    struct child *rejected = unfreed_run(ARGS("-p", format_string("%d", workload->pid)));
    cr_expect_eq(rejected->status, 1);
    expect_contains(rejected->err.text, "another unfreed");

    child_signal(first, SIGKILL);
    child_wait(first);
    struct child *exact = tracer_attach(workload->pid, nullptr);
    workload_run_step(workload, "churn 10 100");
    workload_run_step(workload, "leak 10 100");
    expect_integer(report_get_process(tracer_stop(exact), workload->pid), "live_bytes", 1000);
    wait_until(hash_process_code(workload->pid) == digest);
    workload_finish(workload);
}

Test(fast, hooks_do_not_make_leaks_reachable) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("--fast", "--sample", "1", "--scan"));
    workload_run_step(fixture.workload, "leak 1000 100");
    workload_run_step(fixture.workload, "hold 1000 100");
    json_t *process = report_get_process(tracer_stop(fixture.tracer), fixture.workload->pid);
    expect_integer(get_unique_site(process, "leak"), "unreachable_blocks", 1000);
    expect_integer(get_unique_site(process, "hold"), "unreachable_blocks", 0);
    workload_finish(fixture.workload);
}

static void fast_hooks_command_from_start_up(const char *variant) {
    struct workload *workload = workload_new("basic", variant);
    struct child *tracer = tracer_launch(workload, ARGS("--fast", "--sample", "1"));
    workload_run_step(workload, "leak 10 300");
    workload_run_step(workload, "churn 10 300");
    workload_finish(workload);
    json_t *process = report_get_process(tracer_read_final_report(tracer), workload->pid);
    cr_expect_eq(tracer->status, 0);
    expect_live(process, "leak", 3000, 10);
    expect_live(process, "churn", 0, 0);
    expect_integer(process, "mapped_bytes", 0);
    expect_contains(json_get_string(get_unique_site(process, "leak"), "stack.0.function"), "malloc");
}

TestVariant(fast, hooks_command_from_start_up, glibc_static)
TestVariant(fast, hooks_command_from_start_up, jemalloc_preload)
TestVariant(fast, hooks_command_from_start_up, musl)
TestVariant(fast, hooks_command_from_start_up, musl_static)

Test(fast, restores_code_of_orphaned_descendant) {
    struct workload *target = workload_start("attach_states", nullptr);
    uint64_t digest = hash_process_code(target->pid);
    struct child *tracer = tracer_attach(target->pid, ARGS("--fast"));
    pid_t orphan = (pid_t)workload_run_step(target, "fork_orphan");
    cleanup_process_add_pid(orphan);
    cr_expect_neq(hash_process_code(orphan), digest);
    tracer_stop(tracer);
    cr_expect_eq(hash_process_code(orphan), digest);
    cr_expect_eq(hash_process_code(target->pid), digest);
}

Test(fast, traces_both_mappings_of_an_allocator) {
    struct fixture fixture = fixture_attach("two_heaps", nullptr, ARGS("--patch", "always", "--sample", "0"));
    workload_run_step(fixture.workload, "in_first 10 100");
    workload_run_step(fixture.workload, "load_second");
    wait_until(count_occurrences(read_file(format_string("/proc/%d/maps", fixture.workload->pid)),
                                 "unfreed-ramp") == 2);
    (void)fixture_get_process(fixture);
    workload_run_step(fixture.workload, "in_first 10 100");
    workload_run_step(fixture.workload, "in_second 10 300");
    json_t *process = fixture_get_process(fixture);
    expect_live(process, "in_first", 2000, 20);
    expect_live(process, "in_second", 3000, 10);
    fixture_finish(fixture);
}
