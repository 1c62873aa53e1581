/* Checks profiles with Go's pprof, and every export format on a real trace. */
/* workloads: basic */
#include <fnmatch.h>

#include "support/harness.h"
#include "support/snapshot_builder.h"

#define expect_glob_match(text, pattern)                                                                     \
    do {                                                                                                     \
        const char *text_ = (text), *pattern_ = (pattern);                                                   \
        cr_expect_eq(fnmatch(format_string("*%s*", pattern_), text_, 0), 0, "expected \"%s\" in:\n%s",       \
                     pattern_, text_);                                                                       \
    } while (0)

static const char *run_pprof(const char *path, const char *const *options) {
    const char *const *command =
        args_join(ARGS(require_program("go"), "tool", "pprof", "-nodefraction=0"), options);
    return child_check_output(args_join(command, ARGS(path)));
}

static const char *write_profile(struct snapshot *snapshot, struct view view) {
    return builder_write_file(&format_pprof, view, &snapshot, 1);
}

Test(pprof, top_shows_totals_for_each_sample_type) {
    const char *path = write_profile(builder_new_server(5), (struct view){0});
    const char *top = run_pprof(path, ARGS("-top", "-unit=B"));
    expect_glob_match(top, "File: server\nBuild ID: 9c1f00d5\nType: inuse_space*of 307200B total");
    expect_glob_match(
        top,
        "cum%\n   204800B 66.67% 66.67%    204800B 66.67%  remember (inline)\n   102400B * cache_fill\n");
    expect_glob_match(run_pprof(path, ARGS("-top", "-inuse_objects")), "of 202 total");
    expect_glob_match(run_pprof(path, ARGS("-top", "-alloc_space", "-unit=B")), "of 737280B total");
    expect_glob_match(run_pprof(path, ARGS("-top", "-alloc_objects")), "of 1604 total* 1200 *warm_up");
    expect_glob_match(run_pprof(path, ARGS("-top", "-lines")), "remember remember.c:7");
}

Test(pprof, default_sample_type_follows_view) {
    expect_glob_match(run_pprof(write_profile(builder_new_server(5),
                                              (struct view){.scope = VIEW_LEAKS, .weight = WEIGHT_BLOCKS}),
                                ARGS("-top")),
                      "Type: inuse_objects*of 200 total");
    expect_glob_match(run_pprof(write_profile(builder_new_server(5),
                                              (struct view){.scope = VIEW_ALLOCATED, .weight = WEIGHT_BYTES}),
                                ARGS("-top")),
                      "Type: alloc_space*of 720kB total");
    expect_glob_match(run_pprof(write_profile(builder_new_snapshot(0), (struct view){0}), ARGS("-top")),
                      "of 0 total");

    struct snapshot *faults = builder_new_snapshot(1);
    builder_add_process(faults, 7, "p", 1);
    struct site *site = builder_add_site(faults, "main|touch");
    site->kind = KIND_FAULTS;
    site->usage.allocated = (struct allocation_totals){8 * KIB, 2};
    expect_glob_match(run_pprof(write_profile(faults, (struct view){0}), ARGS("-top")),
                      "Type: alloc_space*8kB * touch");
}

Test(pprof, labels_select_processes_and_threads) {
    struct snapshot *snapshot = builder_new_server(5);
    struct process *process = builder_add_process(snapshot, 200, "helper", 1);
    process->sample_bytes = 512;
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|<Vec<T> as Clone>::clone|malloc"), 200, 700,
                       7);
    const char *path = write_profile(snapshot, (struct view){0});
    static const char *const cases[][2] = {
        {"thread=worker-b", "for 153600B"},
        {"tid=101", "for 153600B"},
        {"pid=100", "for 307200B"},
        {"verdict=bounded", "for 102400B"},
        {"process=helper", "for 700B*  <Vec<T> as Clone>::clone\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect_glob_match(
            run_pprof(path, ARGS("-top", "-unit=B", format_string("-tagfocus=%s", cases[i][0]))),
            cases[i][1]);
    expect_glob_match(run_pprof(path, ARGS("-comments")),
                      "helper (200): estimated from one sample per 512 bytes");
}

Test(pprof, differences_are_signed_and_dumps_need_no_addresses) {
    struct snapshot *snapshot = builder_new_server(5);
    snapshot->difference = true;
    snapshot->processes[0].sites[0].usage.change_bytes = 900;
    snapshot->processes[0].sites[2].usage.change_bytes = -100;
    expect_glob_match(run_pprof(write_profile(snapshot, (struct view){0}), ARGS("-top")),
                      "for 800B* 900B *remember* -100B *warm_up");

    struct snapshot *dump = builder_new_snapshot(0);
    builder_add_process(dump, 0, "ruby", 1);
    struct site *site = builder_add_site(dump, "place|class");
    site->stack.frames[0] = &(struct frame){.function = "String"};
    site->stack.frames[1] = &(struct frame){.function = "load", .file = "app.rb", .line = 3};
    site->usage.live = (struct allocation_totals){400, 10};
    expect_glob_match(run_pprof(write_profile(dump, (struct view){0}), ARGS("-top", "-lines")),
                      "400B * String*load app.rb:3");
}

static void expect_leak_in_export(const char *kind, const char *path) {
    if (strcmp(kind, "pprof") == 0)
        expect_glob_match(run_pprof(path, ARGS("-top", "-unit=B")),
                          "File: basic*of 3000B total*cum%\n     3000B *  leak\n");
    else if (strcmp(kind, "folded") == 0)
        expect_glob_match(read_file(path), ";main;*;leak;malloc 3000\n");
    else if (strcmp(kind, "csv") == 0)
        expect_glob_match(read_file(path), ",heap,*,3000,10,3000,10,*,\"malloc <- leak <- ");
    else
        expect_glob_match(read_file(path), "\"name\":\"leak\"*,3000,10,3000,10]");
}

Test(exports, match_workload_live_and_from_a_recording) {
    require_root();
    static const char *const kinds[] = {"pprof", "folded", "csv", "html"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const char *live = get_temp_path(format_string("live.%s", kinds[i]));
        const char *later = get_temp_path(format_string("later.%s", kinds[i]));
        struct workload *workload = workload_start("basic", nullptr);
        struct child *tracer = tracer_start(ARGS("-p", format_string("%d", workload->pid), "-o", live,
                                                 "--record", get_temp_path("trace.db")));
        workload_run_step(workload, "leak 10 300");
        workload_finish(workload);
        cr_assert_eq(child_wait(tracer), 0, "%s", tracer->err.text);
        expect_leak_in_export(kinds[i], live);
        cr_assert_eq(unfreed_run(ARGS("report", get_temp_path("trace.db"), "-o", later))->status, 0);
        expect_leak_in_export(kinds[i], later);
    }
}
