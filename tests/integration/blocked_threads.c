/* A pause changes neither the result nor the deadline of a blocked call, and does not stall other threads. */
/* workloads: blocking_calls go_timer SelectorTimer.class */
#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "proc/pause.h"
#include "support/explain.h"
#include "support/harness.h"
#include "support/recall.h"

TestSuite(blocked_threads, .init = require_root);

constexpr int MAX_DELAY_MS = 50;
constexpr int MAX_STALL_MS = 100;
/* A call that is restarted this long after it began is late by more than any tolerance. */
constexpr int MIN_CALL_AGE_MS = 600;

typedef void operation(pid_t pid);

static void run_explain(pid_t pid) {
    struct child *child = unfreed_run(ARGS("explain", "-p", format_string("%d", pid)));
    cr_assert_eq(child->status, 0, "%s", child->err.text);
}

static void run_full_explain(pid_t pid) {
    cr_expect_null(find_warning(explain_process(pid, nullptr), "not_paused"));
}

static void run_scan(pid_t pid) {
    json_t *process =
        report_get_process(tracer_stop(tracer_attach(pid, ARGS("--scan", "--max-pause", "none"))), pid);
    cr_expect_gt(json_get_real(process, "scan_pause_s"), 0);
}

static void run_hooks(pid_t pid) {
    json_t *process = report_get_process(tracer_stop(tracer_attach(pid, ARGS("--fast"))), pid);
    cr_expect_str_eq(json_get_string(process, "backend"), "gate");
}

static void run_explain_and_trace(pid_t pid) {
    run_explain(pid);
    tracer_stop(tracer_attach(pid, ARGS("--fast", "--scan")));
}

/* Runs the operation once, and returns a timeout that outlasts a second run. */
static long measure_timeout_ms(operation *run, pid_t pid) {
    uint64_t start_ns = clock_now_ns();
    run(pid);
    return MIN_CALL_AGE_MS + 1500 + 2 * (long)((clock_now_ns() - start_ns) / NS_PER_MS);
}

static void wait_for_call_age(void) {
    for (uint64_t end_ns = clock_now_ns() + MIN_CALL_AGE_MS * NS_PER_MS; clock_now_ns() < end_ns;)
        (void)children_poll(-1, 10);
}

static void expect_calls_intact(struct workload *workload) {
    cr_expect_eq(workload_run_step(workload, "count_finished_calls"), 0);
    cr_expect_eq(workload_run_step(workload, "check_calls"), 0, "%s", children_describe());
}

static void check_calls_under(operation *run, bool masks_signals) {
    struct workload *workload = workload_start_high_priority("blocking_calls", nullptr);
    workload_run_step(workload, "start_calls %ld %d", measure_timeout_ms(run, workload->pid), masks_signals);
    wait_for_call_age();
    run(workload->pid);
    expect_calls_intact(workload);
}

Test(blocked_threads, hooks_preserve_calls) {
    check_calls_under(run_hooks, false);
}

Test(blocked_threads, hooks_preserve_calls_of_threads_that_mask_signals) {
    check_calls_under(run_hooks, true);
}

Test(blocked_threads, explain_preserves_calls) {
    check_calls_under(run_full_explain, false);
}

Test(blocked_threads, scan_preserves_calls) {
    check_calls_under(run_scan, false);
}

Test(blocked_threads, scan_and_detach_preserve_calls_of_a_command) {
    struct workload *workload = workload_new("blocking_calls", nullptr);
    workload->argv = args_join(ARGS("nice", "-n", "-20"), workload->argv);
    struct child *tracer = tracer_launch(workload, ARGS("--patch", "always", "--scan", "-n", "2"));
    workload_run_step(workload, "start_calls %d 0", is_in_guest() ? 30000 : 5000);
    wait_for_call_age();
    for (int i = 0; i < 2; i++)
        cr_expect_gt(
            json_get_real(report_get_process(tracer_request_report(tracer), workload->pid), "scan_pause_s"),
            0);
    wait_until(strstr(read_file(format_string("/proc/%d/status", workload->pid)), "TracerPid:\t0\n"));
    expect_calls_intact(workload);
}

static int kill_tracer(void *, struct pause *, struct error *) {
    return raise(SIGKILL);
}

static void kill_tracer_in_pause(pid_t pid) {
    pid_t tracer = fork();
    if (tracer == 0)
        _exit(pause_run_job(pid, (struct pause_options){.purpose = PAUSE_TO_INJECT}, kill_tracer, nullptr,
                            nullptr));
    int status;
    cr_assert(waitpid(tracer, &status, 0) == tracer && WIFSIGNALED(status));
}

Test(blocked_threads, killed_tracer_preserves_calls) {
    check_calls_under(kill_tracer_in_pause, false);
}

/* The program prints a line, reads a timeout in milliseconds, waits for it, and prints its delay. */
static void check_timer(const char *const *argv) {
    struct child *child = child_start(args_join(ARGS("nice", "-n", "-20"), argv), nullptr);
    cr_assert_not_null(child_read_line(child), "%s", children_describe());
    long timeout_ms = measure_timeout_ms(run_explain_and_trace, child->pid);
    child_write(child, format_string("%ld\n", timeout_ms));
    wait_for_call_age();
    run_explain_and_trace(child->pid);
    const char *delay_ms = child_read_line(child);
    cr_assert_not_null(delay_ms, "%s", children_describe());
    cr_expect_leq(labs(strtol(delay_ms, nullptr, 10)), MAX_DELAY_MS, "the timer was %s ms late", delay_ms);
}

Test(blocked_threads, node_timer_is_punctual) {
    check_timer(ARGS(require_program("node"), "-e",
                     "console.log('ready');"
                     "process.stdin.once('data', line => {"
                     "  const timeout = Number(line), start = Date.now();"
                     "  setTimeout(() => console.log(String(Date.now() - start - timeout)), timeout);"
                     "});"));
}

Test(blocked_threads, asyncio_timer_is_punctual) {
    check_timer(ARGS("/usr/bin/python3", "-uc",
                     "import asyncio, time\n"
                     "async def main():\n"
                     "    print('ready')\n"
                     "    timeout, start = int(input()) / 1000, time.monotonic()\n"
                     "    await asyncio.sleep(timeout)\n"
                     "    print(round((time.monotonic() - start - timeout) * 1000))\n"
                     "asyncio.run(main())\n"));
}

Test(blocked_threads, go_timer_is_punctual) {
    check_timer(ARGS(workload_get_path("go_timer", nullptr)));
}

Test(blocked_threads, java_selector_is_punctual) {
    check_timer(ARGS(require_program("java"), "-cp", get_build_path("workloads/java"), "SelectorTimer"));
}

static int count_threads(void *, struct pause *pause, struct error *) {
    return (int)pause_get_thread_count(pause);
}

Test(blocked_threads, pause_never_shortens_the_writes_of_a_running_thread) {
    struct workload *workload = workload_start("blocking_calls", nullptr);
    workload_run_step(workload, "start_stream");
    for (int i = 0; i < 150; i++) {
        cr_assert_eq(pause_run_job(workload->pid, (struct pause_options){0}, count_threads, nullptr, nullptr),
                     3);
        cr_assert_eq(workload_run_step(workload, "count_short_writes"), 0, "after %d pauses", i + 1);
    }
}

static bool uses_hooks(struct fixture fixture) {
    return strcmp(json_get_string(fixture_get_process(fixture), "backend"), "gate") == 0;
}

Test(blocked_threads, hooks_are_deferred_while_the_only_thread_has_a_timeout) {
    struct fixture fixture = {.workload = workload_start_high_priority("blocking_calls", nullptr)};
    pid_t pid = fixture.workload->pid;
    workload_send(fixture.workload,
                  format_string("wait_in_epoll %ld", 1000 + measure_timeout_ms(run_scan, pid)));
    wait_for_call_age();
    fixture.tracer = tracer_attach(pid, ARGS("--patch", "always", "--sample", "0"));
    cr_expect_not(uses_hooks(fixture));
    cr_expect_leq(workload_receive(fixture.workload), MAX_DELAY_MS);
    workload_run_step(fixture.workload, "leak 10 100");
    wait_until(uses_hooks(fixture));
    workload_run_step(fixture.workload, "leak 10 100");
    expect_live(fixture_get_process(fixture), "leak", 2000, 20);
}

Test(blocked_threads, thread_in_vfork_stalls_no_other_and_hooks_are_retried) {
    struct fixture fixture = {.workload = workload_start_high_priority("blocking_calls", nullptr)};
    workload_run_step(fixture.workload, "start_vfork");
    workload_run_step(fixture.workload, "start_stall_monitor");
    run_explain(fixture.workload->pid);
    fixture.tracer = tracer_attach(fixture.workload->pid, ARGS("--fast"));
    workload_run_step(fixture.workload, "end_vfork");
    wait_until(uses_hooks(fixture));
    tracer_stop(fixture.tracer);
    cr_expect_leq(workload_run_step(fixture.workload, "get_max_stall_ms"), MAX_STALL_MS);
}

Test(blocked_threads, explain_does_not_stall_a_large_process) {
    struct workload *workload = workload_start_high_priority("blocking_calls", nullptr);
    workload_run_step(workload, "leak 1000000 256");
    workload_run_step(workload, "start_stall_monitor");
    struct child *child =
        unfreed_run(ARGS("explain", "-f", "json", "-p", format_string("%d", workload->pid)));
    cr_assert_eq(child->status, 0, "%s", child->err.text);
    cr_expect_leq(workload_run_step(workload, "get_max_stall_ms"), MAX_STALL_MS);
}

Test(blocked_threads, kernel_workers_are_not_paused) {
    struct workload *workload = workload_start("blocking_calls", nullptr);
    cr_assert(workload_run_step(workload, "start_kernel_worker"));
    expect_contains(read_file(format_string("/proc/%d/status", workload->pid)), "Threads:\t2\n");
    cr_expect_eq(pause_run_job(workload->pid, (struct pause_options){0}, count_threads, nullptr, nullptr), 1);
    run_hooks(workload->pid);
}

/* Lasts until the moving thread has had time for several iterations. */
static int check_long_pause(void *, struct pause *pause, struct error *error) {
    (void)usleep(200'000);
    return pause_check_consistency(pause, error);
}

Test(blocked_threads, thread_that_wakes_during_a_pause_is_stopped) {
    struct workload *workload = workload_start("blocking_calls", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--scan", "--max-pause", "none"));
    workload_run_step(workload, "start_moving_pointer 0");
    cr_expect_eq(pause_run_job(workload->pid, (struct pause_options){0}, check_long_pause, nullptr, nullptr),
                 0);
    for (int i = 0; i < 10; i++) {
        json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
        cr_expect_gt(json_get_real(process, "scan_pause_s"), 0);
        cr_expect_eq(count_unreachable_blocks(process, "move_pointer"), 0, "%s", process_describe(process));
    }
}

Test(blocked_threads, thread_that_cannot_be_trapped_invalidates_the_pause) {
    struct workload *workload = workload_start("blocking_calls", nullptr);
    workload_run_step(workload, "start_moving_pointer 1");
    /* A pause that finds the thread running stops it, and is consistent. */
    wait_until(pause_run_job(workload->pid, (struct pause_options){0}, check_long_pause, nullptr, nullptr) ==
               -EAGAIN);
    wait_until(pause_run_job(workload->pid, (struct pause_options){.purpose = PAUSE_TO_WRITE}, count_threads,
                             nullptr, nullptr) == -EAGAIN);
}
