#include <criterion/criterion.h>
#include <string.h>

#include "base/text.h"
#include "support/environment.h"
#include "support/snapshot_builder.h"

static char *render_csv(struct snapshot **snapshots, size_t count) {
    return read_file(builder_write_file(&format_csv, (struct view){0}, snapshots, count));
}

#define NO_FINDING ",,,,,,,,,\n"

static struct snapshot *make_one_site_snapshot(double elapsed_s, const char *stack) {
    struct snapshot *snapshot = builder_new_snapshot(elapsed_s);
    builder_add_process(snapshot, 7, "p", 1);
    struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, stack), 7, 3000, 10);
    site->id = 0xab;
    site->finding.caller = site->stack.depth > 1;
    return snapshot;
}

Test(csv, has_one_header_and_empty_cells_for_unmeasured_values) {
    struct snapshot *reports[] = {make_one_site_snapshot(5, "main|keep|malloc"),
                                  make_one_site_snapshot(10, "main|keep|malloc")};
    struct site *site = &reports[1]->processes[0].sites[0];
    site->analysis.verdict = VERDICT_LEAK;
    site->usage.change_bytes = -300;
    site->usage.change_blocks = -1;
    site->usage.oldest_s = 9.5;
    site->analysis.growth = 600;
    site->usage.scanned = true;
    site->usage.unreachable = (struct allocation_totals){900, 3};
    warnings_add(&reports[1]->warnings, reports[1]->arena, WARNING(WARNING_EVENTS_DROPPED, 3));
    warnings_add(&reports[1]->processes[0].warnings, reports[1]->arena, WARNING(WARNING_OVER_BUDGET, 50, 25));

    auto_free char *text = render_csv(reports, COUNT_OF(reports));
    cr_expect_str_eq(
        text,
        "time,elapsed_s,instance,pid,comm,mode,id,kind,verdict,live_bytes,live_blocks,allocated_bytes,"
        "allocated_blocks,change_bytes,change_blocks,oldest_s,growth_bytes_per_s,"
        "growth_bytes_per_generation,unreachable_bytes,unreachable_blocks,suppressed_by,warnings,"
        "function,file,line,module,stack_complete,stack,resident_bytes,finding,finding_verdict,finding_live_"
        "bytes,"
        "finding_growth_bytes_per_s,culprit_function,culprit_file,culprit_line,culprit_module\n"
        "2026-01-02T03:04:10Z,5.000,1,7,\"p\",exact,\"00000000000000ab\",heap,unknown,3000,10,6000,20,"
        "0,0,,,,,,,\"\",\"keep\",\"keep.c\",7,\"/usr/bin/server\",true,\"malloc <- keep <- main\"" NO_FINDING
        "2026-01-02T03:04:15Z,10.000,1,7,\"p\",exact,\"00000000000000ab\",heap,leak,3000,10,6000,20,"
        "-300,-1,9.500,600.000,,900,3,,\"events_dropped "
        "over_budget\",\"keep\",\"keep.c\",7,\"/usr/bin/server\",true,"
        "\"malloc <- keep <- main\"" NO_FINDING);
}

Test(csv, escapes_spreadsheet_formulas) {
    static const char *const cases[][2] = {
        {"=1+1", "\"'=1+1\""},         {"+1", "\"'+1\""},          {"-[a b]", "\"'-[a b]\""},
        {"@SUM(A1)", "\"'@SUM(A1)\""}, {"  =1", "\"'  =1\""},      {"＝1", "\"'＝1\""},
        {"a;=1", "\"a;'=1\""},         {"a\",=1", "\"a\"\",=1\""}, {"operator=", "\"operator=\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct snapshot *snapshot = make_one_site_snapshot(5, cases[i][0]);
        snapshot->processes[0].comm = cases[i][0];
        auto_free char *text = render_csv(&snapshot, 1);
        cr_expect_not_null(strstr(text, format_string(",7,%s,exact,", cases[i][1])), "%s", text);
        cr_expect_not_null(strstr(text, format_string(",\"\",%s,", cases[i][1])), "%s", text);
        cr_expect(text_ends_with(text, format_string(",true,%s" NO_FINDING, cases[i][1])), "%s", text);
    }
}

Test(csv, a_long_stack_fits_a_cell) {
    static char stack[40 * TEXT_MAX_NAME];
    for (size_t i = 0; i + 1 < sizeof(stack); i++)
        stack[i] = i % TEXT_MAX_NAME == TEXT_MAX_NAME - 1 ? '|' : 'x';
    auto_free char *text = render_csv((struct snapshot *[]){make_one_site_snapshot(5, stack)}, 1);
    cr_expect_lt(strlen(strstr(text, ",true,")), 32767);
    cr_expect(text_ends_with(text, "x <- ...\"" NO_FINDING));
}

Test(csv, dump_has_growth_per_generation_and_source_location) {
    struct snapshot *dump = make_one_site_snapshot(0, "location|class");
    struct site *site = &dump->processes[0].sites[0];
    dump->generation_s = 0;
    site->analysis.growth = 40;
    site->stack.frames[0] = &(struct frame){.function = "String"};
    site->stack.frames[1] = &(struct frame){.function = "load", .file = "app.rb", .line = 3};
    auto_free char *text = render_csv(&dump, 1);
    cr_expect(text_ends_with(
                  text, ",0,0,,,40.000,,,,\"\",\"load\",\"app.rb\",3,,true,\"String <- load\"" NO_FINDING),
              "%s", text);
}
