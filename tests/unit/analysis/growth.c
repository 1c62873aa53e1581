#include <criterion/criterion.h>
#include <string.h>

#include "report/evidence_text.h"
#include "report/warning_text.h"
#include "support/simulation.h"

/* The rules were tuned on seeds below 1,000. */
#define FIRST_SEED 1000000

static void check_shape_verdicts(bool sampled) {
    unsigned runs[2] = {0}, growing[2] = {0};
    for (const struct shape *shape = shapes; shape < shapes + shape_count; shape++) {
        for (uint64_t seed = FIRST_SEED; seed < FIRST_SEED + 40; seed++) {
            runs[shape->leaks]++;
            growing[shape->leaks] += simulate_shape(shape, seed, sampled, 20) == VERDICT_GROWING;
        }
    }
    cr_expect_geq(growing[true] * 100, runs[true] * 95, "%u of %u leaks", growing[true], runs[true]);
    cr_expect_leq(growing[false] * 100, runs[false] * 2, "%u of %u non-leaks", growing[false], runs[false]);
}

Test(growth, classifies_exact_shapes) {
    check_shape_verdicts(false);
}

Test(growth, classifies_sampled_shapes) {
    check_shape_verdicts(true);
}

static struct simulation *simulation;
static const struct process *process;

static void set_up(void) {
    simulation = simulation_new(0, 0);
}

static void tear_down(void) {
    simulation_free(simulation);
}

TestSuite(trend, .init = set_up, .fini = tear_down);

/* Per generation: bytes that site 1 allocates and retains, and the growth of resident memory. */
struct growth_profile {
    enum site_kind kind;
    uint64_t bytes, resident;
    uint64_t churn; /* bytes that site 2 allocates and frees */
};

static const struct site *run_generations(unsigned generations, struct growth_profile profile) {
    while (generations--) {
        double next = floor(simulation->now) + 1;
        simulation->now = next - 0.5;
        if (profile.bytes)
            (void)simulation_allocate(simulation, profile.kind, 1, profile.bytes);
        if (profile.churn)
            allocations_release_block(simulation->allocations,
                                      simulation_allocate(simulation, profile.kind, 2, profile.churn));
        simulation->anonymous_bytes += profile.resident;
        process = simulation_report(simulation, next);
    }
    return simulation_find_site(simulation, 1);
}

static void expect_verdict(const struct site *site, enum verdict expected, const char *substring) {
    scoped(arena_free) struct arena *arena = arena_new();
    const char *evidence = evidence_format(arena, site->analysis.evidence);
    cr_expect(site->analysis.verdict == expected && strstr(evidence, substring),
              "expected %s with \"%s\", got %s: %s", verdict_names[expected], substring,
              verdict_names[site->analysis.verdict], evidence);
}

static bool has_warning(const char *code, const char *substring) {
    const struct warning *warning = warnings_find(&process->warnings, code);
    auto_free char *message = warning ? warning_format(warning) : nullptr;
    return message && strstr(message, substring);
}

Test(trend, reaches_verdict_after_the_reported_wait) {
    expect_verdict(run_generations(2, (struct growth_profile){.bytes = 3000}), VERDICT_UNKNOWN,
                   "wait 20.0s more");
    expect_verdict(run_generations(3, (struct growth_profile){.bytes = 3000}), VERDICT_UNKNOWN,
                   "wait 5.0s more");
    const struct site *site = run_generations(1, (struct growth_profile){.bytes = 3000});
    expect_verdict(site, VERDICT_GROWING, "the last 30.0s");
    cr_expect_float_eq(site->analysis.growth, 600, 0.01);
    cr_expect_float_eq(process->growth, 600, 0.01);
}

Test(trend, averages_a_single_allocation_over_the_window) {
    (void)run_generations(19, (struct growth_profile){0});
    (void)run_generations(1, (struct growth_profile){.bytes = 5000});
    cr_expect_float_eq(process->growth, 5000 / (10 * SIMULATED_GENERATION_S), 0.01);
}

Test(trend, rapid_reports_give_no_verdict) {
    for (int i = 1; i <= 100; i++) {
        (void)simulation_allocate(simulation, KIND_HEAP, 1, 100);
        (void)simulation_report(simulation, i / 100.0);
    }
    expect_verdict(simulation_find_site(simulation, 1), VERDICT_UNKNOWN, "too briefly");
}

Test(trend, cache_evicting_between_reports_is_not_growing) {
    uint64_t blocks[20];
    for (int i = 0; i < 20; i++) {
        simulation->now = i + 0.5;
        blocks[i] = simulation_allocate(simulation, KIND_HEAP, 1, 100);
        if (i >= 8)
            allocations_release_block(simulation->allocations, blocks[i - 8]);
    }
    cr_expect_neq(simulation_report(simulation, 20)->sites->analysis.verdict, VERDICT_GROWING);
}

Test(trend, stopped_leak_is_bounded_with_stable_evidence) {
    (void)run_generations(10, (struct growth_profile){.bytes = 100});
    for (int i = 0; i < 3; i++) {
        const struct site *site = run_generations(6, (struct growth_profile){0});
        expect_verdict(site, VERDICT_BOUNDED, "retained since 50.0s");
        cr_expect_eq(site->analysis.growth, 0);
    }
}

Test(trend, detects_leak_after_idle_day_with_bounded_history) {
    (void)run_generations(1, (struct growth_profile){.bytes = GIB});
    (void)run_generations(17280, (struct growth_profile){0});
    expect_verdict(run_generations(7, (struct growth_profile){.bytes = 100}), VERDICT_GROWING,
                   "the last 35.0s");
    const struct site *site = run_generations(5000, (struct growth_profile){.bytes = 100});
    cr_expect_eq(site->analysis.verdict, VERDICT_GROWING);
    cr_expect_float_eq(site->analysis.growth, 20, 0.1);
    cr_expect(site->analysis.history_count <= 64 && site->usage.cohort_count < 100);
    cr_expect_eq(site->analysis.history[site->analysis.history_count - 1].bytes, GIB + 500700);
}

Test(trend, mappings_grow_like_the_heap_and_explain_the_process) {
    const struct site *site =
        run_generations(8, (struct growth_profile){.kind = KIND_MMAP, .bytes = 5 * MIB, .resident = 5 * MIB});
    expect_verdict(site, VERDICT_GROWING, "mappings from");
    cr_expect_float_eq(site->analysis.growth, MIB, 1);
    cr_expect(has_warning("rss_unexplained", "mmap sites"));
}

Test(trend, the_time_to_the_limit_follows_resident_memory) {
    simulation->available_memory_bytes = 600 * MIB;
    (void)run_generations(3, (struct growth_profile){.bytes = 5 * MIB, .resident = 10 * MIB});
    cr_expect(isnan(process->time_to_limit_s));
    (void)run_generations(5, (struct growth_profile){.bytes = 5 * MIB, .resident = 10 * MIB});
    cr_expect_float_eq(process->rss_growth, 2 * MIB, 1);
    cr_expect_float_eq(process->time_to_limit_s, 300, 0.01);
    cr_expect_eq(process->warnings.count, 0);
    (void)run_generations(8, (struct growth_profile){0});
    cr_expect(isnan(process->time_to_limit_s));
}

Test(trend, unexplained_rss_growth_warns_with_a_hint) {
    (void)run_generations(8, (struct growth_profile){.bytes = 100, .resident = MIB});
    cr_expect(has_warning("rss_unexplained", "another allocator may be in use"));
    (void)run_generations(8, (struct growth_profile){.churn = 50 * MIB, .resident = MIB});
    cr_expect(has_warning("rss_unexplained", "fragmented"));
    simulation->runtime = "python 3.99";
    (void)run_generations(1, (struct growth_profile){.resident = MIB});
    cr_expect(has_warning("rss_unexplained", "PYTHONMALLOC=malloc"));
}

Test(trend, warns_if_heap_grows_while_rss_is_flat) {
    simulation->anonymous_bytes = simulation->available_memory_bytes = GIB;
    (void)run_generations(8, (struct growth_profile){.bytes = MIB});
    cr_expect(has_warning("rss_flat", "full cache"));
    cr_expect(isnan(process->time_to_limit_s));
}

/* Leaks 5 MiB in a process of 4 GiB, where the minimum gain is 1 MiB, or 16 MiB with a runtime. */
static enum verdict classify_small_leak(const char *program, const char *runtime) {
    tear_down();
    set_up();
    char module[64];
    (void)snprintf(module, sizeof(module), "/usr/bin/%s", program);
    const struct frame *stack[] = {&(struct frame){.function = "add_entry", .module = module, .offset = 1}};
    simulation->stack = stack;
    simulation->depth = COUNT_OF(stack);
    simulation->comm = program;
    simulation->runtime = runtime;
    simulation->interval_s = SIMULATED_GENERATION_S;
    simulation->anonymous_bytes = 4 * GIB;
    return run_generations(20, (struct growth_profile){.bytes = 256 * KIB, .resident = 256 * KIB})
        ->analysis.verdict;
}

Test(trend, native_program_named_like_a_runtime_has_native_thresholds) {
    static const char *const programs[] = {"server", "node", "javascript-lsp", "java", "ruby", "python3"};
    for (size_t i = 0; i < COUNT_OF(programs); i++)
        cr_expect_eq(classify_small_leak(programs[i], nullptr), VERDICT_GROWING, "%s", programs[i]);
    cr_expect_neq(classify_small_leak("server", "node 26"), VERDICT_GROWING);
}

Test(trend, gc_heap_is_not_growing_until_it_exceeds_rss) {
    simulation->runtime = "node 26";
    simulation->interval_s = SIMULATED_GENERATION_S;
    simulation->anonymous_bytes = 80 * MIB;
    uint64_t blocks[40];
    for (unsigned i = 0; i < COUNT_OF(blocks); i++) {
        simulation->now = i + 0.5;
        blocks[i] = simulation_allocate(simulation, KIND_HEAP, 1, 4 * MIB);
        for (unsigned dead = 0; i == 8 && dead < 5; dead++)
            allocations_release_block(simulation->allocations, blocks[dead]);
        const struct site *site = simulation_report(simulation, i + 1)->sites;
        cr_expect(site->analysis.verdict != VERDICT_GROWING || site->usage.live.bytes >= 80 * MIB,
                  "evidence code %d", site->analysis.evidence->code);
    }
    expect_verdict(simulation_find_site(simulation, 1), VERDICT_GROWING, "retains blocks");
}

Test(trend, faults_that_stay_resident_are_growing) {
    simulation->mode = MODE_FAULTS;
    const struct site *site = run_generations(
        8, (struct growth_profile){.kind = KIND_FAULTS, .bytes = 5 * MIB, .resident = 5 * MIB});
    expect_verdict(site, VERDICT_GROWING, "while the process grew");
    cr_expect_float_eq(site->analysis.growth, MIB, 1);
    cr_expect_eq(process->warnings.count, 0);
}

Test(trend, faults_in_a_steady_process_are_bounded) {
    simulation->anonymous_bytes = GIB;
    expect_verdict(run_generations(8, (struct growth_profile){.kind = KIND_FAULTS, .bytes = MIB}),
                   VERDICT_BOUNDED, "stopped growing");
}

Test(trend, faults_with_high_churn_are_unknown) {
    struct growth_profile profile = {.kind = KIND_FAULTS, .bytes = MIB, .churn = 20 * MIB, .resident = MIB};
    expect_verdict(run_generations(8, profile), VERDICT_UNKNOWN, "released");
    expect_verdict(simulation_find_site(simulation, 2), VERDICT_UNKNOWN, "released");
}

Test(trend, a_frozen_heap_keeps_its_verdict) {
    (void)run_generations(8, (struct growth_profile){.bytes = 500});
    allocations_freeze_heap(simulation->allocations, simulation_get_time_ns(simulation));
    simulation->mode = MODE_FAULTS;
    const struct site *site = run_generations(20, (struct growth_profile){0});
    cr_expect(site->analysis.verdict == VERDICT_GROWING && fabs(site->analysis.growth - 100) < 0.01);
}

Test(trend, an_ended_process_keeps_its_verdict) {
    (void)run_generations(8, (struct growth_profile){.bytes = 500});
    tracker_close_process(simulation->tracker, simulation->allocations, STATE_EXITED,
                          simulation_get_time_ns(simulation));
    cr_expect_eq(run_generations(20, (struct growth_profile){0})->analysis.verdict, VERDICT_GROWING);
}

/* In each generation, replaces every block with one that is 0.1% larger. */
static enum verdict classify_replacement(size_t count, unsigned generations) {
    uint64_t addresses[800] = {0};
    simulation_free(simulation);
    simulation = simulation_new(0, 0);
    for (unsigned generation = 0; generation < generations; generation++) {
        simulation->now = generation + 0.5;
        for (size_t i = 0; i < count; i++) {
            if (addresses[i])
                allocations_release_block(simulation->allocations, addresses[i]);
            addresses[i] = simulation_allocate(simulation, KIND_HEAP, 1, 100000 + 100 * generation);
        }
        (void)simulation_report(simulation, generation + 1);
    }
    return simulation_find_site(simulation, 1)->analysis.verdict;
}

Test(trend, distinguishes_growing_cache_entries_from_a_growing_buffer) {
    cr_expect_eq(classify_replacement(1, 20), VERDICT_GROWING);
    cr_expect_neq(classify_replacement(800, 20), VERDICT_GROWING);
    cr_expect_eq(classify_replacement(800, 70), VERDICT_GROWING);
}

/* Simulates a process that retains one block per report, with a report interval of 0.1 s. */
static enum verdict classify_lifetime(unsigned reports, enum process_state end, bool scanned) {
    const double interval_s = 0.1, step = interval_s / SIMULATED_GENERATION_S;
    simulation_free(simulation);
    simulation = simulation_new_with_generation(0, 0, interval_s);
    for (unsigned i = 0; i < reports; i++) {
        simulation->now = (i + 0.5) * step;
        (void)simulation_allocate(simulation, KIND_HEAP, 1, 48);
        (void)simulation_report(simulation, (i + 1) * step);
    }
    if (scanned)
        allocations_set_reachability(simulation->allocations, &(struct reachability){0});
    tracker_close_process(simulation->tracker, simulation->allocations, end,
                          simulation_get_time_ns(simulation));
    (void)simulation_report(simulation, (reports + 1) * step);
    return simulation_find_site(simulation, 1)->analysis.verdict;
}

Test(trend, short_interval_does_not_flag_a_short_lived_command) {
    cr_expect_eq(classify_lifetime(20, STATE_EXITED, true), VERDICT_UNKNOWN);
    cr_expect_eq(classify_lifetime(20, STATE_EXECED, false), VERDICT_UNKNOWN);
    cr_expect_eq(classify_lifetime(20, STATE_EXITED, false), VERDICT_GROWING);
    cr_expect_eq(classify_lifetime(80, STATE_EXITED, true), VERDICT_GROWING);
}

Test(trend, short_lived_process_has_no_growth_rate) {
    (void)simulation_allocate(simulation, KIND_HEAP, 1, 100);
    tracker_close_process(simulation->tracker, simulation->allocations, STATE_EXITED,
                          simulation_get_time_ns(simulation));
    const struct site *site = run_generations(3, (struct growth_profile){0});
    expect_verdict(site, VERDICT_UNKNOWN, "has ended");
    cr_expect(isnan(site->analysis.growth) && isnan(process->growth));
}

Test(trend, site_freed_before_exit_is_bounded) {
    (void)run_generations(8, (struct growth_profile){.kind = KIND_MMAP, .bytes = 4096});
    allocations_unmap_range(simulation->allocations, 0, UINT64_MAX, UINT64_MAX);
    tracker_close_process(simulation->tracker, simulation->allocations, STATE_EXITED,
                          simulation_get_time_ns(simulation));
    expect_verdict(run_generations(1, (struct growth_profile){0}), VERDICT_BOUNDED, "was freed");
}

Test(trend, scan_verdict_persists_until_next_scan) {
    uint64_t address = simulation_allocate(simulation, KIND_HEAP, 1, 2048);
    allocations_set_reachability(simulation->allocations,
                                 &(struct reachability){.unreachable = &address, .count = 1});
    expect_verdict(run_generations(1, (struct growth_profile){0}), VERDICT_LEAK,
                   "1 block (2.00 KiB) unreachable from any root");
    expect_verdict(run_generations(9, (struct growth_profile){0}), VERDICT_LEAK, "at the scan 5.0s into");
    allocations_set_reachability(simulation->allocations,
                                 &(struct reachability){.unreachable = nullptr, .count = 0});
    cr_expect_eq(run_generations(1, (struct growth_profile){0})->analysis.verdict, VERDICT_BOUNDED);
}

Test(trend, tracer_memory_limit_gives_unknown_verdict) {
    simulation_free(simulation);
    simulation = simulation_new(0, 64 * KIB);
    for (int i = 0; i < 10000; i++)
        (void)simulation_allocate(simulation, KIND_HEAP, 1, 8);
    expect_verdict(run_generations(20, (struct growth_profile){.bytes = 8}), VERDICT_UNKNOWN, "--max-memory");
}

Test(trend, suggests_heap_dump_only_for_libruby_allocations) {
    const struct frame libc = {.module = "/lib/libc.so.6"}, ruby = {.module = "/lib/libruby-3.1.so.3.1"};
    const struct frame extension = {.module = "/usr/lib/ruby/nokogiri.so"};
    simulation->stack = (const struct frame *[]){&libc, &extension, &ruby};
    simulation->depth = 3;
    (void)run_generations(1, (struct growth_profile){.bytes = 100});
    cr_expect_eq(process->warnings.count, 0);
    simulation->stack[1] = &ruby;
    (void)run_generations(1, (struct growth_profile){.bytes = 100});
    cr_expect(has_warning("ruby_heap", "ObjectSpace.dump_all"));
}
