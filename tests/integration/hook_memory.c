/* The inline hooks' memory fits the target's limits, is unmapped at the end, and is not shared with children.
 */
/* workloads: limits */
#include <sys/resource.h>

#include "proc/maps.h"
#include "support/harness.h"

TestSuite(hook_memory, .init = require_root);

#define EXACT_HOOKS ARGS("--patch", "always", "--sample", "0")

constexpr long NOBODY = 65534;
constexpr long MAX_REMAINING_BYTES = 256 * KIB; /* the code, on any page size */

static long read_status_bytes(pid_t pid, const char *key) {
    return strtol(strstr(read_file(format_string("/proc/%d/status", pid)), key) + strlen(key), nullptr, 10) *
           (long)KIB;
}

/* Returns the address of the channel, or 0. */
static uint64_t find_channel(pid_t pid) {
    scoped(maps_free) struct maps *maps = nullptr;
    cr_assert_eq(maps_read(pid, &maps), 0);
    for (size_t i = 0; i < maps->list.count; i++)
        if (strcmp(maps->list.items[i].path, "/memfd:unfreed-channel") == 0)
            return maps->list.items[i].start;
    return 0;
}

/* Creates the heap first, so that later growth is due to the hooks. */
static struct workload *start_workload(void) {
    struct workload *workload = workload_start("limits", nullptr);
    workload_run_step(workload, "churn 100");
    return workload;
}

static void set_headroom(struct workload *workload, int resource, const char *usage_key, long bytes) {
    cr_assert_eq(workload_run_step(workload, "set_limit %d %ld", resource,
                                   read_status_bytes(workload->pid, usage_key) + bytes),
                 0);
}

static void expect_exact_counts(struct workload *workload, struct child *tracer, pid_t pid) {
    workload_run_step(workload, "leak 100 50");
    workload_run_step(workload, "churn 100");
    const json_t *process = report_get_process(tracer_request_report(tracer), pid);
    expect_live(process, "leak", 5000, 100);
    expect_live(process, "churn_blocks", 0, 0);
}

static void check_headroom(int resource, const char *usage_key, long headroom_bytes) {
    struct workload *workload = start_workload();
    long initial_bytes = read_status_bytes(workload->pid, "VmSize:");
    set_headroom(workload, resource, usage_key, headroom_bytes);
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    expect_exact_counts(workload, tracer, workload->pid);
    cr_expect(workload_run_step(workload, "can_allocate %ld", headroom_bytes / 8 * 7 - MAX_REMAINING_BYTES));
    tracer_stop(tracer);
    cr_expect_leq(read_status_bytes(workload->pid, "VmSize:"), initial_bytes + MAX_REMAINING_BYTES);
    workload_finish(workload);
}

Test(hook_memory, fits_rlimit_as) {
    check_headroom(RLIMIT_AS, "VmSize:", 36 * MIB);
    check_headroom(RLIMIT_AS, "VmSize:", 100 * MIB);
}

Test(hook_memory, fits_rlimit_data) {
    check_headroom(RLIMIT_DATA, "VmData:", 36 * MIB);
}

/* A COMMAND drops no events, so the counts stay exact while the smallest log wraps around. */
Test(hook_memory, smallest_hooks_count_exactly) {
    struct workload *workload = workload_new("limits", nullptr);
    workload->argv =
        args_join(ARGS("prlimit", format_string("--as=%lu", (unsigned long)(40 * MIB))), workload->argv);
    struct child *tracer = tracer_launch(workload, EXACT_HOOKS);
    workload_run_step(workload, "churn 40000");
    workload_run_step(workload, "leak 100000 50");
    const json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    expect_live(process, "leak", 5000000, 100000);
    expect_live(process, "churn_blocks", 0, 0);
    cr_expect_eq(sum_matching_sites(process, "heap", "churn_blocks").allocated_blocks, 80000);
    workload_finish(workload);
}

Test(hook_memory, uses_probes_if_hooks_do_not_fit) {
    struct workload *workload = workload_new("limits", nullptr);
    workload->argv =
        args_join(ARGS("prlimit", format_string("--as=%lu", (unsigned long)(16 * MIB))), workload->argv);
    struct child *tracer = tracer_launch(workload, ARGS("--patch", "auto"));
    expect_exact_counts(workload, tracer, workload->pid);
    cr_expect_eq(find_channel(workload->pid), 0);
    workload_finish(workload);

    workload = start_workload();
    set_headroom(workload, RLIMIT_AS, "VmSize:", 8 * MIB);
    tracer = unfreed_run(ARGS("--patch", "always", "-p", format_string("%d", workload->pid)));
    cr_expect_eq(tracer->status, 1);
    expect_contains(tracer->err.text, "8192 KiB of headroom under RLIMIT_AS");
}

static void check_locked_target(long uid) {
    struct workload *workload = start_workload();
    cr_assert_eq(workload_run_step(workload, "set_limit %d %ld", RLIMIT_MEMLOCK, (long)(8 * MIB)), 0);
    cr_assert_eq(workload_run_step(workload, "set_user %ld", uid), 0);
    cr_assert_eq(workload_run_step(workload, "lock_all"), 0);
    long locked_bytes = read_status_bytes(workload->pid, "VmLck:"),
         rss_bytes = read_status_bytes(workload->pid, "VmRSS:");
    for (int trace = 0; trace < 2; trace++) {
        struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
        expect_exact_counts(workload, tracer, workload->pid);
        cr_expect_leq(read_status_bytes(workload->pid, "VmLck:"), locked_bytes + MAX_REMAINING_BYTES);
        cr_expect_leq(read_status_bytes(workload->pid, "VmRSS:"), rss_bytes + 2 * (long)MIB);
        tracer_stop(tracer);
    }
    workload_finish(workload);
}

Test(hook_memory, is_neither_locked_nor_populated_after_mlockall) {
    check_locked_target(0);
    check_locked_target(NOBODY);
}

Test(hook_memory, does_not_make_a_later_mlockall_fail) {
    struct workload *workload = workload_new("limits", nullptr);
    workload->argv = args_join(ARGS("prlimit", format_string("--memlock=%lu", (unsigned long)(8 * MIB)),
                                    "setpriv", "--bounding-set", "-ipc_lock"),
                               workload->argv);
    tracer_launch(workload, ARGS("--patch", "auto"));
    cr_expect_eq(workload_run_step(workload, "lock_all"), 0);
    workload_finish(workload);
}

Test(hook_memory, is_unmapped_while_threads_allocate) {
    struct workload *workload = start_workload();
    workload_run_step(workload, "start_threads 3");
    for (int trace = 0; trace < 3; trace++) {
        struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
        (void)tracer_request_report(tracer);
        tracer_stop(tracer);
        cr_expect_eq(find_channel(workload->pid), 0, "%s", tracer->err.text);
    }
    cr_expect_eq(count_occurrences(read_file(format_string("/proc/%d/maps", workload->pid)), "unfreed-gate"),
                 1);
    workload_finish(workload);
}

Test(hook_memory, next_trace_preserves_a_mapping_in_the_released_range) {
    struct workload *workload = start_workload();
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    long address = (long)find_channel(workload->pid);
    tracer_stop(tracer);
    cr_assert_eq(workload_run_step(workload, "map_at %ld", address), address);
    tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    expect_exact_counts(workload, tracer, workload->pid);
    tracer_stop(tracer);
    cr_expect_eq(workload_run_step(workload, "read_byte %ld", address), 42);
    workload_finish(workload);
}

Test(hook_memory, child_has_no_channel_and_keeps_its_own_mapping_there) {
    struct workload *workload = start_workload();
    long initial_bytes = read_status_bytes(workload->pid, "VmSize:");
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    long address = (long)find_channel(workload->pid);
    pid_t child = (pid_t)workload_run_step(workload, "continue_in_child");
    cr_expect_null(strstr(read_file(format_string("/proc/%d/maps", child)), "rw-s"));
    cr_assert_eq(workload_run_step(workload, "map_at %ld", address), address);
    workload_run_step(workload, "churn 1000");
    tracer_stop(tracer);
    cr_expect_eq(workload_run_step(workload, "read_byte %ld", address), 42);
    cr_expect_leq(read_status_bytes(child, "VmSize:"), initial_bytes + MAX_REMAINING_BYTES);
    workload_finish(workload);
}

Test(hook_memory, confined_child_runs_after_the_tracer_is_killed) {
    struct workload *workload = start_workload();
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    workload_run_step(workload, "churn 1000");
    child_signal(tracer, SIGKILL);
    child_wait(tracer);
    pid_t child = (pid_t)workload_run_step(workload, "continue_in_child");
    cr_expect_eq(find_channel(child), 0);
    cr_assert_eq(workload_run_step(workload, "install_allowlist"), 0);
    workload_run_step(workload, "churn 1000");
    workload_finish(workload);
}

Test(hook_memory, child_that_seccomp_forbids_munmap_is_unharmed_by_detach) {
    struct workload *workload = start_workload();
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    workload_run_step(workload, "continue_in_child");
    cr_assert_eq(workload_run_step(workload, "install_allowlist"), 0);
    workload_run_step(workload, "churn 1000");
    tracer_stop(tracer);
    expect_contains(tracer->err.text, "cannot unmap");
    workload_run_step(workload, "churn 1000");
    workload_finish(workload);
}

Test(hook_memory, child_forked_by_a_signal_handler_returns_into_the_hooks) {
    struct workload *workload = start_workload();
    struct child *tracer = tracer_attach(workload->pid, EXACT_HOOKS);
    expect_exact_counts(workload, tracer, workload->pid);
    cr_expect_eq(workload_run_step(workload, "fork_in_handler %d", is_in_guest() ? 30 : 300), 0);
    tracer_stop(tracer);
    workload_finish(workload);
}
