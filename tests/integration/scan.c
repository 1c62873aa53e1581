/* --scan reports no false positives, finds nearly all leaks, and does not affect the target. */
/* workloads: attach_states heap_graphs leak_patterns scan_roots signal_probe */
#include <sys/syscall.h>

#include "support/explain.h"
#include "support/harness.h"
#include "support/recall.h"

#define SCAN ARGS("--scan", "--max-pause", "none")

static const char *const pointer_location_steps[] = {
    "hide_in_global",       "hide_in_tls",          "hide_interior",
    "hide_empty",           "hide_unaligned",       "hide_in_untracked_block",
    "hide_read_only",       "hide_inaccessible",    "hide_in_shared_memory",
    "hide_in_shared_file",  "hide_in_private_file", "hide_paged_out",
    "hide_in_epoll",        "hide_in_register",     "hide_in_vector",
    "hide_in_red_zone",     "hide_on_stack",        "hide_below_signal_stack",
    "hide_below_coroutine", "hide_in_slack",        "hide_tagged",
    "hide_as_signal_stack"};

static long read_proc_kib(pid_t pid, const char *file, const char *key) {
    const char *text = read_file(format_string("/proc/%d/%s", pid, file));
    const char *line = text ? strstr(text, key) : nullptr;
    cr_assert_not_null(line, "no %s in %s", key, file);
    return strtol(line + strlen(key), nullptr, 10);
}

static void expect_no_leaks(const json_t *process) {
    const json_t *sites = json_get_field(process, "sites");
    for (size_t i = 0; i < json_array_size(sites); i++)
        cr_expect_str_neq(json_get_string(json_array_get(sites, i), "verdict"), "leak", "%s",
                          json_dumps(json_array_get(sites, i), 0));
}

static void check_pointer_locations(struct workload *workload, struct child *tracer, bool should_find_all) {
    for (size_t i = 0; i < COUNT_OF(pointer_location_steps); i++)
        cr_assert_geq(workload_run_step(workload, "%s", pointer_location_steps[i]), 0, "%s",
                      pointer_location_steps[i]);
    workload_run_step(workload, "hide_in_thread_result");
    json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    for (size_t i = 0; i < COUNT_OF(pointer_location_steps); i++) {
        cr_expect_gt(sum_matching_sites(process, "heap", pointer_location_steps[i]).blocks, 0, "%s",
                     pointer_location_steps[i]);
        cr_expect_eq(count_unreachable_blocks(process, pointer_location_steps[i]), 0, "%s",
                     pointer_location_steps[i]);
    }
    cr_expect_eq(count_unreachable_blocks(process, "hide_in_thread_result"), 0);

    workload_run_step(workload, "clear_pointers");
    process = report_get_process(tracer_request_report(tracer), workload->pid);
    for (size_t i = 0; i < COUNT_OF(pointer_location_steps) && should_find_all; i++)
        cr_expect_eq(count_unreachable_blocks(process, pointer_location_steps[i]), 1, "%s",
                     pointer_location_steps[i]);
}

static void scan_follows_every_plain_pointer(const char *variant) {
    struct workload *workload = workload_start("scan_roots", variant);
    check_pointer_locations(workload, tracer_attach(workload->pid, SCAN), strcmp(variant, "glibc") == 0);
    workload_finish(workload);
}

TestVariant(scan, follows_every_plain_pointer, glibc)
TestVariant(scan, follows_every_plain_pointer, glibc_static)
TestVariant(scan, follows_every_plain_pointer, musl)
TestVariant(scan, follows_every_plain_pointer, jemalloc)
TestVariant(scan, follows_every_plain_pointer, tcmalloc)
TestVariant(scan, follows_every_plain_pointer, mimalloc)

Test(scan, follows_every_plain_pointer_of_a_command) {
    struct workload *workload = workload_new("scan_roots", nullptr);
    check_pointer_locations(workload, tracer_launch(workload, SCAN), true);
}

Test(scan, uses_roots_of_other_threads_at_exit) {
    struct workload *workload = workload_new("scan_roots", nullptr);
    struct child *tracer = tracer_launch(workload, SCAN);
    for (size_t i = 0; i < COUNT_OF(pointer_location_steps); i++)
        workload_run_step(workload, "%s", pointer_location_steps[i]);
    workload_finish(workload);
    json_t *process = report_get_process(tracer_read_final_report(tracer), workload->pid);
    cr_expect_eq(count_unreachable_blocks(process, "hide_in_vector"), 0);
    expect_no_leaks(process);
}

static void scan_follows_pointers_during_realloc(const char *variant) {
    struct workload *workload = workload_start("scan_roots", variant);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "hide_in_moving_block");
    for (int i = 0; i < 40; i++) {
        json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
        cr_assert_eq(count_unreachable_blocks(process, "hide_in_moving_block"), 0);
        expect_no_leaks(process);
    }
}

TestVariant(scan, follows_pointers_during_realloc, glibc)
TestVariant(scan, follows_pointers_during_realloc, jemalloc)

static void scan_ignores_pointers_in_dead_memory(const char *variant) {
    struct workload *workload = workload_start("scan_roots", variant);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "lose_in_ended_thread");
    workload_run_step(workload, "lose_in_cached_block");
    json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    cr_expect_eq(count_unreachable_blocks(process, "leave_deep_in_stack"), 1);
    cr_expect_eq(count_unreachable_blocks(process, "lose_in_cached_block"), 1);
    cr_expect_null(find_warning(process, "heap_unknown"));
}

TestVariant(scan, ignores_pointers_in_dead_memory, glibc)
TestVariant(scan, ignores_pointers_in_dead_memory, jemalloc)

/* The small parent blocks are rarely sampled. */
static void scan_finds_leaks_with_unsampled_parents(const char *variant) {
    struct workload *workload = workload_start("heap_graphs", variant);
    struct child *tracer = tracer_attach(workload->pid, args_join(SCAN, ARGS("--sample", "64K")));
    workload_run_step(workload, "add_sessions 1000 8000");
    workload_run_step(workload, "lose_parents 2000 16000");
    json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    long long live = sum_matching_sites(process, "heap", "lose_parent").blocks;
    cr_expect(live > 0 && count_unreachable_blocks(process, "lose_parent") * 100 >= live * 90);
    cr_expect_eq(count_unreachable_blocks(process, "add_sessions"), 0);
}

TestVariant(scan, finds_leaks_with_unsampled_parents, glibc)
TestVariant(scan, finds_leaks_with_unsampled_parents, jemalloc)

static void scan_reports_holder_path(const char *variant) {
    struct workload *workload = workload_start("heap_graphs", variant);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "add_sessions 100 8000");
    workload_run_step(workload, "lose 0 50");
    json_t *findings = json_get_field(tracer_request_report(tracer), "findings");
    cr_expect_str_eq(format_holder_path(json_get_field(findings, "0.held_by")), "cycle > 100");
    json_t *buffers = json_get_field(findings, "1");
    for (size_t i = 2; json_get_integer(buffers, "live_bytes") < 100 * 8000; i++)
        buffers = json_get_field(findings, format_string("%zu", i));
    cr_expect_str_eq(format_holder_path(json_get_field(buffers, "held_by")),
                     "g_retry > 100 > 100 Session > 100");
    cr_expect_str_eq(json_get_string(buffers, "held_by.3.site"), json_get_string(buffers, "sites.0"));
}

TestVariant(scan, reports_holder_path, glibc)
TestVariant(scan, reports_holder_path, tcmalloc)

Test(scan, follows_pointers_in_untracked_blocks) {
    require_root();
    const char *const *option_sets[] = {ARGS("--sample", "200"), ARGS("--max-size", "23"),
                                        ARGS("--min-size", "40")};
    for (size_t i = 0; i < COUNT_OF(option_sets); i++) {
        const char *const *command =
            ARGS("--scan", "--", workload_get_path("leak_patterns", nullptr), "lists", "1");
        struct child *tracer = child_run(tracer_build_command(args_join(option_sets[i], command)), nullptr);
        json_t *process = json_get_field(report_parse(tracer->out.text), "processes.0");
        cr_expect_gt(sum_matching_sites(process, "heap", "keep_some").blocks, 0);
        cr_expect_eq(count_unreachable_blocks(process, "keep_some"), 0, "with %s", option_sets[i][0]);
    }
}

Test(scan, finds_95_percent_of_valgrind_leaks) {
    /* "threads" combines all the other leak patterns. */
    static const char *const shapes[] = {"vectors", "threads"};
    long long lost = 0;
    long long found = 0;
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        struct recall recall = measure_scan_recall("glibc", shapes[i], 1);
        lost += count_valgrind_lost_blocks(shapes[i], 1);
        found += recall.found_blocks;
        cr_expect_eq(recall.false_positives, 0, "%s", shapes[i]);
    }
    cr_expect(found <= lost && found * 100 >= lost * 95, "%lld of %lld", found, lost);
}

/* Unless the scan parses jemalloc's extents and caches, it misses all large and most recent blocks. */
Test(scan, ignores_pointers_in_jemalloc_metadata) {
    struct recall recall = measure_scan_recall("jemalloc", "threads", 1);
    long long lost = count_valgrind_lost_blocks("threads", 1);
    cr_expect_geq(recall.found_blocks * 100, lost * 85, "%lld of %lld", recall.found_blocks, lost);
    cr_expect_eq(recall.false_positives, 0);
}

Test(scan, sets_leak_verdict_and_reports_pause) {
    struct workload *workload = workload_start("scan_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "hide_in_global");
    workload_run_step(workload, "clear_pointers");
    json_t *process = report_get_process(tracer_stop(tracer), workload->pid);
    json_t *site = get_unique_site(process, "hide_in_global");
    cr_expect_str_eq(json_get_string(site, "verdict"), "leak");
    expect_integer(site, "unreachable_bytes", 200);
    cr_expect_gt(json_get_real(process, "scan_pause_s"), 0);
    workload_finish(workload);
}

Test(scan, does_not_pause_for_a_periodic_report) {
    struct workload *workload = workload_start("scan_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--scan", "-i", "50ms"));
    workload_run_step(workload, "hide_in_global");
    json_t *process;
    wait_until(sum_matching_sites(process = report_get_process(tracer_read_report(tracer), workload->pid),
                                  "heap", "hide_in_global")
                   .blocks);
    cr_expect(json_is_null(json_get_field(get_unique_site(process, "hide_in_global"), "unreachable_bytes")));
}

Test(scan, times_out_after_max_pause) {
    struct workload *workload = workload_start("scan_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--scan", "--max-pause", "1ms"));
    workload_run_step(workload, "fill 128");
    json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
    expect_contains(json_get_string(find_warning(process, "scan_timeout"), "message"), "--max-pause");
    cr_expect(
        json_is_null(json_get_field(get_unique_site(process, "allocate_inverted"), "unreachable_bytes")));
    workload_run_step(workload, "clear_pointers");
    workload_finish(workload);
}

Test(scan, does_not_increase_target_memory) {
    struct workload *workload = workload_start("scan_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "reserve 64");
    workload_run_step(workload, "fill 32 1");
    static const char *const counters[][2] = {{"status", "VmPTE:"},
                                              {"smaps_rollup", "Anonymous:"},
                                              {"smaps_rollup", "Pss_Shmem:"},
                                              {"smaps_rollup", "Private_Dirty:"}};
    long before[COUNT_OF(counters)];
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        before[i] = read_proc_kib(workload->pid, counters[i][0], counters[i][1]);
    cr_expect_eq(count_unreachable_blocks(report_get_process(tracer_request_report(tracer), workload->pid),
                                          "allocate_inverted"),
                 0);
    /* The child may still be triggering copy-on-write on a few pages. */
    for (size_t i = 0; i < COUNT_OF(counters); i++)
        cr_expect_leq(read_proc_kib(workload->pid, counters[i][0], counters[i][1]), before[i] + 64, "%s",
                      counters[i][1]);
}

#ifdef SYS_epoll_wait
#define SYS_EPOLL_WAIT SYS_epoll_wait
#else
#define SYS_EPOLL_WAIT SYS_epoll_pwait
#endif

Test(scan, does_not_interrupt_epoll_wait) {
    struct workload *workload = workload_start("signal_probe", nullptr);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "leak 10");
    workload_send(workload, "poll_control 100000");
    for (int i = 0; i < 3; i++) {
        wait_until(strtol(read_file(format_string("/proc/%d/syscall", workload->pid)), nullptr, 10) ==
                   SYS_EPOLL_WAIT);
        cr_expect_gt(
            json_get_real(report_get_process(tracer_request_report(tracer), workload->pid), "scan_pause_s"),
            0);
    }
    cr_expect_eq(workload_run_step(workload, "leak 10"), 1);
}

Test(scan, target_resumes_if_tracer_is_killed_during_scan) {
    struct workload *workload = workload_start("scan_roots", nullptr);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "hide_on_stack");
    workload_run_step(workload, "fill 256");
    const char *status = format_string("/proc/%d/status", workload->pid);
    wait_until(kill(tracer->pid, SIGUSR1) == 0 && !strstr(read_file(status), "TracerPid:\t0\n"));
    child_signal(tracer, SIGKILL);
    workload_run_step(workload, "clear_pointers");
    workload_finish(workload);
}

Test(scan, sleep_is_safe_if_seccomp_denies_restart_syscall) {
    struct workload *workload = workload_start("attach_states", nullptr);
    cr_assert_eq(workload_run_step(workload, "deny_syscall %d", SYS_restart_syscall), 0);
    struct child *tracer = tracer_attach(workload->pid, SCAN);
    workload_run_step(workload, "sleep_in_loop");
    wait_until(strstr(read_file(format_string("/proc/%d/status", workload->pid)), "State:\tS"));
    cr_expect_gt(json_get_real(report_get_process(tracer_stop(tracer), workload->pid), "scan_pause_s"), 0);
    child_signal(workload->child, SIGUSR2);
    cr_expect_eq(workload_receive(workload), 0);
    workload_finish(workload);
}
