#include "analysis/select.h"

#include <math.h>

#include "support/harness.h"
#include "support/snapshot_builder.h"

/* Returns the names of the direct callers of malloc, in report order. */
static const char *format_callers(struct snapshot *snapshot, struct selection selection) {
    scoped(snapshot_unref) struct snapshot *selected = select_sites(snapshot, &selection);
    const char *names = "";
    for (size_t i = 0; i < selected->processes[0].site_count; i++)
        names = format_string("%s%s%s", names, i ? " " : "",
                              selected->processes[0].sites[i].stack.frames[1]->function);
    cr_expect_eq(selected->processes[0].live.bytes, snapshot->processes[0].live.bytes);
    return names;
}

Test(select, a_small_leak_outranks_a_large_cache) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(1);
    cr_expect_str_eq(format_callers(server, (struct selection){0}), "remember cache_fill warm_up");
    cr_expect_str_eq(format_callers(server, (struct selection){.view.weight = WEIGHT_BLOCKS}),
                     "remember warm_up cache_fill");
    cr_expect_str_eq(format_callers(server, (struct selection){.view.scope = VIEW_ALLOCATED}),
                     "cache_fill warm_up remember");
    cr_expect_str_eq(format_callers(server, (struct selection){.view.scope = VIEW_LEAKS, .keep_freed = true}),
                     "remember");
}

Test(select, leaks_rank_by_growth_and_suppressed_sites_last) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 1, "p", 5);
    const struct {
        const char *stack;
        uint64_t bytes;
        enum verdict verdict;
        double growth;
    } sites[] = {{"known|malloc", 9000, VERDICT_LEAK, 99},
                 {"pool|malloc", 5000, VERDICT_BOUNDED, 50},
                 {"once|malloc", 4000, VERDICT_LEAK, NAN},
                 {"slow|malloc", 300, VERDICT_GROWING, 1},
                 {"quick|malloc", 20, VERDICT_LEAK, 7}};
    for (size_t i = 0; i < COUNT_OF(sites); i++) {
        struct site *site =
            builder_add_blocks(snapshot, builder_add_site(snapshot, sites[i].stack), 1, sites[i].bytes, 1);
        site->analysis.verdict = sites[i].verdict;
        site->analysis.growth = sites[i].growth;
        site->analysis.suppressed_by = i == 0 ? "known" : nullptr;
    }
    cr_expect_str_eq(format_callers(snapshot, (struct selection){0}), "quick slow once pool known");
    cr_expect_str_eq(format_callers(snapshot, (struct selection){.view.scope = VIEW_LEAKS}),
                     "quick slow once");

    scoped(snapshot_unref) struct snapshot *top = select_sites(snapshot, &(struct selection){.top = 2});
    cr_expect_eq(top->processes[0].unlisted_sites, 3);
    cr_expect_eq(top->processes[0].unlisted_leaks, 1);
    cr_expect_eq(top->processes[0].unlisted_measure, 18000);
}

Test(select, thread_stacks_rank_last_unless_they_leak) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(1);
    struct site *stacks =
        builder_add_blocks(server, builder_add_site(server, "main|pthread_create|mmap"), 101, 8 * MIB, 1);
    stacks->kind = KIND_MMAP;
    cr_expect_str_eq(format_callers(server, (struct selection){0}),
                     "remember cache_fill warm_up pthread_create");
    stacks->analysis.verdict = VERDICT_GROWING;
    stacks->analysis.growth = MIB;
    cr_expect_str_eq(format_callers(server, (struct selection){.top = 1}), "pthread_create");
}

Test(select, freed_sites_are_listed_only_on_request_but_empty_blocks_always) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(4);
    builder_add_blocks(server, builder_add_site(server, "empty|malloc"), 101, 0, 3);
    cr_expect_str_eq(format_callers(server, (struct selection){0}), "remember cache_fill empty");
    cr_expect_not_null(strstr(format_callers(server, (struct selection){.keep_freed = true}), "warm_up"));
}

Test(select, patterns_match_functions_files_and_modules) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(1);
    builder_add_blocks(server, builder_add_site(server, "main|operator[]|malloc"), 101, 1, 1);
    const char *const cases[][2] = {
        {"cache", "cache_fill"},
        {"^serve$", "remember cache_fill"},
        {"warm_up.c", "warm_up"},
        {"r*m?er", "remember"},
        {"operator[]", "operator[]"},
        {"^libc.so", "remember cache_fill warm_up operator[]"},
        {"^fill", ""},
        {"Cache", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        cr_expect_str_eq(format_callers(server, (struct selection){.match = cases[i][0]}), cases[i][1], "%s",
                         cases[i][0]);
}

Test(select, thread_filter_selects_per_thread_totals) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(2);
    const char *const names[] = {"worker-b", "102", "*-b"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        cr_expect_str_eq(format_callers(server, (struct selection){.thread = names[i]}),
                         "remember cache_fill");
        scoped(snapshot_unref) struct snapshot *selected =
            select_sites(server, &(struct selection){.thread = names[i]});
        const struct site *site = &selected->processes[0].sites[0];
        cr_expect(site->usage.live.bytes == 20 * KIB && site->usage.live.blocks == 20 &&
                  site->usage.allocated.blocks == 40);
        cr_expect_eq(site->usage.share_count, 1);
    }
    cr_expect_eq(server->processes[0].sites[0].usage.live.bytes, 80 * KIB);

    scoped(snapshot_unref) struct snapshot *none =
        select_sites(server, &(struct selection){.thread = "worker"});
    cr_expect_eq(none->processes[0].site_count, 0);
    cr_expect(warnings_contain(&none->warnings, WARNING_NO_SUCH_THREAD));
}

Test(select, thread_filter_matches_truncated_name) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(1);
    server->processes[0].threads[0].name = "pool-1-thread-w";
    cr_expect_str_eq(format_callers(server, (struct selection){.thread = "pool-1-thread-worker"}),
                     "remember warm_up");
}

Test(select, older_counts_only_old_blocks) {
    scoped(snapshot_unref) struct snapshot *server = builder_new_server(1);
    struct site *sites = server->processes[0].sites;
    sites[0].usage.shares[0].old = (struct allocation_totals){3 * KIB, 3};
    sites[0].usage.old = (struct allocation_totals){13 * KIB, 13};
    sites[1].usage.old = sites[1].usage.shares[0].old = (struct allocation_totals){0};
    cr_expect_str_eq(format_callers(server, (struct selection){.older = true, .keep_freed = true}),
                     "remember warm_up");

    scoped(snapshot_unref) struct snapshot *old = select_sites(server, &(struct selection){.older = true});
    cr_expect_eq(old->processes[0].sites[0].usage.live.bytes, 13 * KIB);
    scoped(snapshot_unref) struct snapshot *both =
        select_sites(server, &(struct selection){.older = true, .thread = "worker-a"});
    cr_expect_eq(both->processes[0].sites[0].usage.live.bytes, 3 * KIB);
}
