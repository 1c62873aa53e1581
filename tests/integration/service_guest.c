/* The package and its unit, under a real systemd. */
/* workloads: basic resident */
#include <time.h>
#include <unistd.h>

#include "support/code_hash.h"
#include "support/guest.h"
#include "support/harness.h"

#define FAST_POLL_CONFIG                                                                                     \
    "poll_interval = 800ms\ngrowth_window = 4s\nmin_growth = 1M\nmin_memory = 2M\ninterval = 5s\n"

static struct child *journal;

static void run_systemctl(const char *verb) {
    (void)child_check_output(ARGS("systemctl", verb, "unfreed"));
}

static void install_package(void) {
    /* Uses an empty dpkg database, because reading the system's is slow in the guest. */
    (void)child_check_output(ARGS("mkdir", "-p", get_temp_path("dpkg/info"), get_temp_path("dpkg/updates")));
    (void)child_check_output(ARGS("dpkg", "--admindir", get_temp_path("dpkg"), "--force-depends", "--install",
                                  get_build_path("deb/unfreed.deb")));
}

static void ensure_installed(void) {
    require_guest();
    if (access("/lib/systemd/system/unfreed.service", F_OK) == 0)
        return;
    install_package();
    cr_assert_str_eq(guest_get_unit_property("unfreed", "ActiveState"), "inactive");
    cr_assert_str_eq(guest_get_unit_property("unfreed", "UnitFileState"), "disabled");
}

static void stop_service(void) {
    if (journal)
        (void)child_run(ARGS("systemctl", "stop", "unfreed"), nullptr);
}

static void write_config(const char *settings) {
    write_file("/etc/unfreed/unfreed.conf", settings);
}

static void wait_for_log(const char *text) {
    child_wait_for_text(journal, &journal->out, text);
}

static void start_service(const char *settings) {
    /* An earlier test's service may have logged within the same second. */
    struct timespec now;
    (void)child_check_output(ARGS("journalctl", "--sync"));
    cr_assert_eq(clock_gettime(CLOCK_REALTIME, &now), 0);
    const char *since = format_string("--since=@%ld.%06ld", now.tv_sec, now.tv_nsec / 1000);
    write_config(settings);
    run_systemctl("start");
    journal = child_start(
        ARGS("journalctl", "--follow", "--no-tail", "--output=cat", "--identifier=unfreed", since), nullptr);
    wait_for_log("unfreed: watching");
}

static pid_t start_resident(const char *const *arguments) {
    return child_start(args_join(ARGS(workload_get_path("resident", nullptr)), arguments), nullptr)->pid;
}

static pid_t start_resident_unit(const char *unit, const char *const *options, const char *const *arguments) {
    (void)child_check_output(
        ARGS("cp", workload_get_path("resident", nullptr), format_string("/run/%s", unit)));
    pid_t pid = guest_start_unit(unit, options, args_join(ARGS(format_string("/run/%s", unit)), arguments));
    cleanup_process_add_pid(pid);
    return pid;
}

/* Waits for the first journal line that starts with prefix, and returns the rest of that line. */
static const char *read_log_line(const char *prefix) {
    wait_for_log(format_string("\n%s", prefix));
    const char *rest = nullptr;
    wait_until(
        strchr(rest = strstr(journal->out.text, format_string("\n%s", prefix)) + 1 + strlen(prefix), '\n'));
    return format_string("%.*s", (int)strcspn(rest, "\n"), rest);
}

static size_t count_log_lines(const char *prefix) {
    size_t count = 0;
    for (const char *at = journal->out.text; (at = strstr(at, format_string("\n%s", prefix))); at++)
        count++;
    return count;
}

TestSuite(service, .init = ensure_installed, .fini = stop_service);

Test(service, reports_two_leaking_processes_among_thirty_healthy) {
    start_service(FAST_POLL_CONFIG
                  "trace_duration = 12s\nmax_traces = 4\nmax_overhead = 50\nlisten = 9464\n");
    for (int i = 0; i < 12; i++)
        start_resident(ARGS("idle")), start_resident(ARGS("busy"));
    for (int i = 0; i < 4; i++)
        start_resident(ARGS("cache", "8192", "0.5"));
    /* These grow long enough to be traced, and stop growing before their traces end. */
    pid_t caches[] = {start_resident(ARGS("cache", "1024", "+5")),
                      start_resident(ARGS("cache", "1024", "+5"))};
    pid_t shop = start_resident_unit("shop", ARGS("--uid=nobody"), ARGS("sessions", "1024"));
    pid_t container_pid = guest_get_container_pid(child_start(
        guest_wrap_in_container(ARGS(workload_get_path("resident", nullptr), "replies", "1024")), nullptr));

    expect_contains(read_log_line(format_string("leak: shop (%d) in shop.service keeps ", shop)),
                    "from leak_session (resident.c:");
    expect_contains(
        read_log_line(format_string("leak: contained (%d) in container c0ffee012345 keeps ", container_pid)),
        "from leak_reply (resident.c:");
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        wait_for_log(format_string("\ncleared: resident (%d)", caches[i]));
    wait_for_log("\nstatus: 2 findings");
    cr_expect_eq(count_log_lines("leak: ") + count_log_lines("growth: "), 2, "%s", journal->out.text);
    cr_expect_null(strstr(journal->out.text, "warm_cache"));
    expect_contains(child_check_output(ARGS("journalctl", "--identifier=unfreed", "--priority=warning")),
                    "leak: shop");

    const char *metrics =
        child_check_output(ARGS("curl", "-sSf", "--noproxy", "*", "http://127.0.0.1:9464/metrics"));
    expect_contains(metrics, "function=\"leak_session\"} 1\n");
    expect_contains(metrics, "\nunfreed_watch_findings_total 2\n");
    expect_contains(
        child_check_output(ARGS("/usr/bin/unfreed", "report", read_log_line("  more: unfreed report "))),
        "leak_");
}

Test(service, falls_back_to_faults_and_reports_oom_kill) {
    start_service(FAST_POLL_CONFIG
                  "trace_duration = 8s\nmax_traces = 3\nmax_overhead = 2\ninclude_units = high_rate, "
                  "bare\nalways_units = doomed\n");
    wait_for_log("(processes in unit doomed.service)");
    pid_t high_rate_pid = start_resident_unit("high_rate", nullptr, ARGS("high_rate", "2048"));
    (void)child_check_output(ARGS("strip", "-o", "/run/bare", workload_get_path("resident", "musl_static")));
    pid_t stripped_pid = guest_start_unit("bare", nullptr, ARGS("/run/bare", "arena", "2048"));
    cleanup_process_add_pid(stripped_pid);
    pid_t oom_pid = start_resident_unit("doomed", ARGS("--property=MemoryMax=16M"), ARGS("sessions", "2048"));

    expect_contains(read_log_line(format_string("growth: high_rate (%d)", high_rate_pid)),
                    "most page faults are in leak_reply");
    expect_contains(read_log_line(format_string("growth: bare (%d)", stripped_pid)),
                    "most page faults are in bare+0x");
    wait_for_log("  note: page-fault stacks");
    expect_contains(read_log_line(format_string("last report: doomed (%d)", oom_pid)), "was OOM-killed");
    wait_for_log("       leak_session (resident.c:");
}

Test(service, traces_restart_of_process_oom_killed_between_polls) {
    start_service("min_memory = 2M\nmax_overhead = 50\nlisten = 9464\n");
    (void)start_resident_unit("doomed", ARGS("--property=MemoryMax=48M", "--property=Restart=always"),
                              ARGS("sessions", "4096"));
    const char *last = read_log_line("last report: doomed (");
    (void)child_check_output(ARGS("systemctl", "stop", "doomed"));
    expect_contains(last, "in doomed.service was OOM-killed; it kept ");
    expect_contains(last, "from leak_session (resident.c:");
    expect_contains(
        child_check_output(ARGS("curl", "-sSf", "--noproxy", "*", "http://127.0.0.1:9464/metrics")),
        "comm=\"doomed\",unit=\"doomed.service\"} 1\n");
}

Test(service, distinguishes_worker_pool_shared_memory_and_fragmentation) {
    start_service(FAST_POLL_CONFIG
                  "trace_duration = 10s\nmax_traces = 4\nmax_overhead = 50\nmax_pause = 5s\ninclude_units = "
                  "pool, shared, holes\n");
    (void)guest_start_unit("pool", nullptr,
                           ARGS("sh", "-c", "for i in 1 2 3; do $0 sessions 512 & done; wait",
                                workload_get_path("resident", nullptr)));
    pid_t shared = start_resident_unit("shared", nullptr, ARGS("segments", "1024"));
    pid_t fragmented_pid = start_resident_unit("holes", nullptr, ARGS("holes", "768"));

    expect_contains(read_log_line(format_string("leak: shared (%d)", shared)),
                    "from leak_segment (resident.c:");
    (void)read_log_line(format_string("unexplained: holes (%d)", fragmented_pid));
    expect_contains(read_log_line("  breakdown: "), "free heap");
    wait_for_log("and 2 other workers in pool.service keep ");
    (void)child_check_output(ARGS("systemctl", "stop", "pool"));
    cr_expect_eq(count_log_lines("leak: resident "), 1, "%s", journal->out.text);
}

/* Returns the process object of pid from the first JSON report that contains it. */
static json_t *read_process_report(pid_t pid) {
    json_t *process = nullptr;
    for (journal->out.consumed = 0; !process;) {
        const char *line = child_read_line(journal);
        process = line[0] == '{' ? find_process(report_parse(line), pid) : nullptr;
    }
    return process;
}

/* Makes a stripped copy of the workload, whose symbols are reachable only through its debuglink. */
static const char *copy_with_debuglink(const char *name) {
    const char *path = format_string("/run/%s", name);
    const char *program = workload_get_path("resident", nullptr);
    (void)child_check_output(ARGS("objcopy", "--only-keep-debug", program, format_string("%s.debug", path)));
    (void)child_check_output(
        ARGS("objcopy", "--strip-all", format_string("--add-gnu-debuglink=%s.debug", path), program, path));
    return path;
}

static bool has_hook(pid_t pid) {
    return strstr(read_file(format_string("/proc/%d/maps", pid)), "/memfd:unfreed");
}

Test(service, handles_other_users_and_seccomp_and_writes_json) {
    start_service(FAST_POLL_CONFIG
                  "trace_duration = 1h\nformat = json\npatch = auto\ninclude_units = open\ntop = 1\n");
    pid_t open = guest_start_unit("open", ARGS("--uid=nobody"),
                                  ARGS(copy_with_debuglink("open"), "high_rate", "2048"));
    cleanup_process_add_pid(open);
    wait_until(has_hook(open));

    write_config(FAST_POLL_CONFIG
                 "trace_duration = 10s\nformat = json\npatch = auto\ninclude_units = open, confined, "
                 "strict\nmax_traces = 3\ntop = 1\n");
    run_systemctl("reload");
    pid_t confined =
        start_resident_unit("confined", ARGS("--uid=nobody", "--property=SystemCallFilter=@system-service"),
                            ARGS("high_rate", "2048"));
    /* One of its seccomp filters would kill it on memfd_create, the first call of hook installation. */
    pid_t strict = start_resident_unit(
        "strict", ARGS("--property=SystemCallFilter=~memfd_create", "--property=LockPersonality=yes"),
        ARGS("high_rate", "2048"));
    json_t *process = read_process_report(confined);
    cr_expect_str_eq(json_get_string(process, "backend"), "gate");
    cr_expect_str_eq(json_get_string(get_unique_site(process, "leak_reply"), "verdict"), "growing");
    process = read_process_report(strict);
    cr_expect_str_eq(json_get_string(process, "mode"), "faults");
    cr_expect_str_eq(json_get_string(process, "state"), "running");
    expect_contains(journal->out.text, "memfd_create");

    /* The first trace has continued across the reload, and now ends when its process exits. */
    kill(open, SIGTERM);
    process = read_process_report(open);
    cr_expect_str_eq(json_get_string(process, "backend"), "gate");
    cr_expect_str_eq(json_get_string(process, "state"), "exited");
    cr_expect_gt(sum_matching_sites(process, "heap", "leak_reply").bytes, 0);
}

Test(service, reloads_restarts_after_kill_and_detaches_on_stop) {
    struct workload *target = workload_start("basic", nullptr);
    uint64_t digest = hash_process_code(target->pid);
    start_service("interval = 1s\n");
    wait_for_log("\nstatus: no leaks found; watching ");
    pid_t first = guest_get_unit_pid("unfreed");
    cr_expect_str_eq(read_file(format_string("/proc/%d/oom_score_adj", first)), "1000\n");
    cr_expect_str_neq(guest_get_unit_property("unfreed", "WatchdogTimestampMonotonic"), "0");

    write_config(format_string("always_pids = %d\n", target->pid));
    run_systemctl("reload");
    wait_for_log("unfreed: tracing ");
    cr_expect_neq(hash_process_code(target->pid), digest);

    write_config("\ncooldwn = 1h\n");
    cr_expect_neq(child_run(ARGS("systemctl", "reload", "unfreed"), nullptr)->status, 0);
    kill(first, SIGHUP);
    wait_for_log("keeping the old settings: /etc/unfreed/unfreed.conf:2: cooldwn");
    cr_expect_eq(guest_get_unit_pid("unfreed"), first);
    cr_expect_neq(hash_process_code(target->pid), digest);

    write_config(format_string("always_pids = %d\n", target->pid));
    kill(first, SIGKILL);
    wait_until(hash_process_code(target->pid) == digest);
    workload_run_step(target, "churn 100 64");
    wait_until(hash_process_code(target->pid) != digest);
    cr_expect_str_eq(guest_get_unit_property("unfreed", "NRestarts"), "1");

    run_systemctl("stop");
    cr_expect_str_eq(guest_get_unit_property("unfreed", "Result"), "success");
    cr_expect_eq(hash_process_code(target->pid), digest);
    workload_finish(target);
}

static void add_to_unit(const char *lines) {
    (void)child_check_output(ARGS("mkdir", "-p", "/run/systemd/system/unfreed.service.d"));
    write_file("/run/systemd/system/unfreed.service.d/test.conf", format_string("[Service]\n%s", lines));
    (void)child_check_output(ARGS("systemctl", "daemon-reload"));
}

/*
 * Waits until trace_count traces have patched a process and the last has removed its probes. Killing the
 * whole cgroup during probe removal leaves breakpoints: see the hazards in docs/architecture.md.
 */
static void wait_for_patches(size_t trace_count) {
    wait_until(count_occurrences(journal->out.text, " is patched until") >= trace_count ||
               children_poll(-1, 100));
    size_t reports = count_log_lines("status: ");
    wait_until(count_log_lines("status: ") >= reports + 2 || children_poll(-1, 100));
    wait_until(
        count_occurrences(read_file("/sys/fs/cgroup/system.slice/unfreed.service/cgroup.procs"), "\n") == 1);
}

Test(service, recovers_hooks_after_upgrade_watchdog_and_kill) {
    pid_t target = start_resident_unit("patched", nullptr, ARGS("high_rate", "16"));
    wait_until(strstr(read_file(format_string("/proc/%d/maps", target)), "[heap]"));
    uint64_t digest = hash_process_code(target);
    /* A system call that systemd does not know, such as uretprobe, must reach the kernel. */
    add_to_unit("WatchdogSec=15s\nRestartSec=100ms\nExecStartPre=perl -e 'syscall 1000; exit !$!{ENOSYS}'\n");
    start_service(format_string("always_pids = %d\npatch = auto\ninterval = 1s\n", target));
    wait_for_patches(1);

    pid_t first = guest_get_unit_pid("unfreed");
    install_package();
    wait_for_patches(2);
    cr_expect_neq(guest_get_unit_pid("unfreed"), first);
    cr_expect_str_eq(guest_get_unit_property("unfreed", "NRestarts"), "0");

    kill(guest_get_unit_pid("unfreed"), SIGSTOP);
    wait_for_patches(3);
    expect_contains(child_check_output(ARGS("journalctl", "--unit=unfreed")), "Watchdog timeout");

    /* The restarted service does not trace the target, but must still remove the stale hooks. */
    write_config("");
    (void)child_check_output(ARGS("systemctl", "kill", "--signal=KILL", "unfreed"));
    const char *cleaned = format_string("removed the inline hooks of a killed tracer from PID %d", target);
    wait_until(count_occurrences(journal->out.text, cleaned) == 2 ||
               children_poll(-1, 100)); /* the first is after the watchdog timeout */
    cr_expect_eq(hash_process_code(target), digest);
    run_systemctl("stop");
    add_to_unit("");
    cr_expect(has_hook(target), "expected the inline hooks to remain installed");
}

Test(service, package_finds_demo_leak_without_source_tree) {
    const char *script =
        "cp \"$1\" /run/demo && cd / && mount -t tmpfs gone \"$2\" && mount -t tmpfs gone \"$3\"\n"
        "exec /usr/bin/unfreed -d 2s -- /run/demo";
    expect_contains(
        child_check_output(ARGS("unshare", "--mount", "sh", "-ec", script, "sh",
                                get_build_path("demo/server"), get_build_path(""), get_source_path(""))),
        "read_token");
}
