/* The archive of `make portable`, in a root that has no libc, no loader and no shell. */
/* workloads: basic */
#include "support/empty_root.h"
#include "support/harness.h"

static struct child *start_portable_tracer(const char *const *arguments,
                                           const struct child_options *options) {
    struct child *tracer = child_start(
        empty_root_build_command(true, args_join(ARGS("-f", "json", "-i", "1h"), arguments)), options);
    tracer_wait_until_ready(tracer);
    return tracer;
}

/* Writes /trace.db, in which leak() has leaked 10 blocks of 300 bytes. */
static void record_musl_target(void) {
    struct workload *workload = workload_start("basic", "musl");
    struct child *tracer = start_portable_tracer(
        ARGS("--scan", "--record", "/trace.db", "-p", format_string("%d", workload->pid)), nullptr);
    expect_contains(read_file(format_string("/proc/%d/comm", tracer->pid)), "unfreed\n");
    workload_run_step(workload, "leak 10 300");
    json_t *process = report_get_process(tracer_stop(tracer), workload->pid);
    cr_expect(uses_allocator(process, "musl"));
    expect_live(process, "leak", 3000, 10);
    cr_expect_str_eq(json_get_string(get_unique_site(process, "leak"), "verdict"), "leak");
    expect_contains(json_get_string(get_unique_site(process, "leak"), "stack.1.file"), "basic.c");
}

Test(portable, traces_and_then_reports_without_proc) {
    record_musl_target();
    write_file(get_temp_path("known"), "leak:^leak$\n");
    child_check_output(
        ARGS("iconv", "-t", "UTF-16", "-o", empty_root_get_path("/known"), get_temp_path("known")));
    const char *const *report = ARGS("report", "/trace.db", "-f", "json", "--suppress", "/known");
    json_t *process = json_get_field(
        report_parse(child_check_output(empty_root_build_command(false, report))), "processes.0");
    expect_live(process, "leak", 3000, 10);
    expect_integer(process, "suppressed_bytes", 3000);
}

Test(portable, runs_command_with_unchanged_environment) {
    struct workload *workload = workload_new("basic", "musl_static");
    child_check_output(ARGS("cp", workload->argv[0], empty_root_get_path("/basic")));
    struct child *tracer = start_portable_tracer(ARGS("--fast", "--sample", "1", "--", "/basic"),
                                                 &(struct child_options){.control_fd = workload->peer_fd});
    workload_read_handshake(workload);
    cr_expect_null(strstr(
        child_check_output(ARGS("strings", format_string("/proc/%d/environ", workload->pid))), "any where"));
    workload_run_step(workload, "leak 10 300");
    workload_finish(workload);
    expect_live(report_get_process(tracer_read_final_report(tracer), workload->pid), "leak", 3000, 10);
    cr_expect_eq(tracer->status, 0);
}

Test(portable, runs_explain) {
    struct workload *workload = workload_start("basic", nullptr);
    workload_run_step(workload, "hold 1000 3000");
    const char *const *explain =
        ARGS("explain", "-f", "json", "--max-pause", "none", "-p", format_string("%d", workload->pid));
    json_t *explanation = report_parse(child_check_output(empty_root_build_command(true, explain)));
    expect_integer(explanation, "holders.0.retained_blocks", 1000);
}

Test(portable, runs_top) {
    record_musl_target();
    const char *line = "exec";
    for (const char *const *word = empty_root_build_command(true, ARGS("top", "/trace.db")); *word; word++)
        line = format_string("%s '%s'", line, *word);
    struct child *top =
        child_start(ARGS("script", "--quiet", "--return", "--command", line, "/dev/null"),
                    &(struct child_options){.environment = ARGS("TERM=xterm", "SHELL=/bin/sh")});
    child_wait_for_text(top, &top->out, "basic.c");
    child_write(top, "q");
    cr_expect_eq(child_wait(top), 0);
}

Test(portable, includes_license_of_each_library) {
    const char *list = child_check_output(ARGS("tar", "-tf", get_build_path("portable/archive.tar.gz")));
    const char *const licences[] = {"libc6",         "libbpf1",      "libdw1",         "libgnutls30",
                                    "libiberty-dev", "ncurses-base", "common/LGPL-2.1"};
    for (size_t i = 0; i < COUNT_OF(licences); i++)
        expect_contains(list, format_string("/licenses/%s\n", licences[i]));
}
