/* Findings as text, JSON and CSV. */
#include <sys/stat.h>

#include "analysis/findings.h"
#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

static const char *render_text(struct snapshot *snapshot, const struct selection *selection) {
    const char *text =
        render_snapshot(&format_text, snapshot, selection ? selection : &(struct selection){.top = 10});
    snapshot_unref(snapshot);
    return text;
}

static size_t count_lines(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += *text == '\n';
    return count;
}

static struct site *add_leak(struct snapshot *snapshot, const char *stack, uint64_t bytes, uint64_t blocks) {
    struct site *site = builder_add_blocks(snapshot, builder_add_site(snapshot, stack), 101, bytes, blocks);
    site->analysis.verdict = VERDICT_GROWING;
    site->analysis.evidence = EVIDENCE(snapshot->arena, EVIDENCE_RECORDED, "keeps all");
    site->analysis.growth = (double)bytes / snapshot->elapsed_s;
    return site;
}

static struct snapshot *make_one_process_snapshot(size_t site_count) {
    struct snapshot *snapshot = builder_new_snapshot(10);
    snapshot->final = true;
    builder_add_thread(builder_add_process(snapshot, 100, "shop", site_count), 101, "worker");
    return snapshot;
}

Test(findings_text, the_conclusion_comes_first_and_each_thread_has_its_rate) {
    const char *text = render_text(builder_new_server(1), nullptr);
    expect_contains(
        text,
        "=\nserver (100) keeps growing in remember (remember.c:7): 40.0 KiB in 40 blocks, +8.00 KiB/s.\n");
    expect_contains(text, "worker-a (101) +6.00 KiB/s, worker-b (102) +2.00 KiB/s\n");
    expect_contains(text, "and 2 others with 160 KiB, no confirmed leak");
    cr_expect_null(strstr(text, "cache_fill"));
}

Test(findings_text, one_leak_with_a_deep_stack_fits_a_screen) {
    const char *stack = "main";
    for (int i = 0; i < 60; i++)
        stack = format_string(i == 30  ? "%s|on_error"
                              : i < 30 ? "%s|f%d"
                                       : "%s|std::f%d<int>(int)",
                              stack, i);
    struct snapshot *snapshot = make_one_process_snapshot(1);
    add_leak(snapshot, format_string("%s|malloc", stack), MIB, 10)->usage.held_by =
        (struct path){&(struct link){.kind = LINK_GLOBAL, .name = "g_retry"}, 1};
    const char *text = render_text(snapshot, nullptr);
    expect_contains(text, "std::f31  (via 28 frames)\n     culprit   on_error");
    expect_contains(text, "held by   g_retry");
    cr_expect_leq(count_lines(text), 24, "%s", text);
}

Test(findings_text, unchanged_report_is_three_lines) {
    const char *path = get_temp_path("reports");
    scoped(output_free) struct output *output = nullptr;
    cr_assert_eq(output_open(path, &format_text, &(struct selection){.top = 10}, &output, nullptr), 0);
    size_t lines[4] = {0};
    for (unsigned report = 1; report <= 3; report++) {
        scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(report);
        snapshot->final = report == 3;
        findings_add(snapshot);
        cr_assert_eq(output_write_report(output, snapshot, nullptr), 0);
        lines[report] = count_lines(read_file(path));
    }
    cr_expect(lines[1] > 10 && lines[2] - lines[1] == 3 && lines[3] - lines[2] == lines[1], "%s",
              read_file(path));
}

static const char *render_with_source(const char *path) {
    struct snapshot *snapshot = make_one_process_snapshot(1);
    add_leak(snapshot, "main|keep|malloc", MIB, 10)->stack.frames[1] =
        &(struct frame){.function = "keep", .file = path, .line = 2};
    return render_text(snapshot, nullptr);
}

Test(findings_text, quotes_only_world_readable_source_files) {
    const char *path = get_temp_path("keep.c");
    write_file(path, "void keep(void) {\r\n\t  list = malloc(9); \033[2J\r\n}");
    cr_assert_eq(chmod(path, 0644), 0);
    expect_contains(render_with_source(path), "  2 | list = malloc(9); \\x1b[2J\n");
    cr_assert(link(path, get_temp_path("shadow")) == 0 && symlink(path, get_temp_path("link.c")) == 0 &&
              mkfifo(get_temp_path("pipe.c"), 0644) == 0);
    for (const char *const *name = ARGS("shadow", "link.c", "pipe.c", "missing.c"); *name; name++)
        cr_expect_null(strstr(render_with_source(get_temp_path(*name)), " | "), "%s", *name);
    cr_assert_eq(chmod(path, 0600), 0);
    cr_expect_null(strstr(render_with_source(path), " | "));
}

Test(findings_text, reports_active_filters_and_filtered_out_leaks) {
    const char *text = render_text(
        builder_new_server(1), &(struct selection){.view.scope = VIEW_LEAKS, .match = "cache", .top = 10});
    expect_contains(text, "The trace has 1 leaking or growing finding, which --match 'cache' excludes.");
    text = render_text(builder_new_server(1), &(struct selection){.thread = "worker-b", .top = 10});
    expect_contains(
        text,
        "10.0 KiB in 10 blocks, +2.00 KiB/s.\nOnly allocations that match --thread 'worker-b' are shown.");
}

Test(findings_text, leaked_threads_are_counted) {
    struct snapshot *snapshot = make_one_process_snapshot(1);
    struct site *stacks = add_leak(snapshot, "main|spawn|pthread_create", 8 * MIB * 179, 179);
    stacks->kind = KIND_MMAP;
    stacks->usage.resident_known = true;
    stacks->usage.resident_bytes = 2 * MIB;
    snapshot->processes->live = snapshot->processes->threads->live = (struct allocation_totals){0};
    const char *text = render_text(snapshot, nullptr);
    expect_contains(text, "179 threads with 2.00 MiB resident, +17.9 threads/s");
    cr_expect_null(strstr(text, "GiB"), "%s", text);
}

Test(findings_text, time_to_limit_is_shown_with_its_growth_rate) {
    struct snapshot *snapshot = make_one_process_snapshot(0);
    snapshot->processes->available_bytes = 3600 * KIB;
    snapshot->processes->rss_growth = 771 * KIB;
    snapshot->processes->time_to_limit_s = 3600;
    expect_contains(render_text(snapshot, nullptr),
                    "+771 KiB/s; at +1.00 KiB/s it reaches its memory limit in 1h00m");
}

Test(findings_text, suggests_a_next_step_without_findings) {
    struct snapshot *snapshot = make_one_process_snapshot(0);
    snapshot->processes->untraced_children = 4;
    snapshot->processes->untraced_children_bytes = GIB;
    expect_contains(
        render_text(snapshot, nullptr),
        "Next: its child processes use 1.00 GiB and are not traced; try: unfreed --follow -p 100");

    snapshot = make_one_process_snapshot(0);
    snapshot->processes->anonymous_bytes = GIB;
    expect_contains(render_text(snapshot, nullptr), "unfreed explain -p 100");

    snapshot = make_one_process_snapshot(0);
    snapshot->processes->rss_growth = MIB;
    const char *text = render_text(snapshot, nullptr);
    expect_contains(text, "The RSS of shop (100) is rising by 1.00 MiB/s");
    cr_expect_null(strstr(text, "still live"));

    snapshot = make_one_process_snapshot(1);
    add_leak(snapshot, "main|keep|malloc", MIB, 10)->stack.frames[1] =
        &(struct frame){.module = "/usr/sbin/nginx", .offset = 0x6c00d};
    text = render_text(snapshot, nullptr);
    expect_contains(text, "in nginx+0x6c00d");
    expect_contains(text, "Next: nginx has no debug symbols");
}

Test(findings_text, managed_heap_is_one_finding_with_a_runtime_command) {
    struct snapshot *snapshot = make_one_process_snapshot(2);
    add_leak(snapshot, "scavenge|v8::internal::MemoryAllocator::AllocatePage", 8 * MIB, 32)->kind = KIND_MMAP;
    add_leak(snapshot, "compact|v8::internal::MemoryAllocator::AllocateLargePage", 2 * MIB, 2)->kind =
        KIND_MMAP;
    const char *text = render_text(snapshot, nullptr);
    expect_contains(text, "keeps growing in the V8 heap: 10.0 MiB in 34 mappings");
    expect_contains(text, "node inspect -p 100");
}

static struct snapshot *make_two_worker_snapshot(void) {
    struct snapshot *snapshot = make_one_process_snapshot(2);
    builder_add_blocks(snapshot, builder_add_site(snapshot, "main|cache|malloc"), 101, GIB, 1);
    add_leak(snapshot, "main|keep|malloc", 3000, 3)->id = 0xab;
    builder_add_process(snapshot, 200, "shop", 1);
    add_leak(snapshot, "main|keep|malloc", 1000, 1)->id = 0xab;
    return snapshot;
}

Test(findings_json, one_finding_spans_processes) {
    scoped(snapshot_unref) struct snapshot *snapshot = make_two_worker_snapshot();
    json_t *report = json_loads(render_snapshot(&format_json, snapshot, nullptr), 0, nullptr);
    json_t *finding = json_get_field(report, "findings.0");
    cr_expect_str_eq(json_get_string(finding, "verdict"), "growing");
    cr_expect_str_eq(json_get_string(finding, "culprit.function"), "keep");
    cr_expect_str_eq(json_get_string(finding, "stack.2.function"), "main");
    cr_expect_str_eq(json_get_string(finding, "id"), json_get_string(report, "processes.1.sites.0.finding"));
    cr_expect(json_array_size(json_get_field(finding, "sites")) == 1 &&
              strcmp(json_get_string(finding, "sites.0"), "00000000000000ab") == 0);
    cr_expect(json_is_null(json_get_field(finding, "held_by")) &&
              json_is_null(json_get_field(finding, "unreachable_bytes")));
    expect_integer(finding, "live_bytes", 4000);
    expect_integer(finding, "instances.1", 2);
    cr_expect_float_eq(json_get_real(finding, "growth_bytes_per_s"), 400, 0.001);
    expect_integer(report, "findings.1.live_bytes", GIB);
    json_decref(report);
}

Test(findings_csv, leaking_sites_come_first_with_finding_columns) {
    scoped(snapshot_unref) struct snapshot *snapshot = make_two_worker_snapshot();
    const char *text = render_snapshot(&format_csv, snapshot, nullptr);
    const char *cells = ",growing,4000,400.000,\"keep\",\"keep.c\",7,\"/usr/bin/server\"\n";
    const char *first = strstr(text, cells);
    cr_assert_not_null(first, "%s", text);
    const char *second = strstr(first + 1, cells);
    cr_expect(second && second < strstr(text, "cache"), "%s", text);
}

static void add_partly_lost_site(struct snapshot *snapshot, const char *stack, uint64_t bytes,
                                 uint64_t blocks, struct allocation_totals unreachable) {
    struct site *site = add_leak(snapshot, stack, bytes, blocks);
    site->analysis.verdict = VERDICT_LEAK;
    site->analysis.growth = 0;
    site->usage.scanned = true;
    site->usage.unreachable = unreachable;
}

Test(findings_text, the_headline_gives_unreachable_bytes_as_lost) {
    struct snapshot *snapshot = make_one_process_snapshot(1);
    add_partly_lost_site(snapshot, "main|build|malloc", 4 * MIB, 4096,
                         (struct allocation_totals){2 * KIB, 2});
    findings_add(snapshot);
    const char *text = render_text(snapshot, nullptr);
    expect_contains(text, "has lost memory in build (build.c:7): 2.00 KiB in 2 blocks,");
    cr_expect_null(strstr(text, ": 4.00 MiB in 4,096 blocks"), "%s", text);
}

Test(findings_text, the_banner_counts_leaks_and_growth_separately_even_if_unlisted) {
    struct snapshot *snapshot = make_one_process_snapshot(3);
    add_partly_lost_site(snapshot, "main|build|malloc", 4 * MIB, 1, (struct allocation_totals){4 * MIB, 1});
    add_leak(snapshot, "start|fill|malloc", 400 * KIB, 100);
    add_leak(snapshot, "run|queue|malloc", 4 * KIB, 7);
    findings_add(snapshot);
    expect_contains(render_text(snapshot, &(struct selection){.top = 1}),
                    ": 1 leak and 2 growing findings =");
}
