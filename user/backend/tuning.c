#include "backend/tuning.h"

#include <math.h>

#include "base/macros.h"

#define DECAY_NS 1e9
/* Leaves a margin, because the load varies and the costs are estimates. */
constexpr double SAFETY_FACTOR = 0.9;
/* A smaller interval must fit in this fraction of the budget, so that the choice does not oscillate. */
constexpr double HYSTERESIS = 0.85;
/* Fraction of the target overhead reserved for sampling, even if the fixed cost exceeds the target. */
constexpr double MIN_SAMPLING_SHARE = 0.3;
/* Probes measure neither value; these estimates apply for the first tenth of a second. */
constexpr double TYPICAL_BLOCK_BYTES = 256.0;
constexpr double TYPICAL_SAMPLE_NS = 100.0;
/* Exceeds the cost of copying the deepest stack. Any more is preemption, or has another cause. */
constexpr double MAX_SAMPLE_NS = 100e3;
constexpr double MIN_INTERVAL_BYTES = 128.0;
#define MAX_INTERVAL_BYTES (1024.0 * MIB)

constexpr int PERIODS_BEFORE_HOOKS = 3;
constexpr int MAX_EXACT_RETRIES = 6;

static void accumulate_load(struct load *sum, const struct load *load) {
    double decay = exp(-load->wall_ns / DECAY_NS);
    *sum = (struct load){sum->wall_ns * decay + load->wall_ns,   sum->busy_ns * decay + load->busy_ns,
                         sum->calls * decay + load->calls,       sum->bytes * decay + load->bytes,
                         sum->fixed_ns * decay + load->fixed_ns, sum->sampled_ns * decay + load->sampled_ns,
                         sum->samples * decay + load->samples};
}

/*
 * Moves the cost that the samples cannot account for to fixed_ns. A larger interval would not lower it, so
 * the interval would grow until nothing is sampled.
 */
static struct load bound_sampled_cost(struct load load) {
    double excess_ns = fmax(load.sampled_ns - load.samples * MAX_SAMPLE_NS, 0);
    load.sampled_ns -= excess_ns;
    load.fixed_ns += excess_ns;
    return load;
}

static double get_overhead_percent(const struct load *load) {
    return 100 * load->sampled_ns / load->busy_ns;
}

bool tuning_should_use_hooks(struct tuning *tuning, const struct load *load, double target_overhead) {
    accumulate_load(&tuning->recent, load);
    double percent = get_overhead_percent(load);
    tuning->periods_over = percent <= target_overhead ? 0 : tuning->periods_over + 1;
    /* Intermittent bursts also count, once the history is long enough to rule out a single burst. */
    const struct load *recent = &tuning->recent;
    return tuning->periods_over + (percent > 4 * target_overhead) >= PERIODS_BEFORE_HOOKS ||
           (recent->wall_ns > DECAY_NS / 2 && get_overhead_percent(recent) > target_overhead);
}

static double get_budget_ns(const struct load *load, double target_overhead) {
    double target_ns = load->busy_ns * target_overhead / 100;
    return fmax(target_ns * SAFETY_FACTOR - load->fixed_ns, target_ns * MIN_SAMPLING_SHARE);
}

static uint64_t round_up_interval(double bytes) {
    return (uint64_t)exp2(ceil(log2(fmin(fmax(bytes, MIN_INTERVAL_BYTES), MAX_INTERVAL_BYTES))));
}

/* There is at most one sample per interval on average, and fewer if blocks exceed the interval. */
static uint64_t fit_interval(const struct load *load, double sample_ns, double budget_ns) {
    return load->calls * sample_ns <= budget_ns ? 0 : round_up_interval(load->bytes * sample_ns / budget_ns);
}

uint64_t tuning_choose_initial_bytes(struct tuning *tuning, double target_overhead) {
    /* Without probes, the process makes the same calls in its CPU time minus the probes' cost. */
    struct load load = tuning->recent;
    load.busy_ns = fmax(load.busy_ns - load.fixed_ns - load.sampled_ns, load.busy_ns / 100);
    load.fixed_ns = 0;
    load.bytes = load.calls * TYPICAL_BLOCK_BYTES;
    *tuning = (struct tuning){.warming_up = true};
    return fit_interval(&load, TYPICAL_SAMPLE_NS, get_budget_ns(&load, target_overhead));
}

static uint64_t increase_interval(const struct load *load, double sample_ns, uint64_t current,
                                  double budget_ns) {
    if (current)
        return round_up_interval((double)current * load->sampled_ns / budget_ns);
    sample_ns = fmax(sample_ns, load->sampled_ns / fmax(load->calls, 1));
    return round_up_interval(load->bytes * sample_ns / budget_ns);
}

static uint64_t decrease_interval(const struct tuning *tuning, double sample_ns, uint64_t current,
                                  double budget_ns) {
    const struct load *load = &tuning->recent;
    if (tuning->steady_ns >= ldexp(DECAY_NS, (int)tuning->exact_retry_count) &&
        fit_interval(load, sample_ns, budget_ns) == 0)
        return 0;
    /* Few samples give a poor cost estimate, so the interval shrinks by at most 16x per step. */
    return MIN_OF(current, round_up_interval((double)current * fmax(load->sampled_ns / budget_ns, 1.0 / 16)));
}

uint64_t tuning_choose_sample_bytes(struct tuning *tuning, const struct load *measured, double sample_ns,
                                    uint64_t current, double target_overhead) {
    if (tuning->warming_up) {
        tuning->warming_up = false;
        return current;
    }
    const struct load bounded = bound_sampled_cost(*measured), *load = &bounded;
    sample_ns = fmin(sample_ns, MAX_SAMPLE_NS);
    accumulate_load(&tuning->recent, load);
    tuning->steady_ns += load->wall_ns;
    const struct load *recent = &tuning->recent;
    /* A single period raises the interval only if it used the budget of a quarter of a second. */
    double budget_ns = get_budget_ns(recent, target_overhead);
    double min_period_ns = DECAY_NS / 4;
    uint64_t size = current;
    if (load->sampled_ns > get_budget_ns(load, target_overhead) * fmax(min_period_ns / load->wall_ns, 2))
        size = increase_interval(load, sample_ns, current, get_budget_ns(load, target_overhead));
    else if (recent->sampled_ns > budget_ns && tuning->steady_ns >= min_period_ns)
        size = increase_interval(recent, sample_ns, current, budget_ns);
    else if (current && tuning->steady_ns >= DECAY_NS / 2)
        size = decrease_interval(tuning, sample_ns, current, budget_ns * HYSTERESIS);
    if (size == current)
        return current;
    unsigned exact_retry_count = tuning->exact_retry_count;
    if (!current)
        exact_retry_count =
            tuning->steady_ns < 2 * DECAY_NS ? MIN_OF(exact_retry_count + 1, MAX_EXACT_RETRIES) : 0;
    *tuning = (struct tuning){.exact_retry_count = exact_retry_count};
    return size;
}
