/*
 * How often each shape is classified as growing after 20 reports, both simulated and in a real process, and
 * the cost of grouping sites into findings.
 */
/* workloads: shapes */
#include <string.h>

#include "analysis/findings.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/simulation.h"
#include "support/snapshot_builder.h"
#include "support/tracer.h"

constexpr int FIRST_SEED = 2000000; /* the rules were tuned on seeds below 1,000 */
constexpr int SIMULATED_SEEDS = 1000;
constexpr int REAL_SEEDS = 10;
constexpr int REPORTS = 20;

/* Indexed by shape->leaks. */
struct score {
    unsigned runs[2], growing[2];
};

static void record_verdict(struct score *score, const struct shape *shape, bool growing) {
    score->runs[shape->leaks]++;
    score->growing[shape->leaks] += growing;
}

static double get_growing_percent(const struct score *score, bool leaks) {
    return 100.0 * score->growing[leaks] / score->runs[leaks];
}

static void print_score(const char *mode, const struct score *score) {
    print_target(format_string("leaks classified as growing, %s", mode),
                 format_string("%.1f%% of %u", get_growing_percent(score, true), score->runs[true]),
                 "95% or more", get_growing_percent(score, true) >= 95);
    print_target(format_string("non-leaks classified as growing, %s", mode),
                 format_string("%.1f%% of %u", get_growing_percent(score, false), score->runs[false]),
                 "2% or less", get_growing_percent(score, false) <= 2);
}

static void bench_simulated(void) {
    struct score totals[2] = {0};
    printf("  %-30s %8s %8s\n", "% growing", "exact", "sampled");
    for (const struct shape *shape = shapes; shape < shapes + shape_count; shape++) {
        struct score shape_scores[2] = {0};
        for (int sampled = 0; sampled < 2; sampled++) {
            for (uint64_t seed = FIRST_SEED; seed < FIRST_SEED + SIMULATED_SEEDS; seed++) {
                bool growing = simulate_shape(shape, seed, sampled, REPORTS) == VERDICT_GROWING;
                record_verdict(&shape_scores[sampled], shape, growing);
                record_verdict(&totals[sampled], shape, growing);
            }
        }
        printf("  %-24s %-5s %8.1f %8.1f\n", shape->name, shape->leaks ? "leak" : "",
               get_growing_percent(&shape_scores[false], shape->leaks),
               get_growing_percent(&shape_scores[true], shape->leaks));
    }
    print_score("exact", &totals[false]);
    print_score("sampled", &totals[true]);
}

static void bench_real_processes(void) {
    struct score score = {0};
    for (int seed = FIRST_SEED; seed < FIRST_SEED + REAL_SEEDS; seed++) {
        struct fixture fixture = fixture_attach("shapes", nullptr, ARGS("-i", "300ms"));
        for (size_t i = 0; i < shape_count; i++)
            workload_run_step(fixture.workload, "start_shape %zu %d", i, seed);
        json_t *report = tracer_read_report(fixture.tracer);
        for (int i = 0; i < REPORTS; i++) {
            workload_run_step(fixture.workload, "advance");
            report = tracer_read_report(fixture.tracer);
        }
        for (size_t i = 0; i < shape_count; i++) {
            json_t *site = get_unique_site(report_get_process(report, fixture.workload->pid),
                                           format_string("shape_%zu", i));
            record_verdict(&score, &shapes[i], strcmp(json_get_string(site, "verdict"), "growing") == 0);
        }
        fixture_finish(fixture);
    }
    print_score("real processes", &score);
}

constexpr int GROUPED_SITES = 100000;
constexpr int GROUPED_DEPTH = 24;
constexpr int GROUPED_FUNCTIONS = 20000;

/* Stacks are random walks, with `branches` callers per function, above a wrapper. 10% of sites grow. */
static struct snapshot *build_many_sites(unsigned branches) {
    struct snapshot *snapshot = builder_new_snapshot(60);
    struct arena *arena = snapshot->arena;
    snapshot->generation = 60;
    struct process *process = builder_add_process(snapshot, 1, "many", GROUPED_SITES);
    struct site wrapper;
    builder_set_stack(arena, &wrapper, "xmalloc|std::allocator<char>::allocate|malloc");
    struct frame *frames = arena_array(arena, struct frame, GROUPED_FUNCTIONS);
    for (unsigned i = 0; i < GROUPED_FUNCTIONS; i++)
        frames[i] =
            (struct frame){.function = arena_printf(arena, "app::Module%u::step_%u(int)", i / 40, i / 4),
                           .file = "/src/app/module.cc",
                           .module = "/usr/bin/many",
                           .line = i + 1};
    struct rng rng = {1};
    for (struct site *site = process->sites; process->site_count < GROUPED_SITES; site++) {
        uint64_t size = 16U << rng_next_below(&rng, 6);
        bool grows = rng_next_bool(&rng, 0.1);
        *site = (struct site){.id = ++process->site_count,
                              .analysis.verdict = grows ? VERDICT_GROWING : VERDICT_BOUNDED,
                              .analysis.growth = grows,
                              .usage.live = {80 * size, 80},
                              .usage.allocated = {(grows ? 80 : 800) * size, grows ? 80 : 800},
                              .usage.live_samples = 80,
                              .stack.depth = GROUPED_DEPTH,
                              .usage.cohort_count = 8};
        site->usage.cohorts = arena_array(arena, struct cohort, site->usage.cohort_count);
        for (uint32_t i = 0; i < site->usage.cohort_count; i++)
            site->usage.cohorts[i] =
                (struct cohort){grows ? 7 * i : i, grows ? 7 * i + 6 : i, {10 * size, 10}};
        site->stack.frames = arena_array(arena, const struct frame *, GROUPED_DEPTH);
        for (size_t i = 0, function_index = 0; i < GROUPED_DEPTH; i++) {
            function_index = i < wrapper.stack.depth
                                 ? 0
                                 : hash_word(function_index * branches + rng_next_below(&rng, branches) + 1) %
                                       GROUPED_FUNCTIONS;
            site->stack.frames[i] =
                i < wrapper.stack.depth ? wrapper.stack.frames[i] : &frames[function_index];
        }
    }
    return snapshot;
}

static void bench_grouping(void) {
    static const unsigned branches[] = {1, 3, 100, GROUPED_FUNCTIONS};
    for (size_t i = 0; i < COUNT_OF(branches); i++) {
        scoped(snapshot_unref) struct snapshot *snapshot = build_many_sites(branches[i]);
        double start = get_cpu_seconds(getpid());
        findings_add(snapshot);
        double seconds = get_cpu_seconds(getpid()) - start;
        print_target(format_string("100,000 sites, %u callers a function", branches[i]),
                     format_string("%.2f s of CPU", seconds), "under 1 s", seconds < 1);
    }
}

int main(int argc, char **argv) {
    printf("\nverdicts after %d reports\n", REPORTS);
    if (is_benchmark_selected(argc, argv, "simulated"))
        bench_simulated();
    if (is_benchmark_selected(argc, argv, "real"))
        bench_real_processes();
    if (is_benchmark_selected(argc, argv, "grouping"))
        bench_grouping();
    return 0;
}
