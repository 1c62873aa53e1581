/* One simulated process, run through the real allocation tracker and growth analysis on a fake clock. */
#pragma once

#include "analysis/growth.h"
#include "support/shapes.h"
#include "tracker/tracker.h"

constexpr double SIMULATED_GENERATION_S = 5.0;

struct simulation {
    struct tracker *tracker;
    struct process_allocations *allocations;
    struct growth *growth;
    struct snapshot *snapshot; /* the most recent snapshot */
    struct rng rng;
    uint64_t sample_bytes, last_address;
    double now; /* in generations */

    /* Fields that a real session would set on the process. */
    double interval_s; /* 0 disables the minimum growth durations, as a short interval does */
    enum trace_mode mode;
    uint64_t anonymous_bytes, available_memory_bytes;
    const char *comm;
    const char *runtime;        /* as in struct process, or nullptr */
    const struct frame **stack; /* assigned to every site */
    size_t depth;
};

struct simulation *simulation_new(uint64_t sample_bytes, uint64_t max_memory);
/* generation_s sets the tracker's generation length. `now` stays in units of SIMULATED_GENERATION_S. */
struct simulation *simulation_new_with_generation(uint64_t sample_bytes, uint64_t max_memory,
                                                  double generation_s);
void simulation_free(struct simulation *simulation);
DEFINE_SCOPED(struct simulation *, simulation_free)

uint64_t simulation_get_time_ns(const struct simulation *simulation);
/* Returns the block's address, even if it is not sampled. site becomes the site's id. */
uint64_t simulation_allocate(struct simulation *simulation, enum site_kind kind, uint64_t site,
                             uint64_t size);
/* Advances the clock, then takes and classifies a snapshot. The result is valid until the next call. */
const struct process *simulation_report(struct simulation *simulation, double now);
/* Returns the site with this id in the most recent snapshot, or nullptr. */
const struct site *simulation_find_site(const struct simulation *simulation, uint64_t site);

/*
 * Classifies the shape with session defaults, but without resident memory data. If sampled, the sample
 * interval is chosen so that the site ends with about 50 to 500 live samples.
 */
enum verdict simulate_shape(const struct shape *shape, uint64_t seed, bool sampled, unsigned report_count);
