#include <criterion/criterion.h>

#include "base/clock.h"
#include "session/schedule.h"

#define AT(seconds) ((uint64_t)((100 + (seconds)) * (double)NS_PER_S))

Test(schedule, reports_do_not_drift_and_skip_missed_intervals) {
    struct schedule schedule = schedule_start(&(struct session_options){.interval_ns = 5 * NS_PER_S}, AT(0));
    cr_expect_not(schedule_take_report(&schedule, AT(4.5)));
    cr_expect(schedule_take_report(&schedule, AT(5.5)));
    cr_expect_not(schedule_take_report(&schedule, AT(9.5)));
    cr_expect(schedule_take_report(&schedule, AT(23)));
    cr_expect_not(schedule_take_report(&schedule, AT(24.5)));
    cr_expect(schedule_take_report(&schedule, AT(25)));
}

Test(schedule, count_or_duration_limit_marks_the_final_report) {
    const struct session_options options = {
        .interval_ns = NS_PER_S, .count = 3, .duration_ns = 10 * NS_PER_S};
    struct schedule schedule = schedule_start(&options, AT(0));
    cr_expect_not(schedule_count_report(&schedule, AT(1)));
    cr_expect_not(schedule_count_report(&schedule, AT(2)));
    cr_expect(schedule_count_report(&schedule, AT(3)));
    schedule = schedule_start(&options, AT(0));
    cr_expect(schedule_count_report(&schedule, AT(10)));
}

Test(schedule, an_overdue_report_that_cannot_be_written_does_not_spin_the_loop) {
    struct schedule schedule = schedule_start(&(struct session_options){.interval_ns = NS_PER_MS}, AT(0));
    cr_expect_eq(schedule_get_next_ns(&schedule, true), AT(0) + NS_PER_MS);
    cr_expect_gt(schedule_get_next_ns(&schedule, false), AT(0.1));
}
