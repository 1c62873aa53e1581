/* --comm, --cgroup, --unit and --all. */
/* workloads: basic fork_loop libheap_monitor.so resident */
#include "support/code_hash.h"
#include "support/guest.h"
#include "support/harness.h"
#include "support/process_churn.h"

static struct child *start_tracer(const char *const *targets) {
    return tracer_start(
        args_join(ARGS("-f", "json", "-i", "1h", "--patch", "never", "--max-overhead", "none"), targets));
}

/* --all also traces the test. Without the size filter, parsing each report would enlarge the next one. */
#define ALL ARGS("--all", "--min-size", "300", "--max-size", "300", "--events", "heap")

static struct workload *start_with_comm(const char *name, const char *variant) {
    struct workload *workload = workload_new("basic", variant);
    (void)child_check_output(ARGS("cp", workload->argv[0], get_temp_path(name)));
    workload->argv = args_join(ARGS(get_temp_path(name)), nullptr);
    workload_spawn(workload);
    return workload;
}

/* A process that starts after the tracer is not paused, so its probes attach with a short delay. */
static bool is_heap_traced(struct child *tracer, struct workload *workload, pid_t pid) {
    workload_run_step(workload, "hold 1 300");
    json_t *process = find_process(tracer_request_report(tracer), pid);
    return process && sum_matching_sites(process, "heap", "hold").blocks > 0;
}

static json_t *expect_traced(struct child *tracer, struct workload *workload, pid_t pid) {
    wait_until(is_heap_traced(tracer, workload, pid));
    workload_run_step(workload, "leak 10 300");
    json_t *process = report_get_process(tracer_request_report(tracer), pid);
    expect_live(process, "leak", 3000, 10);
    return process;
}

static void expect_not_traced(struct child *tracer, struct workload *unmatched, uint64_t digest) {
    workload_run_step(unmatched, "leak 10 300");
    cr_expect_eq(hash_process_code(unmatched->pid), digest, "a process that does not match has probes");
    cr_expect_null(find_process(tracer_stop(tracer), unmatched->pid));
}

TestSuite(targets, .init = require_guest);

Test(targets, comm_selects_only_matching_existing_and_new_processes) {
    struct workload *existing = start_with_comm("worker-1", nullptr);
    struct workload *unmatched = start_with_comm("other", nullptr);
    uint64_t digest = hash_process_code(unmatched->pid);
    struct child *tracer = start_tracer(ARGS("--comm", "worker-*"));
    expect_traced(tracer, existing, existing->pid);
    struct workload *future = start_with_comm("worker-2", nullptr);
    expect_traced(tracer, future, future->pid);
    expect_not_traced(tracer, unmatched, digest);
}

Test(targets, cgroup_selects_descendants_and_migrated_processes) {
    struct workload *existing = workload_start("basic", nullptr);
    struct workload *migrated = workload_start("basic", nullptr);
    struct workload *unmatched = workload_start("basic", nullptr);
    guest_move_to_cgroup(existing->pid, "/shop/cart");
    guest_move_to_cgroup(unmatched->pid, "/shopping");
    uint64_t digest = hash_process_code(unmatched->pid);
    struct child *tracer = start_tracer(ARGS("--cgroup", "/sys/fs/cgroup/shop"));
    cr_expect_str_eq(json_get_string(expect_traced(tracer, existing, existing->pid), "cgroup"), "/shop/cart");
    guest_move_to_cgroup(migrated->pid, "/shop");
    expect_traced(tracer, migrated, migrated->pid);
    expect_not_traced(tracer, unmatched, digest);
}

static bool has_session_blocks(struct child *tracer, pid_t pid) {
    json_t *process = find_process(tracer_request_report(tracer), pid);
    return process && sum_matching_sites(process, "heap", "leak_session").blocks > 0;
}

Test(targets, unit_waits_for_start_and_follows_restart) {
    struct workload *unmatched = workload_start("basic", nullptr);
    uint64_t digest = hash_process_code(unmatched->pid);
    struct child *tracer = start_tracer(ARGS("--unit", "shop"));
    pid_t first =
        guest_start_unit("shop", nullptr, ARGS(workload_get_path("resident", nullptr), "sessions", "256"));
    cleanup_process_add_pid(first);
    wait_until(has_session_blocks(tracer, first));
    (void)child_check_output(ARGS("systemctl", "restart", "shop"));
    pid_t second = guest_get_unit_pid("shop");
    cleanup_process_add_pid(second);
    wait_until(has_session_blocks(tracer, second));

    json_t *report = tracer_request_report(tracer);
    cr_expect_str_eq(json_get_string(report_get_process(report, first), "state"), "exited");
    cr_expect_str_eq(json_get_string(report_get_process(report, second), "unit"), "shop.service");
    expect_not_traced(tracer, unmatched, digest);
}

Test(targets, all_traces_containers_and_allocators_started_later) {
    struct workload *existing = workload_start("basic", nullptr);
    uint64_t digest = hash_process_code(existing->pid);
    struct child *tracer = start_tracer(ALL);
    const char *cost = strstr(tracer->err.text, "--all adds");
    cr_expect(cost && cost < strstr(tracer->err.text, "unfreed: tracing "), "%s", tracer->err.text);
    expect_traced(tracer, existing, existing->pid);

    struct workload *late_workload = workload_start("basic", "jemalloc");
    cr_expect(uses_allocator(expect_traced(tracer, late_workload, late_workload->pid), "jemalloc"));

    struct workload *contained = workload_new("basic", nullptr);
    contained->argv = guest_wrap_in_container(contained->argv);
    workload_spawn(contained);
    cr_expect_eq(contained->pid, 1);
    json_t *process = expect_traced(tracer, contained, guest_get_container_pid(contained->child));
    cr_expect_str_eq(json_get_string(process, "container"), GUEST_CONTAINER_ID);

    json_t *report = tracer_stop(tracer);
    for (size_t i = 0; (process = json_array_get(json_get_field(report, "processes"), i)); i++)
        cr_expect_null(strstr(json_get_string(process, "comm"), "unfreed"),
                       "the tracer traces one of its own processes");
    cr_expect_eq(hash_process_code(existing->pid), digest);
}

Test(process_churn, all_keeps_tracer_memory_bounded, .init = require_guest) {
    expect_no_growth_under_churn(workload_start("fork_loop", nullptr),
                                 workload_new("libheap_monitor.so", nullptr), ALL);
}
