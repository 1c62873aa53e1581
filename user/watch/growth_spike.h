/*
 * Predicts whether a process will reach its memory limit in less than one growth window. One fast increase
 * enables fast polling, and a few more mark the process urgent. Only a new peak counts as an increase, so a
 * GC sawtooth is ignored after its first peak.
 */
#pragma once

#include <stdint.h>

#include "watch/rules.h"

/* Zero-initialize before use. */
struct growth_spike {
    uint64_t peaks[2], window_start_ns; /* in the current and the previous window */
    uint64_t base_bytes, base_ns;       /* the peak at the last full poll */
    uint64_t first_available, first_available_ns;
    unsigned increase_count; /* since first_available_ns */
    uint64_t fast_poll_end_ns, urgent_until_ns;
    double bytes_per_s, seconds_left; /* as of the last increase */
};

/* Adds a reading. Returns true if the growth rate is high enough to call spike_update_urgency(). */
bool spike_add_reading(struct growth_spike *spike, const struct policy_rules *rules, uint64_t now_ns,
                       uint64_t bytes, bool full_poll);
/* available is the number of bytes left below the memory limit. */
void spike_update_urgency(struct growth_spike *spike, const struct policy_rules *rules, uint64_t now_ns,
                          uint64_t available);
