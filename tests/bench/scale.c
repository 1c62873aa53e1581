/* How the tracer scales with the number of processes and stacks. Benchmarks: processes, probes, stacks. */
/* workloads: branches idle_children */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

struct scaling_result {
    double pair_ns, tracer_s, exit_s;
    long long traced;
    double reported_percent, measured_percent;
};

static double measure_pair_ns(struct workload *workload, int pairs) {
    series costs = {0};
    for (int round = 0; round < 5; round++)
        array_push(&costs, (double)workload_run_step(workload, "run_pairs %d", pairs) / pairs);
    return series_get_median(&costs);
}

static struct scaling_result trace_many_processes(int children, int pairs, const char *const *options) {
    struct workload *workload = workload_start("idle_children", nullptr);
    double untraced_ns = measure_pair_ns(workload, pairs);
    workload_run_step(workload, "fork_children %d", children);
    struct child *tracer = tracer_attach(workload->pid, args_join(ARGS("--follow", "--top", "1"), options));
    (void)tracer_request_report(tracer);
    double start_s = get_wall_seconds(), cpu_s = get_cpu_seconds(workload->pid);
    struct scaling_result result = {.pair_ns = measure_pair_ns(workload, pairs)};
    cpu_s = fmax(get_cpu_seconds(workload->pid) - cpu_s, get_wall_seconds() - start_s);
    result.measured_percent = 100 * (result.pair_ns - untraced_ns) * 5 * pairs / 1e9 / cpu_s;
    json_t *report = tracer_request_report(tracer);
    result.traced = (long long)json_array_size(json_get_field(report, "processes"));
    result.reported_percent = json_get_real(report_get_process(report, workload->pid), "overhead_percent");
    start_s = get_wall_seconds();
    (void)tracer_stop(tracer);
    result.exit_s = get_wall_seconds() - start_s;
    result.tracer_s = tracer->cpu_s;
    workload_finish(workload);
    printf("  %5lld processes: %8s ns per pair, %6.2f s of tracer CPU, %6.2f s to detach\n", result.traced,
           format_number(result.pair_ns), result.tracer_s, result.exit_s);
    return result;
}

static void bench_many_processes(void) {
    const char *const *exact_hook = ARGS("--patch", "always", "--sample", "0");
    struct scaling_result baseline = trace_many_processes(0, 2000000, exact_hook);
    struct scaling_result hundred = trace_many_processes(100, 2000000, exact_hook);
    struct scaling_result thousand = trace_many_processes(1000, 2000000, exact_hook);
    double calls = thousand.pair_ns / baseline.pair_ns;
    double tracer = (thousand.tracer_s - baseline.tracer_s) / (hundred.tracer_s - baseline.tracer_s);
    print_target("inline hook cost, 1,000 processes vs 1", format_string("%.2f times", calls), "about 1",
                 calls < 1.25);
    print_target("tracer CPU, 1,000 processes vs 100", format_string("%.1f times", tracer), "about 10",
                 tracer < 13);
}

static void bench_shared_probes(void) {
    struct scaling_result result = trace_many_processes(200, 10000, nullptr);
    print_target("reported slowdown on probes, 200 processes",
                 format_string("%.0f%% of a true %.0f%%", result.reported_percent, result.measured_percent),
                 "within a third",
                 fabs(result.reported_percent - result.measured_percent) < result.measured_percent / 3);
}

static void measure_peak_memory(const char *limit, double limit_mib, const char *patch) {
    constexpr int STACKS = 1000000;
    constexpr int BATCH = 5000;
    struct fixture fixture = fixture_attach(
        "branches", nullptr,
        ARGS("--max-memory", limit, "--patch", patch, "--sample", "0", "-i", "2s", "-f", "text", "-o",
             "/dev/null", "--record", get_temp_path(format_string("%s-%s", limit, patch)), "--listen", "0"));
    for (int first = 0; first < STACKS; first += BATCH)
        workload_run_step(fixture.workload, "leak_from_stacks %d %d 6", first, BATCH);
    fixture_finish(fixture);
    double peak_mib = (double)fixture.tracer->peak_rss / MIB;
    print_target(format_string("peak with a million stacks, %s, --patch %s", limit, patch),
                 format_string("%.0f MiB", peak_mib), "within the limit", peak_mib <= limit_mib);
}

static void bench_many_stacks(void) {
    for (const char *const *patch = ARGS("never", "always"); *patch; patch++) {
        measure_peak_memory("200M", 200, *patch);
        measure_peak_memory("1G", 1024, *patch);
    }
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } benchmarks[] = {
        {"processes", bench_many_processes}, {"probes", bench_shared_probes}, {"stacks", bench_many_stacks}};
    setenv("UNFREED_TEST_TIMEOUT", "600", false);
    printf("\nmany processes and stacks\n");
    for (size_t i = 0; i < COUNT_OF(benchmarks); i++)
        if (is_benchmark_selected(argc, argv, benchmarks[i].name))
            benchmarks[i].run();
    return 0;
}
