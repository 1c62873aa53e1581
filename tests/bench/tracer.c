/* The tracer's throughput and resource use. Benchmarks: flat-out, start-up, drain, latency, idle, blocks. */
/* workloads: basic loop */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "proc/process.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/memleak.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int ROUNDS = 5;

static void print_drop_counts(const char *label, const json_t *report) {
    long long events = json_get_integer(report, "dropped.events"),
              stacks = json_get_integer(report, "dropped.stacks");
    print_target(label, format_string("%lld dropped, %lld shortened", events, stacks), "none",
                 events + stacks == 0);
}

static void bench_max_rate(void) {
    struct fixture fixture = fixture_attach("loop", nullptr, ARGS("-i", "5s"));
    long millions = 0;
    for (double end = get_wall_seconds() + 60; get_wall_seconds() < end; millions++)
        workload_run_step(fixture.workload, "run_pairs 1 1000000");
    print_drop_counts(format_string("one busy thread for 60 s, %ld million pairs", millions),
                      tracer_stop(fixture.tracer));
    fixture_finish(fixture);
}

static void trace_command(const char *label, const char *const *command, const char *const *environment) {
    struct child *tracer = child_run(args_join(tracer_build_command(ARGS("--top", "1", "--")), command),
                                     &(struct child_options){.environment = environment});
    if (tracer->status != 0)
        fail_test("%s failed%s", label, children_describe());
    print_drop_counts(label, tracer_read_final_report(tracer));
}

static void bench_start_up(void) {
    trace_command("python3 starting up, with PYTHONMALLOC=malloc",
                  ARGS("/usr/bin/python3", "-c", "import argparse, asyncio, decimal, json, unittest"),
                  ARGS("PYTHONMALLOC=malloc"));
    const char *source = get_temp_path("Hello.java");
    write_file(source,
               "class Hello { public static void main(String[] words) { System.out.println(1); } }\n");
    trace_command("a JVM starting up and compiling a class", ARGS(require_program("java"), source), nullptr);
}

/* The ring fills while the tracer is stopped, so the CPU time afterwards covers only the drain path. */
static void bench_ring_drain(void) {
    constexpr int PAIRS = 100000;
    struct fixture fixture = fixture_attach("loop", nullptr, ARGS("--ring-size", "512M"));
    series rates = {0};
    for (int round = 0; round <= ROUNDS; round++) {
        child_signal(fixture.tracer, SIGSTOP);
        workload_run_step(fixture.workload, "run_pairs 1 %d", PAIRS);
        double before = get_cpu_seconds(fixture.tracer->pid);
        child_signal(fixture.tracer, SIGCONT);
        fixture_get_process(fixture);
        if (round > 0)
            array_push(&rates, 2 * PAIRS / 1e6 / (get_cpu_seconds(fixture.tracer->pid) - before));
    }
    print_target("drain path, million events per CPU second", series_format(&rates), "1 or more",
                 series_get_median(&rates) >= 1);
    fixture_finish(fixture);
}

static void measure_start_and_stop(struct workload *workload, series *start, series *stop) {
    double start_s = get_wall_seconds();
    struct child *tracer = tracer_start(ARGS("-f", "json", "-p", format_string("%d", workload->pid)));
    array_push(start, (get_wall_seconds() - start_s) * 1e3);
    workload_run_step(workload, "leak 100 100");
    start_s = get_wall_seconds();
    tracer_stop(tracer);
    array_push(stop, (get_wall_seconds() - start_s) * 1e3);
}

static void bench_latency(void) {
    memleak_prepare();
    struct workload *workload = workload_start("basic", nullptr);
    series peer = {0}, start = {0}, stop = {0};
    for (int round = 0; round < ROUNDS; round++) {
        double start_s = get_wall_seconds();
        struct child *memleak = memleak_attach(workload->pid);
        array_push(&peer, (get_wall_seconds() - start_s) * 1e3);
        memleak_stop(memleak);

        measure_start_and_stop(workload, &start, &stop);
    }
    double limit = series_get_median(&peer) / 4;
    printf("  %-52s %s\n", "memleak-bpfcc's start-up, ms", series_format(&peer));
    print_target("start to `tracing`, ms", series_format(&start), "25% of memleak-bpfcc's",
                 series_get_median(&start) < limit);
    print_target("Ctrl-C to exit, ms", series_format(&stop), "25% of memleak-bpfcc's",
                 series_get_median(&stop) < limit);

    series perf_start = {0}, perf_stop = {0};
    setenv("UNFREED_KERNEL_LACKS", "multi", true);
    for (int round = 0; round < ROUNDS; round++)
        measure_start_and_stop(workload, &perf_start, &perf_stop);
    unsetenv("UNFREED_KERNEL_LACKS");
    printf("  %-52s %s\n", "Ctrl-C to exit without multi links, ms", series_format(&perf_stop));
    workload_finish(workload);
}

/* Measures over three reports at the default interval. */
static void bench_idle(void) {
    struct fixture fixture = fixture_attach("basic", nullptr, ARGS("-i", "5s"));
    workload_run_step(fixture.workload, "leak 100 100");
    tracer_read_report(fixture.tracer);
    double cpu = get_cpu_seconds(fixture.tracer->pid), wall = get_wall_seconds();
    for (int report = 0; report < 3; report++)
        tracer_read_report(fixture.tracer);
    double percent = (get_cpu_seconds(fixture.tracer->pid) - cpu) / (get_wall_seconds() - wall) * 100;
    print_target("tracer's CPU with an idle target", format_string("%.3f%% of a core", percent), "under 0.5%",
                 percent < 0.5);
    fixture_finish(fixture);
}

static double read_anonymous_bytes(pid_t pid) {
    struct process_status status = {0};
    (void)process_read_status(pid, &status);
    return (double)status.anonymous_bytes;
}

/* Sums the memlock field in the fdinfo of each BPF map descriptor. */
static double read_bpf_map_bytes(pid_t pid) {
    const char *sum = "cat /proc/$0/fdinfo/* | awk '/^map_type/ { map = 1 } /^pos/ { map = 0 } "
                      "map && /^memlock/ { sum += $2 } END { printf \"%.0f\", sum }'";
    return strtod(child_check_output(ARGS("sh", "-c", sum, format_string("%d", pid))), nullptr);
}

static void bench_many_blocks(void) {
    constexpr int BLOCKS = 10000000;
    constexpr int BATCH = 100000;
    struct fixture fixture =
        fixture_attach("basic", nullptr, ARGS("--max-blocks", "12000000", "--max-memory", "2G"));
    pid_t pid = fixture.tracer->pid;
    double heap = read_anonymous_bytes(pid), fixed = read_bpf_map_bytes(pid);
    for (int batch = 0; batch < BLOCKS / BATCH; batch++)
        workload_run_step(fixture.workload, "leak %d 8", BATCH);
    long long live = json_get_integer(fixture_get_process(fixture), "live_blocks");
    heap = (read_anonymous_bytes(pid) - heap) / BLOCKS;
    print_target("10 million live blocks, with the limit raised", format_string("%lld counted", live), "all",
                 live == BLOCKS);
    print_target("tracer memory per block", format_string("%.1f bytes", heap), "64 or less", heap <= 64);
    printf("  %-52s %.1f bytes, and %.0f MiB from the start\n", "kernel memory per block",
           (read_bpf_map_bytes(pid) - fixed) / BLOCKS, fixed / MIB);
    fixture_finish(fixture);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } benchmarks[] = {{"flat-out", bench_max_rate}, {"start-up", bench_start_up},
                      {"drain", bench_ring_drain},  {"latency", bench_latency},
                      {"idle", bench_idle},         {"blocks", bench_many_blocks}};
    printf("\nthe tracer: median (range)\n");
    for (size_t i = 0; i < COUNT_OF(benchmarks); i++)
        if (is_benchmark_selected(argc, argv, benchmarks[i].name))
            benchmarks[i].run();
    return 0;
}
