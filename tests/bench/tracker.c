/* Speed, memory use and scaling of the allocation tracker and growth analysis, without the kernel. */
#include <malloc.h>

#include "analysis/growth.h"
#include "base/clock.h"
#include "proc/process.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/rng.h"
#include "tracker/tracker.h"

constexpr int DEPTH = 16;
constexpr int SITES = 1000;
constexpr int THREADS = 4;

constexpr uint64_t GENERATION_NS = 5 * NS_PER_S;

static double get_own_cpu_s(void) {
    return get_cpu_seconds(getpid());
}

/* Returns resident anonymous memory, which includes allocator overhead. */
static double get_resident_bytes(void) {
    struct process_status status = {0};
    (void)process_read_status(getpid(), &status);
    return (double)status.anonymous_bytes;
}

static void add_allocation(struct process_allocations *allocations, uint64_t block_index, uint64_t site,
                           uint64_t tid, uint64_t time_ns) {
    uint64_t locations[DEPTH] = {site};
    (void)allocations_add(allocations, &(struct allocation){.address = 48 * (block_index + 1),
                                                            .size = 40,
                                                            .time_ns = time_ns,
                                                            .tid = (int32_t)tid + 1,
                                                            .thread_name = "worker",
                                                            .locations = locations,
                                                            .location_count = DEPTH});
}

static double measure_report_ms(struct tracker *tracker, struct growth *growth, uint64_t now_ns) {
    double start_s = get_own_cpu_s();
    scoped(snapshot_unref) struct snapshot *snapshot = tracker_take_snapshot(tracker, now_ns);
    for (size_t i = 0; i < snapshot->process_count; i++)
        for (size_t j = 0; j < snapshot->processes[i].site_count; j++)
            snapshot->processes[i].sites[j].id = snapshot->processes[i].sites[j].stack.locations[0];
    if (growth)
        growth_classify(growth, snapshot);
    return (get_own_cpu_s() - start_s) * 1e3;
}

static struct tracker *create_tracker(void) {
    return tracker_new(&(struct tracker_options){.generation_ns = GENERATION_NS});
}

/* Each pair frees a random live block, which is the worst case for the CPU caches. */
static void bench_events(void) {
    constexpr int PAIRS = 2000000;
    static const uint64_t live_counts[] = {100, 1000000};
    for (size_t i = 0; i < COUNT_OF(live_counts); i++) {
        scoped(tracker_free) struct tracker *tracker = create_tracker();
        struct process_allocations *allocations = tracker_open_process(tracker, 1, 0, 0);
        for (uint64_t block = 0; block < live_counts[i]; block++)
            add_allocation(allocations, block, block % SITES, 0, 0);
        struct rng rng = {1};
        double start_s = get_own_cpu_s();
        for (uint64_t pair = 0; pair < PAIRS; pair++) {
            uint64_t block = rng_next_below(&rng, live_counts[i]);
            allocations_release_block(allocations, 48 * (block + 1));
            add_allocation(allocations, block, rng_next_below(&rng, SITES), pair % THREADS, 2000 * pair);
        }
        double millions = 2 * PAIRS / (get_own_cpu_s() - start_s) / 1e6;
        print_target(format_string("events per second, with %lu live blocks", live_counts[i]),
                     format_string("%.1f million", millions), "over 1 million", millions > 1);
    }
}

struct fill_result {
    double ns, bytes, report_ms;
};

/* The blocks are allocated over one minute, across all sites and threads. */
static struct fill_result fill_tracker(uint64_t block_count) {
    (void)malloc_trim(0);
    double base = get_resident_bytes();
    double start_s = get_own_cpu_s();
    scoped(tracker_free) struct tracker *tracker = create_tracker();
    struct process_allocations *allocations = tracker_open_process(tracker, 1, 0, 0);
    for (uint64_t block = 0; block < block_count; block++)
        add_allocation(allocations, block, block % SITES, block / SITES % THREADS,
                       60 * NS_PER_S / block_count * block);
    struct fill_result result = {.ns = (get_own_cpu_s() - start_s) / (double)block_count * 1e9,
                                 .bytes = (get_resident_bytes() - base) / (double)block_count};
    series reports = {0};
    for (int i = 0; i < 5; i++)
        array_push(&reports, measure_report_ms(tracker, nullptr, 60 * NS_PER_S));
    result.report_ms = series_get_median(&reports);
    free(reports.items);
    return result;
}

static void bench_scaling(void) {
    struct fill_result small = fill_tracker(1000000);
    struct fill_result large = fill_tracker(10000000);
    print_target("bytes per block, at 1 and 10 million",
                 format_string("%.1f, %.1f", small.bytes, large.bytes), "64 or less",
                 fmax(small.bytes, large.bytes) <= 64);
    print_target("ns per block, at 1 and 10 million", format_string("%.0f, %.0f", small.ns, large.ns),
                 "within 2 times", large.ns < 2 * small.ns);
    print_target("ms per report of 1,000 sites, at 1 and 10 million",
                 format_string("%.1f, %.1f", small.report_ms, large.report_ms), "within 2 times",
                 large.report_ms < 2 * small.report_ms);
}

/* Each site has a few live blocks, and 1% of the sites keep growing. */
static void bench_many_sites(void) {
    constexpr int MANY_SITES = 100000;
    (void)malloc_trim(0);
    scoped(tracker_free) struct tracker *tracker = create_tracker();
    scoped(growth_free) struct growth *growth = growth_new();
    struct process_allocations *allocations = tracker_open_process(tracker, 1, 0, 0);
    uint64_t block = 0;
    series reports = {0};
    size_t base = mallinfo2().uordblks + mallinfo2().hblkhd;
    for (uint64_t generation = 0; generation < 20; generation++) {
        for (uint64_t site = 0; site < MANY_SITES; site += generation < 2 ? 1 : 100)
            add_allocation(allocations, block++, site, 0, generation * GENERATION_NS);
        array_push(&reports, measure_report_ms(tracker, growth, (generation + 1) * GENERATION_NS));
    }
    printf("  %-52s %s\n", "ms per classified report of 100,000 sites", series_format(&reports));
    printf("  %-52s %zu\n", "bytes per site, its history included",
           (mallinfo2().uordblks + mallinfo2().hblkhd - base) / MANY_SITES);
    free(reports.items);
}

/* One hour at 5,000 blocks, 50 threads and 10 processes per second. Each block is freed after 20 s. */
static void bench_churn(void) {
    scoped(tracker_free) struct tracker *tracker = create_tracker();
    scoped(growth_free) struct growth *growth = growth_new();
    struct process_allocations *server = tracker_open_process(tracker, 1, 0, 0);
    double warm = 0;
    for (uint64_t block = 0; block < 3600 * 5000; block++) {
        uint64_t now_ns = block * (NS_PER_S / 5000);
        add_allocation(server, block, block % 20, block / 100, now_ns);
        allocations_release_block(server, 48 * (block + 1 - 100000));
        if (block % 100 == 99)
            allocations_end_thread(server, (int32_t)(block / 100) + 1);
        if (block % 500 == 0) {
            struct process_allocations *child = tracker_open_process(tracker, 2, 0, now_ns);
            for (uint64_t site = 0; site < 10; site++)
                add_allocation(child, site, site, 0, now_ns);
            tracker_close_process(tracker, child, STATE_EXITED, now_ns);
        }
        if (now_ns % GENERATION_NS == 0)
            (void)measure_report_ms(tracker, growth, now_ns);
        if (now_ns == 600 * NS_PER_S)
            warm = get_resident_bytes();
    }
    print_target("MiB after 10 minutes and after an hour of churn",
                 format_string("%.1f, %.1f", warm / MIB, get_resident_bytes() / MIB), "flat, within 5%",
                 get_resident_bytes() < 1.05 * warm);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } benchmarks[] = {{"churn", bench_churn},
                      {"events", bench_events},
                      {"scale", bench_scaling},
                      {"sites", bench_many_sites}};
    printf("\nallocation tracker, CPU time\n");
    for (size_t i = 0; i < COUNT_OF(benchmarks); i++)
        if (is_benchmark_selected(argc, argv, benchmarks[i].name))
            benchmarks[i].run();
    return 0;
}
