/*
 * Worst cases for the inline hooks; peers.c compares their cost with other tools. Benchmarks: scale, blocks,
 * estimate, accuracy, switch, pause.
 */
/* workloads: hook_overhead random_paths variable_load */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int PAIRS = 4000000;
constexpr int COST_ROUNDS = 31;
constexpr int PAUSE_ROUNDS = 9;
constexpr int THREADS = 100;
constexpr int BLOCKS_PER_STEP = 100000;

/* A traced process and an identical untraced control. */
struct process_pair {
    struct fixture traced;
    struct workload *untraced;
};

struct row {
    const char *title;
    int threads;
    bool has_large_heap, scattered;
    int baseline_row; /* index of another row, or -1 */
    series added_ns;
};

static struct process_pair start_process_pair(int gigabytes) {
    struct process_pair processes = {fixture_attach("hook_overhead", nullptr, ARGS("--fast")),
                                     workload_start("hook_overhead", nullptr)};
    workload_run_step(processes.traced.workload, "grow_heap %d", gigabytes);
    workload_run_step(processes.untraced, "grow_heap %d", gigabytes);
    double live = (double)json_get_integer(fixture_get_process(processes.traced), "live_bytes") / GIB;
    if (live < gigabytes * 0.95 || live > gigabytes * 1.05)
        fail_test("expected %d GiB of live bytes, got %.2f GiB", gigabytes, live);
    return processes;
}

static double measure_pair_ns(struct workload *workload, const struct row *row) {
    return (double)workload_run_step(workload, "run_pairs %d %d %d", row->threads, PAIRS, row->scattered) /
           PAIRS / row->threads;
}

static void bench_scaling(void) {
    struct row rows[] = {
        {"1 thread", 1, false, false, -1, {0}},
        {"2 threads", 2, false, false, 0, {0}},
        {"1 thread, 10 GiB live", 1, true, false, 0, {0}},
        {"1 thread, 4,096 addresses", 1, false, true, -1, {0}},
        {"1 thread, 4,096 addresses, 10 GiB live", 1, true, true, 3, {0}},
    };
    const struct process_pair processes[] = {start_process_pair(0), start_process_pair(10)};
    for (int round = 0; round < COST_ROUNDS; round++) {
        for (size_t i = 0; i < COUNT_OF(rows); i++) {
            const struct process_pair *pair = &processes[rows[i].has_large_heap];
            double added =
                measure_pair_ns(pair->traced.workload, &rows[i]) - measure_pair_ns(pair->untraced, &rows[i]);
            array_push(&rows[i].added_ns, added);
        }
    }

    printf("--fast at 512K: CPU time added to a malloc and free, in ns\n");
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        printf("  %-42s %s\n", rows[i].title, series_format(&rows[i].added_ns));
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].baseline_row < 0)
            continue;
        double ratio =
            series_get_median(&rows[i].added_ns) / series_get_median(&rows[rows[i].baseline_row].added_ns);
        print_target(format_string("--fast, %s", rows[i].title), format_string("%.2f times", ratio),
                     "1.5 times", ratio <= 1.5);
    }
    for (size_t i = 0; i < COUNT_OF(processes); i++) {
        fixture_finish(processes[i].traced);
        workload_finish(processes[i].untraced);
    }
}

/* Nearly all the retained blocks are tracked, even when sampling. */
static void bench_many_blocks(void) {
    static const long counts[] = {0, 200000, 600000};
    static const char *const sizes[] = {"0", "1K"};
    const struct row row = {.threads = 1, .scattered = true};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct process_pair processes = {
            fixture_attach("hook_overhead", nullptr,
                           ARGS("--patch", "always", "--sample", sizes[i], "--top", "1")),
            workload_start("hook_overhead", nullptr)};
        double added[COUNT_OF(counts)];
        printf("--sample %s: CPU time added to a malloc and free of 4,096 addresses, in ns\n", sizes[i]);
        for (size_t k = 0, live_count = 0; k < COUNT_OF(counts); k++) {
            for (; (long)live_count < counts[k]; live_count += BLOCKS_PER_STEP) {
                workload_run_step(processes.traced.workload, "hold %d %d", BLOCKS_PER_STEP, i ? 2500 : 100);
                (void)tracer_request_report(processes.traced.tracer);
            }
            series costs = {0};
            for (int round = 0; round < PAUSE_ROUNDS; round++)
                array_push(&costs, measure_pair_ns(processes.traced.workload, &row) -
                                       measure_pair_ns(processes.untraced, &row));
            added[k] = series_get_median(&costs);
            printf("  %9ld blocks tracked   %s, %lld events dropped so far\n", counts[k],
                   series_format(&costs),
                   json_get_integer(tracer_request_report(processes.traced.tracer), "dropped.events"));
        }
        print_target(format_string("--sample %s, 600,000 vs 200,000 blocks", sizes[i]),
                     format_string("%.2f times", added[2] / added[1]), "2 times", added[2] <= 2 * added[1]);
        tracer_stop(processes.traced.tracer);
        workload_finish(processes.traced.workload);
        workload_finish(processes.untraced);
    }
}

static double measure_step_cpu_ns(struct workload *workload, const char *step) {
    double before = get_cpu_seconds(workload->pid);
    workload_run_step(workload, "%s", step);
    return (get_cpu_seconds(workload->pid) - before) * 1e9;
}

/* With one busy thread, overhead_percent is a fraction of the time since the previous report. */
static void bench_overhead_estimate(void) {
    static const struct {
        const char *workload, *step, *sample;
    } cases[] = {{"hook_overhead", "run_pairs 1 4000000 0", "0"},
                 {"hook_overhead", "run_pairs 1 4000000 1", "0"},
                 {"hook_overhead", "run_pairs 1 20000000 1", "4K"},
                 {"hook_overhead", "run_pairs 1 40000000 1", "512K"},
                 {"random_paths", "exchange 0 1000000 1000 1", "0"},
                 {"random_paths", "exchange 0 2000000 50000 1", "1K"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct process_pair processes = {
            fixture_attach(cases[i].workload, nullptr,
                           ARGS("--patch", "always", "--sample", cases[i].sample, "--top", "1")),
            workload_start(cases[i].workload, nullptr)};
        series ratios = {0};
        for (int round = 0; round < PAUSE_ROUNDS; round++) {
            double untraced_ns = measure_step_cpu_ns(processes.untraced, cases[i].step);
            double start_s = json_get_real(tracer_request_report(processes.traced.tracer), "elapsed_s");
            double added_ns = measure_step_cpu_ns(processes.traced.workload, cases[i].step) - untraced_ns;
            json_t *report = tracer_request_report(processes.traced.tracer);
            double reported_ns = json_get_real(report, "processes.0.overhead_percent") * 1e7 *
                                 (json_get_real(report, "elapsed_s") - start_s);
            array_push(&ratios, reported_ns / added_ns);
        }
        print_target(format_string("reported cost, %s, --sample %s", cases[i].step, cases[i].sample),
                     format_string("%.2f of the measured", series_get_median(&ratios)), "0.67 to 1.33",
                     fabs(series_get_median(&ratios) - 1) <= 1.0 / 3);
        tracer_stop(processes.traced.tracer);
        workload_finish(processes.traced.workload);
        workload_finish(processes.untraced);
    }
}

/* Uses the default tracing options. */
static void bench_accuracy(void) {
    const long seconds = 30, bytes_per_ms = 102;
    struct workload *workload = workload_start("variable_load", nullptr);
    struct child *tracer =
        tracer_start(ARGS("-f", "json", "-i", "1h", "-p", format_string("%d", workload->pid)));
    workload_run_step(workload, "serve %ld %ld", seconds, bytes_per_ms);
    const json_t *report = tracer_stop(tracer);
    if (strcmp(json_get_string(report, "findings.0.culprit.function"), "lose") != 0)
        fail_test("the first finding is not the leak");
    double size =
        json_get_real(report, "findings.0.live_bytes") / (double)(seconds * 1000 * bytes_per_ms) - 1;
    double rate = json_get_real(report, "findings.0.growth_bytes_per_s") / (double)(1000 * bytes_per_ms) - 1;
    print_target("100 KiB/s leak at 1M calls/s, after 30 s",
                 format_string("size %+.0f%%, rate %+.0f%%", 100 * size, 100 * rate), "25%",
                 fmax(fabs(size), fabs(rate)) <= 0.25);
    workload_finish(workload);
}

static void bench_switch_time(void) {
    series times = {0};
    for (int round = 0; round < PAUSE_ROUNDS; round++) {
        struct workload *workload = workload_start("variable_load", nullptr);
        struct child *tracer =
            tracer_start(ARGS("-f", "json", "-i", "1h", "-p", format_string("%d", workload->pid)));
        double start_s = get_wall_seconds();
        workload_run_step(workload, "set_busy 1");
        child_wait_for_text(tracer, &tracer->err, "is patched");
        array_push(&times, (get_wall_seconds() - start_s) * 1e3);
        workload_run_step(workload, "set_busy 0");
        tracer_stop(tracer);
        workload_finish(workload);
    }
    print_target("delay until inline hooks in a busy process", format_string("%s ms", series_format(&times)),
                 "250 ms", series_get_median(&times) <= 250);
}

static double read_longest_gap_ms(struct workload *workload) {
    return (double)workload_run_step(workload, "get_max_gap") / 1e6;
}

/* Measured by one of the target's threads, so other scheduling delays are included. */
static void bench_pause_times(void) {
    series attach = {0}, detach = {0};
    for (int round = 0; round < PAUSE_ROUNDS; round++) {
        struct workload *workload = workload_start("hook_overhead", nullptr);
        workload_run_step(workload, "start_threads %d", THREADS);
        (void)read_longest_gap_ms(workload);
        struct child *tracer = tracer_attach(workload->pid, ARGS("--fast"));
        array_push(&attach, read_longest_gap_ms(workload));
        tracer_stop(tracer);
        array_push(&detach, read_longest_gap_ms(workload));
        workload_finish(workload);
    }
    print_target("--fast, pause at attach, 100 threads", format_string("%s ms", series_format(&attach)),
                 "20 ms", series_get_median(&attach) <= 20);
    print_target("--fast, pause at detach, 100 threads", format_string("%s ms", series_format(&detach)),
                 "20 ms", series_get_median(&detach) <= 20);
}

int main(int argc, char **argv) {
    require_root();
    if (is_benchmark_selected(argc, argv, "scale"))
        bench_scaling();
    if (is_benchmark_selected(argc, argv, "blocks"))
        bench_many_blocks();
    if (is_benchmark_selected(argc, argv, "estimate"))
        bench_overhead_estimate();
    if (is_benchmark_selected(argc, argv, "accuracy"))
        bench_accuracy();
    if (is_benchmark_selected(argc, argv, "switch"))
        bench_switch_time();
    if (is_benchmark_selected(argc, argv, "pause"))
        bench_pause_times();
    return 0;
}
