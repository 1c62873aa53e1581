/* Traces Debian's programs, and compares totals with valgrind's. */
/* workloads: calls operators */
#include "support/harness.h"
#include "support/redis.h"

/* Parses the next number in *text, which may contain commas, and advances *text. */
static long long parse_next_number(const char **text) {
    long long number = 0;
    for (*text += strcspn(*text, "0123456789"); **text && strchr("0123456789,", **text); ++*text)
        if (**text != ',')
            number = number * 10 + (**text - '0');
    return number;
}

static struct child *run_with_input(const char *const *argv, const char *input) {
    struct child *child = child_start(argv, nullptr);
    child_write(child, input);
    child_close_input(child);
    cr_assert_eq(child_wait(child), 0, "%s", children_describe());
    return child;
}

static void expect_valgrind_totals(const char *const *argv, const char *input) {
    const char *const *valgrind = ARGS(require_program("valgrind"), "--run-libc-freeres=no",
                                       "--run-cxx-freeres=no", "--undef-value-errors=no");
    const char *summary =
        strstr(run_with_input(args_join(valgrind, argv), input)->err.text, "in use at exit:");
    cr_assert_not_null(summary);
    long long bytes = parse_next_number(&summary), blocks = parse_next_number(&summary);
    cr_assert_gt(blocks, 0);

    struct child *tracer = run_with_input(args_join(tracer_build_command(ARGS("--")), argv), input);
    json_t *process = json_get_field(tracer_read_final_report(tracer), "processes.0");
    cr_expect(json_get_integer(process, "live_bytes") == bytes &&
                  json_get_integer(process, "live_blocks") == blocks,
              "valgrind has %lld bytes in %lld blocks%s", bytes, blocks, process_describe(process));
}

Test(valgrind, totals_match_for_c) {
    expect_valgrind_totals(ARGS(workload_get_path("calls", nullptr)),
                           "allocate_each\nfree_each\nallocate_each\nrun_random_calls 2 3000\n");
}

Test(valgrind, totals_match_for_cxx) {
    expect_valgrind_totals(ARGS(workload_get_path("operators", nullptr)),
                           "leak 0 10\nleak 3 20\nleak 5 30\npair 8 50\n");
}

Test(valgrind, totals_match_for_sqlite3) {
    expect_valgrind_totals(ARGS(require_program("sqlite3"), "-init", "/dev/null", ":memory:"),
                           "create table t as select value, hex(value) from generate_series(1, 2000);\n"
                           "select count(*) from t;\n.exit 0\n");
}

static void expect_complete_stacks(const json_t *process) {
    json_t *site;
    size_t i;
    json_array_foreach (json_get_field(process, "sites"), i, site)
        cr_assert(json_is_true(json_get_field(site, "stack_complete")), "%s", json_dumps(site, 0));
}

Test(programs, python3_list_elements_are_live) {
    const char *script = "import sys\nprint(flush=True)\ninput()\n"
                         "kept = [bytes(10000) for _ in range(500)]\n"
                         "print(sys.getsizeof(kept[0]), flush=True)\ninput()\n";
    struct child *python = child_start(ARGS("/usr/bin/python3", "-c", script),
                                       &(struct child_options){.environment = ARGS("PYTHONMALLOC=malloc")});
    cr_assert_not_null(child_read_line(python), "%s", children_describe());
    struct child *tracer = tracer_attach(python->pid, nullptr);
    child_write(python, "\n");
    long object_bytes = strtol(child_read_line(python), nullptr, 10);

    json_t *process = report_get_process(tracer_stop(tracer), python->pid);
    expect_integer(process, "sites.0.live_blocks", 500);
    expect_integer(process, "sites.0.live_bytes", 500 * object_bytes);
    cr_expect_gt(find_frame_index(json_get_field(process, "sites.0"), "<listcomp>"), 0);
    expect_complete_stacks(process);
}

Test(programs, redis_values_are_live_until_flushall) {
    struct redis redis = redis_start(nullptr);
    struct child *tracer = tracer_attach(redis.pid, nullptr);
    child_check_output(args_join(
        redis.client, ARGS("eval", "for i = 1, 700 do redis.call('setrange', i, 9999, 'x') end", "0")));

    json_t *process = report_get_process(tracer_request_report(tracer), redis.pid);
    cr_expect(uses_allocator(process, "jemalloc"));
    /* A string of this length has a header of five bytes, and a NUL. */
    expect_integer(process, "sites.0.live_bytes", 700 * 10006);
    expect_integer(process, "sites.0.live_blocks", 700);
    cr_expect_gt(find_frame_index(json_get_field(process, "sites.0"), "setrangeCommand"), 0);

    child_check_output(args_join(redis.client, ARGS("flushall")));
    expect_live(report_get_process(tracer_stop(tracer), redis.pid), "setrangeCommand", 0, 0);
}
