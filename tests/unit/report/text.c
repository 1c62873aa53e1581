#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

static const char *render_text(struct snapshot *snapshot, const struct selection *selection) {
    struct selection by_sites = selection ? *selection : (struct selection){0};
    by_sites.view.sites = true;
    const char *text = render_snapshot(&format_text, snapshot, &by_sites);
    snapshot_unref(snapshot);
    return text;
}

static void expect_contains_all(const char *text, const char *const *substrings) {
    for (; *substrings; substrings++)
        expect_contains(text, *substrings);
}

Test(text, starts_with_the_leak_and_its_evidence) {
    struct snapshot *server = builder_new_server(1);
    server->processes[0].sites[0].usage.change_bytes = 40 * KIB;
    server->processes[0].sites[0].usage.oldest_s = 4.9;
    const char *text = render_text(server, &(struct selection){.top = 2});
    expect_contains_all(text, ARGS("after 5.0s: 1 growing finding", "server  pid 100\n",
                                   "200 KiB in 642 blocks, +8.00 KiB/s ",
                                   "   #        LIVE       BLOCKS      CHANGE   OLDEST  VERDICT\n"
                                   "   1    40.0 KiB           40   +40.0 KiB     4.9s  growing +8.00 KiB/s\n"
                                   "      keeps blocks of every age\n"
                                   "      threads worker-a (101) 30.0 KiB, worker-b (102) 10.0 KiB\n"
                                   "        malloc    libc.so.6\n"
                                   "        remember  remember.c:7 (inlined)\n",
                                   "and 1 more site with 60.0 KiB"));
    cr_expect_null(strchr(text, '\033'));
}

Test(text, shows_process_metadata_and_dropped_events) {
    struct snapshot *server = builder_new_server(1);
    struct process *process = &server->processes[0];
    server->dropped.events = 1234;
    process->inner_pid = 1;
    process->unit = "web.service";
    process->cgroup = "/system.slice/web.service";
    process->suppressed = (struct allocation_totals){4096, 1};
    process->rss_growth = 9 * KIB;
    process->time_to_limit_s = 5400;
    process->probes_per_s = 20000;
    process->overhead_percent = 4.2;
    process->sites[1].stack.complete = false;
    warnings_add(&process->warnings, server->arena, WARNING(WARNING_HEAP_NOT_TRACED, "mind the gap"));
    expect_contains_all(render_text(server, nullptr),
                        ARGS("dropped: 1,234 events", "pid 100 (1 in its namespace)", " web.service\n",
                             " /system.slice/web.service\n", "4.00 KiB in 1 block of the heap",
                             "1.00 MiB, +9.00 KiB/s", "memory limit in 1h30m",
                             "20,000 probes/s, slowdown about 4.2%", "mind the gap",
                             "main.c:7\n        ... stack truncated"));
}

Test(text, marks_estimates_with_their_error) {
    struct snapshot *server = builder_new_server(1);
    server->processes[0].mode = MODE_SAMPLED;
    server->processes[0].sample_bytes = 4096;
    /* The margin m solves m^2 = 1.96^2 (2^2 + 4 m), in KiB: 16.3, which is 41%. */
    server->processes[0].sites[0].usage.live_error_bytes = 2 * KIB;
    expect_contains_all(
        render_text(server, nullptr),
        ARGS("~200 KiB in ~642 blocks", "one sample per 4.00 KiB", "~40.0 KiB     +/-41%", "95%"));
}

Test(text, sampled_process_without_samples_is_not_reported_as_empty) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 1, "idle", 0);
    snapshot->processes[0].max_sample_bytes = MIB;
    const char *text = render_text(snapshot, nullptr);
    expect_contains_all(
        text, ARGS("~0 B in ~0 blocks (<3.84 MiB)", "smaller than about 8.00 MiB", "No sampled allocation"));
    cr_expect_null(strstr(text, "from the trace is still live"), "%s", text);
}

Test(text, prints_the_reason_for_an_empty_list) {
    expect_contains(render_text(builder_new_server(1), &(struct selection){.match = "absent"}),
                    "No site matches the filters");
    expect_contains(render_text(builder_new_snapshot(1), nullptr), "No process has been traced");
    struct snapshot *idle = builder_new_snapshot(1);
    builder_add_process(idle, 1, "idle", 0);
    expect_contains(render_text(idle, nullptr), "No allocation from the trace is still live");
}

Test(text, shortens_deep_and_recursive_stacks) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 1, "deep", 2);
    const char *stack = "_start|main";
    for (int i = 0; i < 100; i++)
        stack = format_string("%s|f%d", stack, i);
    builder_add_blocks(snapshot, builder_add_site(snapshot, format_string("%s|malloc", stack)), 1, 2, 1);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|walk|walk|walk|malloc"), 1, 1, 1);
    const char *text = render_text(snapshot, nullptr);
    /* Of 102 frames from malloc to main, 20 and 4 are shown. */
    expect_contains_all(text,
                        ARGS("f81.c:7\n        ... 78 more frames", " f2.c:7\n", "walk.c:7 (3 times)\n"));
    cr_expect_null(strstr(text, "_start"));
}

Test(text, drops_the_template_arguments_of_a_long_name) {
    struct snapshot *snapshot = builder_new_snapshot(1);
    builder_add_process(snapshot, 1, "cxx", 1);
    const char *name =
        "std::map<std::basic_string<char, std::char_traits<char> >, int, std::less<void> >::at(key<1>)";
    builder_add_blocks(snapshot, builder_add_site(snapshot, format_string("%s|malloc", name)), 1, 1, 1);
    expect_contains(render_text(snapshot, nullptr), " std::map::at ");
}

Test(text, exited_process_without_leaks_is_one_line_until_the_final_report) {
    for (int final = 0; final < 2; final++) {
        struct snapshot *snapshot = builder_new_server(1);
        snapshot->final = final;
        builder_add_process(snapshot, 7, "helper", 1)->state = STATE_EXITED;
        builder_add_blocks(snapshot, builder_add_site(snapshot, "assist|malloc"), 7, 10 * MIB, 1);
        const char *text = render_text(snapshot, nullptr);
        expect_contains(text, "10.0 MiB in 1 block");
        cr_expect_lt(strstr(text, "server"), strstr(text, "helper"));
        cr_expect_eq(strstr(text, "assist") != nullptr, final);
    }
}

Test(text, without_a_leak_a_running_process_comes_before_a_larger_one_that_has_ended) {
    struct snapshot *snapshot = builder_new_snapshot(5);
    snapshot->final = true;
    builder_add_process(snapshot, 7, "helper", 1)->state = STATE_EXITED;
    builder_add_blocks(snapshot, builder_add_site(snapshot, "assist|malloc"), 7, 10 * MIB, 1);
    builder_add_process(snapshot, 8, "worker", 1);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "work|malloc"), 8, KIB, 1);
    const char *text = render_text(snapshot, nullptr);
    expect_contains_all(text, ARGS("worker  pid 8", "helper  pid 7"));
    cr_expect_lt(strstr(text, "worker"), strstr(text, "helper"));
}

Test(text, a_dump_is_ranked_by_location_and_by_class) {
    struct snapshot *dump = builder_new_snapshot(0);
    dump->generation_s = 0;
    dump->generation = 31;
    builder_add_process(dump, 0, "ruby", 2)->rss_bytes = 0;
    builder_add_blocks(dump, builder_add_site(dump, "fill|String"), 0, 4000, 100);
    struct site *leak = builder_add_blocks(dump, builder_add_site(dump, "keep|String"), 0, 96, 3);
    leak->analysis.verdict = VERDICT_GROWING;
    leak->analysis.growth = 32;
    const char *text = render_text(dump, nullptr);
    expect_contains_all(text, ARGS("GC generation 31", "4.00 KiB in 103 objects", "BY LOCATION", "BY CLASS",
                                   "4.00 KiB          103  String  growing +32 B/generation"));
    cr_expect_null(strstr(text, "pid"));
}

Test(text, small_overhead_is_not_rounded_to_zero) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(1);
    snapshot->processes[0].overhead_percent = 0.01;
    expect_contains(render_snapshot(&format_text, snapshot, nullptr), "slowdown under 0.1%");
}
