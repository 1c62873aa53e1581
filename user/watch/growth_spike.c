#include "watch/growth_spike.h"

#include <math.h>

constexpr int MAX_LIMIT_SHARERS = 16; /* processes that may share one memory limit, as workers of a pool do */
constexpr int MIN_INCREASES = 3;

bool spike_add_reading(struct growth_spike *spike, const struct policy_rules *rules, uint64_t now_ns,
                       uint64_t bytes, bool full_poll) {
    uint64_t peak = MAX_OF(spike->peaks[0], spike->peaks[1]);
    if (now_ns - spike->window_start_ns >= rules->window_ns) {
        spike->peaks[1] = spike->peaks[0];
        spike->peaks[0] = 0;
        spike->window_start_ns = now_ns;
    }
    spike->peaks[0] = MAX_OF(spike->peaks[0], bytes);

    double rate = 0;
    if (spike->base_ns && bytes > MAX_OF(peak, spike->base_bytes))
        rate = (double)(bytes - spike->base_bytes) /
               ns_to_s(MAX_OF(now_ns - spike->base_ns, rules_get_tick_ns(rules)));
    if (full_poll || !spike->base_ns) {
        spike->base_bytes = MAX_OF(peak, bytes);
        spike->base_ns = now_ns;
    }
    if (rate * ns_to_s(rules->window_ns) < (double)rules->min_growth)
        return false;
    spike->bytes_per_s = rate;
    return true;
}

void spike_update_urgency(struct growth_spike *spike, const struct policy_rules *rules, uint64_t now_ns,
                          uint64_t available) {
    double window_s = ns_to_s(rules->window_ns);
    if ((double)available >= MAX_LIMIT_SHARERS * spike->bytes_per_s * window_s)
        return;
    bool first = now_ns >= spike->fast_poll_end_ns;
    spike->fast_poll_end_ns = now_ns + 2 * rules->poll_ns;
    if (first) {
        spike->first_available = available;
        spike->first_available_ns = now_ns;
        spike->increase_count = 0;
        return;
    }
    uint64_t elapsed_ns = MAX_OF(now_ns - spike->first_available_ns, 1);
    double consumption_rate = ((double)spike->first_available - (double)available) / ns_to_s(elapsed_ns);
    spike->seconds_left = (double)available / fmin(fmax(consumption_rate, spike->bytes_per_s),
                                                   MAX_LIMIT_SHARERS * spike->bytes_per_s);
    /* Half a poll interval also confirms it: with large steps, few increases remain before the limit. */
    bool confirmed = ++spike->increase_count >= MIN_INCREASES || elapsed_ns >= rules->poll_ns / 2;
    if (confirmed && spike->seconds_left < window_s)
        spike->urgent_until_ns = now_ns + rules->poll_ns;
}
