/* The settings that decide which processes are traced, and when. */
#pragma once

#include "base/clock.h"
#include "base/macros.h"

struct policy_rules {
    uint64_t window_ns, min_growth; /* see trend_get_growth_rate() */
    uint64_t min_memory;
    uint64_t max_traces; /* concurrent traces */
    uint64_t cooldown_ns;
    uint64_t poll_ns; /* interval between full polls */
};

/* Returns the interval between fast polls; see policy_should_fast_poll(). */
static inline uint64_t rules_get_tick_ns(const struct policy_rules *rules) {
    return MAX_OF(rules->poll_ns / 20, 100 * NS_PER_MS);
}
