#include "support/simulation.h"

#include "base/clock.h"

struct simulation *simulation_new_with_generation(uint64_t sample_bytes, uint64_t max_memory,
                                                  double generation_s) {
    struct simulation *simulation = mem_new(struct simulation);
    simulation->tracker = tracker_new(&(struct tracker_options){
        .generation_ns = (uint64_t)(generation_s * NS_PER_S), .max_memory = max_memory});
    simulation->allocations = tracker_open_process(simulation->tracker, 1, sample_bytes, 0);
    simulation->growth = growth_new();
    simulation->sample_bytes = sample_bytes;
    simulation->mode = sample_bytes ? MODE_SAMPLED : MODE_EXACT;
    simulation->available_memory_bytes = UINT64_MAX;
    return simulation;
}

struct simulation *simulation_new(uint64_t sample_bytes, uint64_t max_memory) {
    return simulation_new_with_generation(sample_bytes, max_memory, SIMULATED_GENERATION_S);
}

void simulation_free(struct simulation *simulation) {
    if (!simulation)
        return;
    snapshot_unref(simulation->snapshot);
    growth_free(simulation->growth);
    tracker_free(simulation->tracker);
    free(simulation);
}

uint64_t simulation_get_time_ns(const struct simulation *simulation) {
    return (uint64_t)(simulation->now * SIMULATED_GENERATION_S * (double)NS_PER_S);
}

uint64_t simulation_allocate(struct simulation *simulation, enum site_kind kind, uint64_t site,
                             uint64_t size) {
    uint64_t address = simulation->last_address + 16;
    simulation->last_address = address + size;
    if (kind != KIND_HEAP ||
        rng_next_exponential(&simulation->rng, (double)simulation->sample_bytes) <= (double)size)
        (void)allocations_add(simulation->allocations,
                              &(struct allocation){.kind = kind,
                                                   .address = address,
                                                   .size = size,
                                                   .time_ns = simulation_get_time_ns(simulation),
                                                   .tid = 1,
                                                   .locations = &site,
                                                   .location_count = 1});
    return address;
}

const struct process *simulation_report(struct simulation *simulation, double now) {
    static const char *allocators[] = {"glibc"};
    simulation->now = now;
    snapshot_unref(simulation->snapshot);
    simulation->snapshot = tracker_take_snapshot(simulation->tracker, simulation_get_time_ns(simulation));

    simulation->snapshot->interval_s = simulation->interval_s;
    struct process *process = simulation->snapshot->processes;
    process->mode = simulation->mode;
    process->comm = simulation->comm;
    process->runtimes = &simulation->runtime;
    process->runtime_count = simulation->runtime != nullptr;
    process->allocators = allocators;
    process->allocator_count = COUNT_OF(allocators);
    process->rss_bytes = process->anonymous_bytes = simulation->anonymous_bytes;
    process->available_bytes = simulation->available_memory_bytes;
    for (size_t i = 0; i < process->site_count; i++) {
        process->sites[i].id = process->sites[i].stack.locations[0];
        process->sites[i].stack.frames = simulation->stack;
        process->sites[i].stack.depth = simulation->depth;
    }
    growth_classify(simulation->growth, simulation->snapshot);
    return process;
}

const struct site *simulation_find_site(const struct simulation *simulation, uint64_t site) {
    const struct process *process = simulation->snapshot->processes;
    for (size_t i = 0; i < process->site_count; i++)
        if (process->sites[i].id == site)
            return &process->sites[i];
    return nullptr;
}

static uintptr_t allocate_block(void *context, size_t size, bool is_unrelated) {
    return simulation_allocate(context, KIND_HEAP, is_unrelated, size);
}

static void release_block(void *context, uintptr_t block) {
    allocations_release_block(((struct simulation *)context)->allocations, block);
}

enum verdict simulate_shape(const struct shape *shape, uint64_t seed, bool sampled, unsigned report_count) {
    auto_free struct shape_run *run = mem_resize(nullptr, 1, sizeof(*run));
    shape_start(run, shape, seed, (struct shape_heap){allocate_block, release_block, nullptr});
    double samples = rng_next_log_uniform(&run->rng, 50, 500);
    scoped(simulation_free) struct simulation *simulation = simulation_new_with_generation(
        sampled ? (uint64_t)(run->typical_blocks * run->size / samples) + 2 : 0, 0, GROWTH_GENERATION_S);
    simulation->interval_s = SIMULATED_GENERATION_S;
    simulation->rng.state = rng_next_u64(&run->rng);
    run->heap.context = simulation;

    double due = 0;
    while (run->tick < report_count * SHAPE_TICKS) {
        simulation->now = run->now + 0.5 / SHAPE_TICKS;
        shape_run_tick(run);
        if (run->now < due && run->tick % SHAPE_TICKS)
            continue;
        (void)simulation_report(simulation, run->now + rng_next_uniform(&run->rng, 0, 0.04));
        due = run->now + growth_get_sample_delay_s(simulation->snapshot) / SIMULATED_GENERATION_S - 0.01;
    }
    const struct site *site = simulation_find_site(simulation, 0);
    return site ? site->analysis.verdict : VERDICT_UNKNOWN;
}
