#include "report/parts.h"

#include <criterion/criterion.h>

static void expect_parts(uint64_t site_bytes, const uint64_t expected_by_tid[3]) {
    struct share shares[] = {{.tid = 1, .live = {10}}, {.tid = 0, .live = {5}}, {.tid = 2, .live = {20}}};
    struct site site = {
        .usage.live = {site_bytes}, .usage.shares = shares, .usage.share_count = COUNT_OF(shares)};
    uint64_t by_tid[3] = {0};
    struct share part;
    for (struct site_parts parts = site_parts_begin(&site); site_parts_next(&parts, &part);) {
        cr_expect_eq(by_tid[part.tid], 0, "duplicate thread %d", part.tid);
        by_tid[part.tid] = part.live.bytes;
    }
    cr_expect_arr_eq(by_tid, expected_by_tid, sizeof(by_tid), "for a site of %d bytes", (int)site_bytes);
}

Test(parts, sum_to_the_site_total_despite_rounding) {
    expect_parts(35, (uint64_t[]){5, 10, 20});
    expect_parts(36, (uint64_t[]){6, 10, 20});
    expect_parts(29, (uint64_t[]){0, 10, 19});
}

Test(parts, live_bytes_are_accumulated_by_allocation_time) {
    struct cohort cohorts[] = {{11, 12, {100, 1}}, {16, 16, {20, 1}}, {18, 18, {3, 1}}};
    struct site site = {.usage.cohorts = cohorts, .usage.cohort_count = COUNT_OF(cohorts)};
    struct history_point points[4];
    cr_assert(site_sample_survivors(&(struct snapshot){.generation = 18},
                                    &(struct process){.first_generation = 10}, &site, points,
                                    COUNT_OF(points)));
    const uint64_t expected[] = {100, 100, 120, 123};
    for (size_t i = 0; i < COUNT_OF(points); i++)
        cr_expect_eq(points[i].bytes, expected[i], "point %zu", i);
}
