/* Checks stack completeness against gdb in Debian's programs, which have no frame pointers. */
/* workloads: DirectBuffers.class */
#include "support/stack.h"

constexpr int SAMPLES = 20;
constexpr int CALLS_BETWEEN_SAMPLES = 20;
/* The page offset is the part of an address that ASLR does not change. */
constexpr int PAGE_MASK = 0xfff;

static const char *format_caller_offsets(const json_t *site) {
    const char *callers = "";
    json_t *frame;
    size_t i;
    json_array_foreach (json_get_field(site, "stack"), i, frame)
        if (i > 0 && !json_is_true(json_find_field(frame, "inlined")) && !json_find_field(frame, "language"))
            callers = format_string("%s %llx", callers, json_get_integer(frame, "offset") & PAGE_MASK);
    return callers;
}

/* Without debug files, gdb synthesizes no frames for inlined or tail calls, and prints every address. */
static const char *collect_gdb_backtraces(const char *const *command, const char *const *environment) {
    const char *script = get_temp_path("commands");
    write_file(
        script,
        format_string("set backtrace past-main\nhandle SIGSEGV nostop noprint\nset breakpoint pending on\n"
                      "break __libc_start_main\nrun\ndelete\nbreak *malloc\nset $n = 0\n"
                      "while $n++ < %d\nignore 2 %d\ncontinue\nbacktrace\nend\nkill\n",
                      SAMPLES, CALLS_BETWEEN_SAMPLES));
    const char *const *gdb =
        ARGS(require_program("gdb"), "-nx", "-batch", "-iex", "set debug-file-directory /absent", "-iex",
             "set debuginfod enabled off", "-x", script, "--args");
    return child_run(args_join(gdb, command), &(struct child_options){.environment = environment})->out.text;
}

static void expect_gdb_stacks(const json_t *stacks, const char *backtraces) {
    int samples = 0;
    for (const char *at = backtraces; (at = strstr(at, "\n#0 ")); samples++) {
        const char *first = ++at;
        const char *callers = "";
        for (; (at = strchr(at, '\n'))[1] == '#'; at++) {
            const char *after_number = at + strcspn(at, " ");
            after_number += strspn(after_number, " ");
            /* The line of a signal frame has no address, and none is expected here. */
            callers = format_string("%s %llx", callers, strtoull(after_number, nullptr, 16) & PAGE_MASK);
        }
        cr_expect_not_null(json_object_get(stacks, callers), "no site has this stack:\n%.*s",
                           (int)(at - first), first);
    }
    cr_expect_eq(samples, SAMPLES, "%s", children_describe());
}

static void check_program(const char *const *command, const char *const *environment) {
    /* The ring is large enough for all stacks, regardless of the tracer's speed. */
    const char *const *options = ARGS("--ring-size", "512M", "--view", "allocated", "--");
    struct child *tracer = child_run(args_join(tracer_build_command(options), command),
                                     &(struct child_options){.environment = environment});
    json_t *report = tracer_read_final_report(tracer);
    expect_integer(report, "dropped.stacks", 0);
    json_t *stacks = json_object();
    struct matched_totals all = {0}, complete_totals = {0};
    json_t *process, *site;
    size_t i, j;
    json_array_foreach (json_get_field(report, "processes"), i, process) {
        json_array_foreach (json_get_field(process, "sites"), j, site) {
            /* A JVM's address space reservations would dominate the totals. */
            if (strcmp(json_get_string(site, "kind"), "heap") != 0)
                continue;
            bool complete = json_is_true(json_get_field(site, "stack_complete"));
            all.bytes += json_get_integer(site, "live_bytes");
            all.allocated_bytes += json_get_integer(site, "allocated_bytes");
            complete_totals.bytes += complete * json_get_integer(site, "live_bytes");
            complete_totals.allocated_bytes += complete * json_get_integer(site, "allocated_bytes");
            json_object_set(stacks, format_caller_offsets(site), site);
        }
    }
    cr_assert_gt(all.bytes, 0, "%s", children_describe());
    cr_log_info("%s: complete stacks for %lld of %lld live bytes, and %lld of %lld allocated", command[0],
                complete_totals.bytes, all.bytes, complete_totals.allocated_bytes, all.allocated_bytes);
    cr_expect_geq(complete_totals.bytes * 100, all.bytes * 99, "%lld of %lld", complete_totals.bytes,
                  all.bytes);
    cr_expect_geq(complete_totals.allocated_bytes * 100, all.allocated_bytes * 99, "%lld of %lld",
                  complete_totals.allocated_bytes, all.allocated_bytes);
    expect_gdb_stacks(stacks, collect_gdb_backtraces(command, environment));
}

Test(complete_stacks, sqlite3) {
    check_program(ARGS(require_program("sqlite3"), "-init", "/dev/null", ":memory:",
                       "create table t as select value, hex(value) from generate_series(1, 2000)", ".exit 1"),
                  nullptr);
}

Test(complete_stacks, python3) {
    check_program(
        ARGS("/usr/bin/python3", "-S", "-c", "import os; kept = [str(i) for i in range(999)]; os._exit(0)"),
        ARGS("PYTHONMALLOC=malloc", "PYTHONHASHSEED=0"));
}

/* Redis builds its command tables, reads its configuration, and exits because it has no listener. */
Test(complete_stacks, redis_server) {
    check_program(
        ARGS(require_program("redis-server"), "--port", "0", "--save", "", "--dir", get_temp_path("")),
        nullptr);
}

Test(complete_stacks, jvm) {
    check_program(ARGS(require_program("java"), "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp",
                       get_build_path("workloads/java"), "DirectBuffers"),
                  nullptr);
}
