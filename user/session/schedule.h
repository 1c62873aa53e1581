/* Deadlines for reports and periodic tasks. Callers supply the current time. */
#pragma once

#include <stdint.h>

#include "session/session.h"

struct schedule {
    const struct session_options *options;
    uint64_t end_ns; /* UINT64_MAX for never */
    uint64_t next_report_ns, next_tick_ns, next_retirement_ns;
    uint64_t next_tuning_ns;
    uint64_t next_sample_ns; /* next snapshot for classification only */
    uint64_t last_report_ns;
    uint64_t report_count;
};

struct schedule schedule_start(const struct session_options *options, uint64_t now_ns);
/* Returns the earliest deadline. Snapshot deadlines count only if can_report is true. */
uint64_t schedule_get_next_ns(const struct schedule *schedule, bool can_report);

/* Each returns true once per elapsed deadline. Missed periods are skipped. */
bool schedule_take_report(struct schedule *schedule, uint64_t now_ns);
bool schedule_take_tick(struct schedule *schedule, uint64_t now_ns);
bool schedule_take_retirement(struct schedule *schedule, uint64_t now_ns);

/* Counts a report. Returns true if --count or --duration makes it the last. */
bool schedule_count_report(struct schedule *schedule, uint64_t now_ns);
