/* `unfreed explain` on large heaps of small blocks, each pointing to the previous and to a random block. */
/* workloads: big_heap */
#include <stdio.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int RUNS = 3;
constexpr int BLOCK_BYTES = 64;
constexpr int LARGE_MIB = 1024;

struct cost {
    series wall_s, cpu_s, pause_s, peak_bytes;
    long block_count;
};

static struct cost measure_explain(const char *variant, int mib) {
    require_root();
    struct workload *workload = workload_start("big_heap", variant);
    struct cost cost = {.block_count = workload_run_step(workload, "build %d %d", mib, BLOCK_BYTES)};
    for (int i = 0; i < RUNS; i++) {
        double start_s = get_wall_seconds();
        struct child *run = unfreed_run(
            ARGS("explain", "-p", format_string("%d", workload->pid), "-f", "json", "--max-pause", "none"));
        array_push(&cost.wall_s, get_wall_seconds() - start_s);
        const json_t *explanation = report_parse(run->out.text);
        if (json_get_integer(explanation, "holders.0.retained_blocks") != cost.block_count ||
            json_get_integer(explanation, "unreachable_blocks"))
            fail_test("expected one holder with all %ld list blocks: %s", cost.block_count, run->out.text);
        array_push(&cost.cpu_s, run->cpu_s);
        array_push(&cost.pause_s, json_get_real(explanation, "pause_s"));
        array_push(&cost.peak_bytes, (double)run->peak_rss);
    }
    workload_finish(workload);
    return cost;
}

static void run_benchmark(const char *variant) {
    printf("\n1 GiB in blocks of %d bytes, under %s: median (range)\n", BLOCK_BYTES, variant);
    struct cost small = measure_explain(variant, LARGE_MIB / 10);
    struct cost large = measure_explain(variant, LARGE_MIB);
    double peak = series_get_median(&large.peak_bytes);
    double ratio = series_get_median(&large.cpu_s) / series_get_median(&small.cpu_s);
    print_target(format_string("total seconds [CPU: %s]", format_number(series_get_median(&large.cpu_s))),
                 series_format(&large.wall_s), "10 or less", series_get_median(&large.wall_s) <= 10);
    print_target("pause, seconds", series_format(&large.pause_s), "under 1",
                 series_get_median(&large.pause_s) < 1);
    print_target("tracer bytes per block", format_number(peak / (double)large.block_count), "under 40",
                 peak < 40.0 * (double)large.block_count);
    print_target("tracer memory, MiB", format_number(peak / MIB), "within --max-memory, 1024", peak <= GIB);
    print_target("CPU time relative to a heap of 10% the size", format_number(ratio), "about 10 (12 or less)",
                 ratio <= 12);
}

int main(int argc, char **argv) {
    static const char *const variants[] = {"glibc", "jemalloc"};
    for (size_t i = 0; i < COUNT_OF(variants); i++)
        if (is_benchmark_selected(argc, argv, variants[i]))
            run_benchmark(variants[i]);
    return 0;
}
