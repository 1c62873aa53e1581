#include "report/html_history.h"

#include <criterion/criterion.h>

#include "support/snapshot_builder.h"

static uint64_t get_live_bytes_at(const struct html_history *history, uint64_t site_key, uint32_t mark) {
    uint64_t sum = 0;
    const struct html_series *series;
    idmap_foreach (&history->series, series)
        for (size_t i = series->points.count; series->owner == site_key && i-- > 0;)
            if (series->points.items[i].mark <= mark) {
                sum += series->points.items[i].values[0];
                break;
            }
    return sum;
}

static size_t count_points(const struct html_history *history) {
    size_t points = 0;
    const struct html_series *series;
    idmap_foreach (&history->series, series)
        points += series->points.count;
    return points;
}

Test(html_history, downsampled_marks_are_evenly_spaced_original_reports) {
    const unsigned reports = 5 * HISTORY_MAX_MARKS + 3;
    struct html_history history = {0};
    uint64_t growing = 0;
    for (unsigned report = 1; report <= reports; report++) {
        scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(report);
        growing = html_history_hash_owner(&snapshot->processes[0], &snapshot->processes[0].sites[0]);
        html_history_add_report(&history, snapshot);
        cr_assert(history.marks.count <= HISTORY_MAX_MARKS);
        cr_assert(report > HISTORY_MAX_MARKS || history.marks.count == report);
    }
    for (uint32_t mark = 0; mark < history.marks.count; mark++) {
        uint64_t report = MIN_OF(1 + 8 * mark, reports);
        cr_assert_eq(history.marks.items[mark].elapsed_s, 5.0 * (double)report, "mark %u", mark);
        cr_assert_eq(get_live_bytes_at(&history, growing, mark), 40 * KIB * report, "mark %u", mark);
    }
    cr_expect_eq(history.marks.items[history.marks.count - 1].elapsed_s, 5.0 * reports);
    html_history_clear(&history);
}

Test(html_history, transient_sites_do_not_accumulate) {
    struct html_history history = {0};
    for (unsigned report = 1; report <= 10 * HISTORY_MAX_MARKS; report++) {
        scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(1);
        snapshot->processes[0].sites[1].id = report;
        html_history_add_report(&history, snapshot);
    }
    cr_expect_leq(history.series.count, HISTORY_MAX_MARKS + 10);
    html_history_clear(&history);
}

Test(html_history, changing_sites_are_downsampled_to_the_point_limit) {
    const size_t sites = 10000;
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_snapshot(0);
    struct process *process = builder_add_process(snapshot, 7, "p", sites);
    for (size_t i = 0; i < sites; i++)
        builder_add_site(snapshot, "f")->id = i;
    struct html_history history = {0};
    for (size_t report = 1; report <= HISTORY_MAX_POINTS / sites + 10; report++) {
        for (size_t i = 0; i < sites; i++)
            process->sites[i].usage.live.bytes = report;
        html_history_add_report(&history, snapshot);
        cr_assert(count_points(&history) <= HISTORY_MAX_POINTS);
    }
    cr_expect_eq(history.halvings, 1);
    html_history_clear(&history);
}
