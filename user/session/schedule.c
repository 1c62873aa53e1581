#include "session/schedule.h"

#include "base/clock.h"

constexpr uint64_t TICK_NS = 250 * NS_PER_MS;
constexpr uint64_t RETIREMENT_NS = 30 * NS_PER_S;

struct schedule schedule_start(const struct session_options *options, uint64_t now_ns) {
    return (struct schedule){
        .options = options,
        .end_ns = options->duration_ns ? now_ns + options->duration_ns : UINT64_MAX,
        .next_report_ns = now_ns + options->interval_ns,
        .next_tuning_ns = options->target_overhead > 0 && options->patch != PATCH_NEVER ? now_ns : UINT64_MAX,
        .next_sample_ns = now_ns + 2 * TICK_NS,
        .next_tick_ns = now_ns + TICK_NS,
        .next_retirement_ns = now_ns + RETIREMENT_NS,
    };
}

uint64_t schedule_get_next_ns(const struct schedule *schedule, bool can_report) {
    uint64_t next_ns = MIN_OF(MIN_OF(schedule->next_tick_ns, schedule->next_tuning_ns), schedule->end_ns);
    return can_report ? MIN_OF(next_ns, MIN_OF(schedule->next_report_ns, schedule->next_sample_ns)) : next_ns;
}

static bool advance_if_due(uint64_t *due_ns, uint64_t period_ns, uint64_t now_ns) {
    if (now_ns < *due_ns)
        return false;
    *due_ns += ((now_ns - *due_ns) / period_ns + 1) * period_ns;
    return true;
}

bool schedule_take_report(struct schedule *schedule, uint64_t now_ns) {
    return advance_if_due(&schedule->next_report_ns, schedule->options->interval_ns, now_ns);
}

bool schedule_take_tick(struct schedule *schedule, uint64_t now_ns) {
    return advance_if_due(&schedule->next_tick_ns, TICK_NS, now_ns);
}

bool schedule_take_retirement(struct schedule *schedule, uint64_t now_ns) {
    return advance_if_due(&schedule->next_retirement_ns, RETIREMENT_NS, now_ns);
}

bool schedule_count_report(struct schedule *schedule, uint64_t now_ns) {
    schedule->last_report_ns = now_ns;
    return ++schedule->report_count == schedule->options->count || now_ns >= schedule->end_ns;
}
