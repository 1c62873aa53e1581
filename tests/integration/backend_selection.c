/* Default backend selection: probes at low overhead, then inline hooks with load-dependent sampling. */
/* workloads: process_tree variable_load */
#include <math.h>
#include <sys/ptrace.h>

#include "support/harness.h"
#include "support/rng.h"

static struct fixture attach_with_defaults(const char *variant, const char *const *options) {
    struct workload *workload = workload_start_high_priority("variable_load", variant);
    const char *const *base_options =
        ARGS("-f", "json", "-i", "1h", "-p", format_string("%d", workload->pid));
    return (struct fixture){workload, tracer_start(args_join(base_options, options))};
}

static json_t *get_current_process(struct fixture fixture) {
    return report_get_process(tracer_request_report(fixture.tracer), fixture.workload->pid);
}

static bool has_backend_and_mode(struct fixture fixture, const char *backend, const char *mode) {
    json_t *process = get_current_process(fixture);
    return strcmp(json_get_string(process, "backend"), backend) == 0 &&
           strcmp(json_get_string(process, "mode"), mode) == 0;
}

Test(backend_selection, low_allocation_rate_is_not_patched) {
    struct fixture fixture = attach_with_defaults(nullptr, nullptr);
    workload_run_step(fixture.workload, "leak 100 300");
    cr_expect(has_backend_and_mode(fixture, "probes", "exact"));
    expect_live(report_get_process(tracer_stop(fixture.tracer), fixture.workload->pid), "leak", 30000, 100);
    cr_expect_null(strstr(read_file(format_string("/proc/%d/maps", fixture.workload->pid)), "unfreed"));
}

Test(backend_selection, high_allocation_rate_switches_to_hooks_and_logs_once) {
    struct fixture fixture = attach_with_defaults(nullptr, nullptr);
    workload_run_step(fixture.workload, "leak 100 300");
    workload_run_step(fixture.workload, "set_busy 1");
    child_wait_for_text(fixture.tracer, &fixture.tracer->err, "--patch never disables");
    wait_until(has_backend_and_mode(fixture, "gate", "fast"));
    workload_run_step(fixture.workload, "set_busy 0");
    wait_until(has_backend_and_mode(fixture, "gate", "exact"));
    workload_run_step(fixture.workload, "leak 100 300");
    json_t *process = report_get_process(tracer_stop(fixture.tracer), fixture.workload->pid);
    expect_live(process, "leak", 60000, 200);
    cr_expect_not_null(find_warning(process, "was_sampled"));
    cr_expect_eq(count_occurrences(fixture.tracer->err.text, "is patched"), 1);
    cr_expect_null(strstr(fixture.tracer->err.text, "page faults"));
    workload_finish(fixture.workload);
}

Test(backend_selection, command_uses_hooks_in_exact_mode) {
    require_root();
    struct child *tracer = unfreed_run(
        ARGS("-f", "json", "-i", "1h", "--", workload_get_path("process_tree", nullptr), "5", "100"));
    json_t *process = json_get_field(report_parse(tracer->out.text), "processes.0");
    cr_expect_str_eq(json_get_string(process, "backend"), "gate");
    cr_expect_str_eq(json_get_string(process, "mode"), "exact");
    expect_live(process, "leak_blocks", 500, 5);
}

Test(backend_selection, hook_failure_falls_back_to_faults_with_warning) {
    struct fixture fixture = attach_with_defaults(nullptr, nullptr);
    /* Simulates a debugger that never stops the target. */
    cr_assert_eq(ptrace(PTRACE_SEIZE, fixture.workload->pid, nullptr, nullptr), 0);
    workload_run_step(fixture.workload, "set_busy 1");
    child_wait_for_text(fixture.tracer, &fixture.tracer->err, "page faults are traced instead");
    json_t *process = get_current_process(fixture);
    cr_expect_str_eq(json_get_string(process, "mode"), "faults");
    expect_contains(json_get_string(find_warning(process, "over_budget"), "message"), "debugg");
}

static long long get_dropped_event_count(struct fixture fixture) {
    return json_get_integer(tracer_request_report(fixture.tracer), "dropped.events");
}

/*
 * Allocates and frees blocks before, during and after each mode switch. The tracer may drop events until it
 * samples a busy target, so each phase continues until 10 rounds in its expected mode have dropped none.
 */
static void run_schedule(const char *variant, uint64_t seed) {
    constexpr int BLOCK = 4096;
    struct rng rng = {seed};
    struct fixture fixture = attach_with_defaults(variant, nullptr);
    double leaked = 0, delivered = 0; /* delivered excludes the rounds in which events were dropped */
    for (int phase = 0; phase < 3; phase++) {
        bool busy = phase != 1;
        workload_run_step(fixture.workload, "hold %d %d", 200, (int)rng_next_log_uniform(&rng, 16, 100000));
        workload_run_step(fixture.workload, "set_busy %d", busy);
        int rounds_left = 10;
        for (uint64_t deadline = get_deadline_ns(); rounds_left;
             poll_or_time_out(deadline, "a change of mode")) {
            long long dropped_count = get_dropped_event_count(fixture);
            int count = (int)rng_next_below(&rng, 200);
            workload_run_step(fixture.workload, "hold %d %d", 20,
                              (int)rng_next_log_uniform(&rng, 16, 100000));
            workload_run_step(fixture.workload, "leak %d %d", count, BLOCK);
            workload_run_step(fixture.workload, "release %d", (int)rng_next_below(&rng, 30));
            leaked += count * BLOCK;
            if (get_dropped_event_count(fixture) != dropped_count)
                continue;
            delivered += count * BLOCK;
            rounds_left -= rounds_left < 10 || has_backend_and_mode(fixture, "gate", busy ? "fast" : "exact");
        }
    }
    workload_run_step(fixture.workload, "set_busy 0");
    cr_assert_eq(workload_run_step(fixture.workload, "release %d", 1 << 20), 0);
    json_t *report = tracer_stop(fixture.tracer),
           *process = report_get_process(report, fixture.workload->pid);
    expect_live(process, "hold", 0, 0);
    expect_live(process, "churn", 0, 0);
    /* The report omits the error of intervals without samples; the largest sample interval bounds it. */
    double sample_bytes = fmax(json_get_real(process, "sample_bytes"), 1 << 16);
    double estimate = (double)sum_matching_sites(process, "heap", "leak").bytes;
    cr_expect_lt(estimate, leaked + 6 * sqrt(leaked * sample_bytes),
                 "the estimate is %.0f bytes; %.0f were leaked", estimate, leaked);
    cr_expect_gt(estimate, delivered - 6 * sqrt(delivered * sample_bytes),
                 "the estimate is %.0f bytes; at least %.0f were delivered", estimate, delivered);
    workload_finish(fixture.workload);
}

Test(backend_selection, mode_switch_loses_no_frees_glibc) {
    run_schedule("glibc", 1);
}

Test(backend_selection, mode_switch_loses_no_frees_jemalloc) {
    run_schedule("jemalloc", 2);
}
