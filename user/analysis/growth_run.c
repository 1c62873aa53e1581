#include "analysis/growth_run.h"

#include <math.h>

constexpr double MIN_ALLOWED_PAUSE = 2.0; /* generations that any run may skip */
/* Of a run's length, times max_pause_factor; rejects two isolated bursts. */
constexpr double MAX_PAUSE_SHARE = 0.3;
constexpr double MAX_RATE_RATIO = 5.0;  /* a run that accelerates by more than this factor started later */
constexpr double MIN_TAIL_RATIO = 0.15; /* minimum recent rate, as a fraction of the run's mean rate */
constexpr double WARM_UP = 0.25;        /* leading fraction of a curve that a run may always exclude */
#define RATE_STEPS 8                    /* steps sufficient to estimate a rate */

struct step steps_sum_between(const step_list *steps, double from, double to) {
    struct step sum = {.from = from, .to = to};
    for (size_t i = steps->count; i-- && steps->items[i].to > from;) {
        const struct step *step = &steps->items[i];
        double fraction = (fmin(step->to, to) - fmax(step->from, from)) / (step->to - step->from);
        if (fraction > 0) {
            sum.bytes += fraction * step->bytes;
            sum.blocks += fraction * step->blocks;
        }
    }
    return sum;
}

/* Returns the longest gap between consecutive steps, starting at index first. */
static double get_longest_pause(const step_list *steps, size_t first) {
    double longest = 0;
    for (size_t i = first + 1; i < steps->count; i++)
        longest = fmax(longest, steps->items[i].from - steps->items[i - 1].to);
    return longest;
}

static bool is_ratio_within(double part, double whole, double min_ratio, double max_ratio) {
    return part > 0 && part >= min_ratio * whole && part <= max_ratio * whole;
}

/* Accepts bytes or blocks: a few large blocks distort bytes, and a few small samples distort blocks. */
static bool has_similar_rate(struct step later, struct step earlier, double min_ratio, double max_ratio) {
    return is_ratio_within(later.bytes, earlier.bytes, min_ratio, max_ratio) ||
           is_ratio_within(later.blocks, earlier.blocks, min_ratio, max_ratio);
}

/* Any short segment of a flattening curve appears linear, so a late start needs low growth before it. */
static bool is_valid_start(const step_list *steps, struct step whole) {
    double origin = steps->items[0].from;
    if (whole.from - origin <= WARM_UP * (whole.to - origin))
        return true;
    struct step before = steps_sum_between(steps, whole.from - (whole.to - whole.from) / 2, whole.from);
    return before.bytes <= whole.bytes / 4;
}

/* A pool that is extended a few times resembles a slow leak, so that case requires two more steps. */
static bool has_enough_steps(const step_list *steps, size_t first, struct step whole) {
    return steps->count - first >= RUN_MIN_STEPS + 2 ||
           steps_sum_between(steps, 0, whole.from).bytes < whole.bytes;
}

static bool is_steady(const step_list *steps, struct step whole, const struct run_rules *rules) {
    double middle = (whole.from + whole.to) / 2;
    return has_similar_rate(steps_sum_between(steps, middle, whole.to),
                            steps_sum_between(steps, whole.from, middle), rules->min_rate_ratio,
                            MAX_RATE_RATIO);
}

static bool is_ongoing(const step_list *steps, struct step whole, double pause,
                       const struct run_rules *rules) {
    double span = whole.to - whole.from;
    double allowed =
        fmax(fmax(MIN_ALLOWED_PAUSE, rules->max_pause_fraction * span), rules->max_pause_factor * pause + 1);
    struct step tail = steps_sum_between(steps, rules->now - allowed, rules->now);
    return has_similar_rate(tail, whole, MIN_TAIL_RATIO * fmin(allowed / span, 1), INFINITY);
}

/* Measures from the end of a step, since the start of growth within the first step is unknown. */
static double compute_recent_rate(const step_list *steps, size_t first, struct step whole, double now) {
    while (steps->count - first > RATE_STEPS + 1 && steps->items[first + 1].to <= (whole.from + whole.to) / 2)
        first++;
    double from = steps->items[first].to;
    double mean_interval = (whole.to - from) / (double)(steps->count - first - 1);
    return steps_sum_between(steps, from, whole.to).bytes / (fmax(whole.to, now - mean_interval) - from);
}

bool run_find_next(const step_list *steps, const struct run_rules *rules, size_t *cursor, struct run *run) {
    while (*cursor + RUN_MIN_STEPS <= steps->count) {
        size_t first = (*cursor)++;
        struct step whole =
            steps_sum_between(steps, steps->items[first].from, steps->items[steps->count - 1].to);
        double span = whole.to - whole.from;
        double pause = get_longest_pause(steps, first);
        /* The 0.25 allows for jitter in report times. */
        if (span < RUN_MIN_SPAN - 0.25)
            break;
        if (pause <= MAX_PAUSE_SHARE * rules->max_pause_factor * span &&
            is_ongoing(steps, whole, pause, rules) && is_valid_start(steps, whole) &&
            has_enough_steps(steps, first, whole) && is_steady(steps, whole, rules)) {
            *run = (struct run){whole.from, whole.bytes, whole.blocks,
                                compute_recent_rate(steps, first, whole, rules->now), steps->count - first};
            return true;
        }
    }
    return false;
}
