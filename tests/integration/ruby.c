/* `unfreed report` on dumps that a real Ruby writes. */
#include "support/harness.h"

constexpr int POOL_LINE = 6;
constexpr int LEAK_LINE = 10;
constexpr int CACHE_LINE = 11;

static long long leaked_bytes;

static const char *write_heap_dump(const char *const *arguments) {
    const char *path = get_temp_path("heap.json");
    const char *const *command =
        ARGS(require_program("ruby"), get_source_path("tests/workloads/leaky.rb"), path);
    leaked_bytes = strtoll(child_check_output(args_join(command, arguments)), nullptr, 10);
    return path;
}

static json_t *get_site_by_class(const json_t *process, const char *class, long long line) {
    size_t index;
    json_t *site;
    json_array_foreach (json_get_field(process, "sites"), index, site) {
        if (strcmp(json_get_string(site, "stack.0.function"), class) == 0 &&
            json_integer_value(json_find_field(site, "stack.1.line")) == line)
            return site;
    }
    fail_test("no %s at line %lld", class, line);
}

static const char *filter_dump(const char *path, const char *filter) {
    const char *result = get_temp_path("rewritten");
    child_check_output(ARGS("sh", "-c", format_string("(%s) <\"$0\" >\"$1\"", filter), path, result));
    return result;
}

Test(ruby, leak_ranks_above_larger_pool) {
    const char *path = write_heap_dump(ARGS("20"));
    json_t *process = load_reported_process(path, nullptr);
    json_t *leak = get_site_by_class(process, "String", LEAK_LINE);
    cr_expect_eq(leak, json_get_field(process, "sites.0"));
    cr_expect_str_eq(json_get_string(leak, "verdict"), "growing");
    expect_contains(json_get_string(leak, "stack.1.file"), "leaky.rb");
    expect_integer(leak, "live_blocks", 20 * 300);
    expect_integer(leak, "live_bytes", leaked_bytes);
    cr_expect_float_eq(json_get_real(leak, "growth_bytes_per_generation"), (double)leaked_bytes / 20, 1);

    expect_integer(get_site_by_class(process, "String", POOL_LINE), "live_blocks", 50000);
    cr_expect_str_eq(json_get_string(get_site_by_class(process, "String", POOL_LINE), "verdict"), "bounded");
    cr_expect_str_neq(json_get_string(get_site_by_class(process, "Session", CACHE_LINE), "verdict"),
                      "growing");
    expect_integer(get_site_by_class(process, "(anonymous Session)", 15), "live_blocks", 1);
    cr_expect_str_eq(json_get_string(get_site_by_class(process, "Object", 1), "stack.1.file"),
                     "odd \"name\" \\ é.rb");
    expect_integer(process, "live_blocks",
                   strtoll(child_check_output(ARGS("grep", "-c", "^{\"address\"", path)), nullptr, 10));
    cr_expect_eq(json_array_size(json_get_field(process, "warnings")), 0);
}

Test(ruby, filters_and_formats_apply) {
    const char *path = write_heap_dump(ARGS("20"));
    cr_expect_eq(
        json_array_size(json_get_field(load_reported_process(path, ARGS("--view", "leaks")), "sites")), 1);
    cr_expect_eq(json_array_size(json_get_field(load_reported_process(path, ARGS("--top", "3")), "sites")),
                 3);
    expect_integer(load_reported_process(path, ARGS("--match", "Session", "--top", "1")),
                   "sites.0.live_blocks", 300);
    write_file(get_temp_path("known"), "leak:leaky.rb\n");
    cr_expect_eq(
        json_array_size(json_get_field(
            load_reported_process(path, ARGS("--view", "leaks", "--suppress", get_temp_path("known"))),
            "sites")),
        0);

    for (const char *const *name = ARGS("text", "csv", "folded", "html"); *name; name++)
        expect_contains(run_report_command(path, ARGS("-f", *name, "--view", "leaks")), "leaky.rb");
    run_report_command(path, ARGS("-f", "pprof", "-o", get_temp_path("heap.pb.gz")));
    child_check_output(ARGS("zgrep", "-qa", "leaky.rb", get_temp_path("heap.pb.gz")));
}

Test(ruby, encoding_and_line_order_do_not_change_result) {
    const char *path = write_heap_dump(ARGS("10"));
    json_t *expected = load_reported_process(path, nullptr);
    const char *const *filters =
        ARGS("gzip -1", "printf '\\357\\273\\277'; sed 's/$/\\r/'", "tac", "head -c -1");
    for (; *filters; filters++)
        cr_expect(json_equal(load_reported_process(filter_dump(path, *filters), nullptr), expected), "%s",
                  *filters);
    const char *piped = child_check_output(
        ARGS("sh", "-c", "cat \"$1\" | \"$0\" report /dev/stdin -f json", get_unfreed_path(), path));
    cr_expect(json_equal(json_get_field(report_parse(piped), "processes.0"), expected));
}

Test(ruby, corrupt_dump_is_reported) {
    const char *path = write_heap_dump(ARGS("10"));
    cr_expect(find_warning(load_reported_process(filter_dump(path, "head -c -20"), nullptr), "ruby_cut_off"));
    cr_expect(find_warning(load_reported_process(filter_dump(path, "gzip -1 | head -c -5000"), nullptr),
                           "ruby_cut_off"));
    struct child *run = unfreed_run(ARGS("report", filter_dump(path, "sed '1234s/.....$//'")));
    cr_expect_eq(run->status, 1);
    expect_contains(run->err.text, "line 1234:");
}

Test(ruby, short_or_untraced_dump_warns) {
    json_t *process = load_reported_process(
        filter_dump(write_heap_dump(ARGS("1")), "sed 's/\"generation\":[0-9]*/\"generation\":9/'"), nullptr);
    cr_expect(find_warning(process, "ruby_few_generations"));
    cr_expect_str_eq(json_get_string(get_site_by_class(process, "String", LEAK_LINE), "verdict"), "unknown");

    process = load_reported_process(write_heap_dump(ARGS("3", "untraced")), nullptr);
    expect_contains(json_get_string(find_warning(process, "ruby_untraced"), "message"),
                    "trace_object_allocations_start");
    expect_integer(get_site_by_class(process, "Session", 0), "live_blocks", 300);
}

Test(ruby, trace_with_ruby_culprit_does_not_suggest_dump) {
    require_root();
    struct child *ruby = child_start(
        ARGS(require_program("ruby"), "-e",
             "$stdout.sync = true; a = []; puts 0; while gets do 100.times { a << 'x' * 9999 }; puts 1 end"),
        nullptr);
    child_read_line(ruby);
    struct child *tracer = tracer_attach(ruby->pid, nullptr);
    child_write(ruby, "\n");
    child_read_line(ruby);
    json_t *report = tracer_stop(tracer);
    cr_expect_str_eq(json_get_string(report, "findings.0.culprit.language"), "ruby");
    cr_expect_null(find_warning(report_get_process(report, ruby->pid), "ruby_heap"));
}

Test(ruby, invalid_method_name_encoding_drops_no_objects) {
    write_file(get_temp_path("app.rb"), "require 'objspace'\n"
                                        "ObjectSpace.trace_object_allocations_start\n"
                                        "KEPT = []\n"
                                        "def gr\u00f6\u00dfe = [1, 2, KEPT.size]\n"
                                        "24.times { 100.times { KEPT << gr\u00f6\u00dfe }; GC.start }\n"
                                        "File.open(ARGV[0], 'w') { |f| ObjectSpace.dump_all(output: f) }\n");
    (void)child_check_output(
        ARGS(require_program("ruby"), get_temp_path("app.rb"), get_temp_path("heap.json")));
    json_t *process = load_reported_process(get_temp_path("heap.json"), nullptr);
    json_t *leak = get_site_by_class(process, "Array", 4);
    expect_integer(leak, "live_blocks", 2400);
    cr_expect_str_eq(json_get_string(leak, "verdict"), "growing");
    cr_expect_str_eq(json_get_string(leak, "stack.1.function"), "gr\ufffde");
    expect_contains(json_get_string(find_warning(process, "ruby_garbled"), "message"), " 2,40");
}
