/* The reachability scan's throughput, and its recall relative to valgrind's lost blocks. */
/* workloads: big_heap leak_patterns */
#include <stdio.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/recall.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int SCANS = 5;
constexpr int SEEDS = 3;

struct heap {
    const char *label, *variant;
    int mib, block_size;
    const char *sample;
};

static void measure_scan_speed(const struct heap *heap) {
    struct workload *workload = workload_new("big_heap", heap->variant);
    struct child *tracer =
        tracer_launch(workload, ARGS("--scan", "--sample", heap->sample, "--ring-size", "256M"));
    workload_run_step(workload, "build %d %d", heap->mib, heap->block_size);
    series speeds = {0};
    series cpu_speeds = {0};
    tracer_request_report(tracer);
    for (int i = 0; i < SCANS; i++) {
        double cpu_s = get_cpu_seconds(tracer->pid);
        const json_t *process = report_get_process(tracer_request_report(tracer), workload->pid);
        double gigabytes = (double)json_get_integer(process, "rss_bytes") / 1e9;
        array_push(&cpu_speeds, gigabytes / (get_cpu_seconds(tracer->pid) - cpu_s));
        array_push(&speeds, gigabytes / json_get_real(process, "scan_pause_s"));
        if (count_unreachable_blocks(process, "build") != 0)
            fail_test("false positive: the scan of %s reported a leak", heap->label);
    }
    print_target(format_string("%s [%s]", heap->label, format_number(series_get_median(&cpu_speeds))),
                 format_string("%s GB/s", series_format(&speeds)), "1 or more",
                 series_get_median(&speeds) >= 1);
    workload_finish(workload);
    tracer_read_final_report(tracer);
}

static void bench_speed(void) {
    static const struct heap heaps[] = {
        {"1 GiB in 4 KiB blocks", "glibc", 1024, 4096, "0"},
        {"the same under jemalloc", "jemalloc", 1024, 4096, "0"},
        {"256 MiB in 256 B blocks", "glibc", 256, 256, "0"},
        {"64 MiB in 64 B blocks", "glibc", 64, 64, "0"},
        {"256 MiB in 64 B blocks, sampled", "glibc", 256, 64, "512K"},
    };
    printf("\nresident memory over the pause of a scan: median (range) [over the CPU time of the whole "
           "report]\n");
    for (size_t i = 0; i < COUNT_OF(heaps); i++)
        measure_scan_speed(&heaps[i]);
}

static const char *const variants[] = {"glibc", "jemalloc", "musl", "tcmalloc", "mimalloc"};

struct recall_totals {
    long long lost_blocks;
    struct recall sums[COUNT_OF(variants)];
};

static void measure_pattern(const char *pattern, struct recall_totals *totals) {
    long long lost = 0;
    for (int seed = 1; seed <= SEEDS; seed++)
        lost += count_valgrind_lost_blocks(pattern, seed);
    totals->lost_blocks += lost;
    printf("%-10s %7lld", pattern, lost);
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        long long found = 0;
        for (int seed = 1; seed <= SEEDS; seed++) {
            struct recall one = measure_scan_recall(variants[i], pattern, seed);
            found += one.found_blocks;
            totals->sums[i].false_positives += one.false_positives;
        }
        totals->sums[i].found_blocks += found;
        printf(" %8.1f%%", 100.0 * (double)found / (double)lost);
    }
    printf("\n");
}

static void print_recall(const char *label, const struct recall_totals *totals) {
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const struct recall *sum = &totals->sums[i];
        double percent = 100.0 * (double)sum->found_blocks / (double)totals->lost_blocks;
        print_target(format_string("%s, %s", label, variants[i]),
                     format_string("%.1f%%, %lld false", percent, sum->false_positives),
                     i == 0 ? "95% or more, 0 false" : "0 false",
                     (i > 0 || percent >= 95) && sum->false_positives == 0);
    }
}

static void bench_recall(void) {
    static const char *const patterns[] = {"strings", "lists",   "cycles", "members",
                                           "vectors", "buffers", "threads"};
    printf("\nscan recall, relative to valgrind's lost blocks\n%-10s %7s", "shape", "lost");
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        printf(" %9s", variants[i]);
    printf("\n");
    struct recall_totals written = {0};
    struct recall_totals unwritten = {0};
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        measure_pattern(patterns[i], &written);
    measure_pattern("unwritten", &unwritten);
    print_recall("fully initialized blocks", &written);
    print_recall("mostly uninitialized blocks", &unwritten);
}

int main(int argc, char **argv) {
    if (is_benchmark_selected(argc, argv, "speed"))
        bench_speed();
    if (is_benchmark_selected(argc, argv, "recall"))
        bench_recall();
    return 0;
}
