#include "analysis/difference.h"

#include "analysis/select.h"
#include "support/harness.h"
#include "support/snapshot_builder.h"

/* Releases both snapshots before reading the result, to detect dangling pointers into base. */
static const char *format_changes(struct snapshot *base, struct snapshot *now, enum difference_kind kind,
                                  struct view view) {
    scoped(snapshot_unref) struct snapshot *compared = difference_compute(base, now, kind, view);
    snapshot_unref(base);
    snapshot_unref(now);
    scoped(snapshot_unref) struct snapshot *ranked =
        select_sites(compared, &(struct selection){.view = view});
    const char *text = "";
    for (const struct process *p = ranked->processes; p < ranked->processes + ranked->process_count; p++) {
        text = format_string("%s[%s %+lld]", text, p->comm, (long long)p->change_bytes);
        for (const struct site *site = p->sites; site < p->sites + p->site_count; site++)
            text = format_string("%s %s%+lld", text, site->stack.frames[1]->function,
                                 (long long)site->usage.change_bytes);
    }
    return text;
}

Test(difference, ranks_by_the_size_of_the_change) {
    cr_expect_str_eq(
        format_changes(builder_new_server(3), builder_new_server(4), DIFFERENCE_SAME_TRACE, (struct view){0}),
        "[server -20480] warm_up-61440 remember+40960");
}

Test(difference, applies_the_view_scope) {
    cr_expect_str_eq(format_changes(builder_new_server(3), builder_new_server(4), DIFFERENCE_SAME_TRACE,
                                    (struct view){.scope = VIEW_ALLOCATED}),
                     "[server -20480] remember+81920");
}

static void add_site(struct snapshot *snapshot, const char *stack, uint64_t id, uint32_t line,
                     uint64_t bytes) {
    struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, stack), 1, bytes, 1);
    site->id = id;
    ((struct frame *)site->stack.frames[1])->line = line;
}

Test(difference, pairs_the_sites_of_two_builds) {
    struct snapshot *old = builder_new_snapshot(1);
    builder_add_process(old, 10, "server-1.0", 4);
    add_site(old, "main|parse|malloc", 1, 20, 2000);
    add_site(old, "main|parse|malloc", 2, 10, 100);
    add_site(old, "main|fixed|malloc", 3, 30, 700);
    struct snapshot *new = builder_new_snapshot(1);
    builder_add_process(new, 11, "server-1.1", 4);
    add_site(new, "main|parse|malloc", 4, 13, 101);
    add_site(new, "main|parse|malloc", 5, 23, 2020);
    add_site(new, "main|added|malloc", 6, 30, 50);
    cr_expect_str_eq(format_changes(old, new, DIFFERENCE_OTHER_TRACE, (struct view){0}),
                     "[server-1.1 -629] fixed-700 added+50 parse+20 parse+1");
}

Test(difference, matches_processes_by_name_and_lists_removed_ones) {
    const char *const names[2][2] = {{"cron", "web"}, {"web", "db"}};
    struct snapshot *runs[2];
    for (int run = 0; run < 2; run++) {
        runs[run] = builder_new_snapshot(1);
        for (int i = 0; i < 2; i++) {
            builder_add_process(runs[run], 10 * run + i + 1, names[run][i], 1);
            add_site(runs[run], "main|f|malloc", 1, 1, run ? 500 : 200);
        }
    }
    cr_expect_str_eq(format_changes(runs[0], runs[1], DIFFERENCE_OTHER_TRACE, (struct view){0}),
                     "[web +300] f+300[db +500] f+500[cron -200] f-200");
}

Test(difference, warns_if_the_base_is_sampled) {
    scoped(snapshot_unref) struct snapshot *base = builder_new_server(1);
    scoped(snapshot_unref) struct snapshot *now = builder_new_server(2);
    base->processes[0].mode = MODE_SAMPLED;
    scoped(snapshot_unref) struct snapshot *compared =
        difference_compute(base, now, DIFFERENCE_OTHER_TRACE, (struct view){0});
    cr_expect(warnings_contain(&compared->warnings, WARNING_BASE_INEXACT));
    cr_expect_eq(now->warnings.count, 0);
}
