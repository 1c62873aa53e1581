/* The CLI contract for output, signals and exit status. */
/* workloads: basic */
#include "support/harness.h"

TestSuite(command_line, .init = require_root);

/* Runs line in bash, with the tracer's path as $0 and argument as $1. */
static struct child *run_shell(const char *line, const char *argument) {
    return child_run(ARGS("bash", "-c", line, get_unfreed_path(), argument), nullptr);
}

static void expect_one_error(const struct child *tracer, int status, const char *substring) {
    cr_expect_eq(tracer->status, status, "status %d: %s", tracer->status, tracer->err.text);
    expect_contains(tracer->err.text, substring);
    const char *line = strstr(tracer->err.text, "unfreed: error: ");
    cr_expect(line && strchr(line, '\n')[1] == '\0', "expected exactly one final line: %s", tracer->err.text);
}

Test(command_line, help_and_version_go_to_stdout) {
    struct child *help = unfreed_run(ARGS("--help"));
    cr_expect(help->status == 0 && help->err.size == 0);
    expect_contains(help->out.text, "sudo unfreed -p");
    expect_contains(unfreed_run(ARGS("--version"))->out.text, "unfreed 0.");
    expect_one_error(run_shell("\"$0\" --help >/dev/full", ""), 1, "No space");
    expect_one_error(unfreed_run(ARGS("-i", "soon", "-p", "1")), 2, "--interval");
}

Test(command_line, invalid_file_is_rejected_before_the_command_runs) {
    const char *const cases[][2] = {
        {"-o /nonexistent/out", "create the parent directory"},
        {"-o /dev/full", "free disk space"},
        {">/dev/full", "free disk space"},
        {">&-", "cannot write to stdout"},
        {"--record /nonexistent/out", "create the parent directory"},
        {"--record /dev/null", "not a regular file"},
        {"--suppress /nonexistent", "/nonexistent"},
        {"--debug-dir /nonexistent", "--debug-dir"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct child *tracer =
            run_shell(format_string("\"$0\" %s -- touch \"$1\"", cases[i][0]), get_temp_path("ran"));
        expect_one_error(tracer, 1, cases[i][1]);
        cr_expect_null(read_file(get_temp_path("ran")), "%s", cases[i][0]);
    }
}

Test(command_line, a_closed_pipe_ends_the_trace_and_not_the_target) {
    struct workload *workload = workload_start("basic", nullptr);
    expect_one_error(run_shell("\"$0\" -i 20ms -p \"$1\" | head -n 1; exit \"${PIPESTATUS[0]}\"",
                               format_string("%d", workload->pid)),
                     1, "the reader closed the pipe");
    workload_finish(workload);
}

Test(command_line, only_text_shares_stdout_with_the_command) {
    struct child *json = unfreed_run(ARGS("-f", "json", "--", "echo", "greeting"));
    cr_expect(json_is_true(json_get_field(report_parse(json->out.text), "final")));
    expect_contains(json->err.text, "greeting\n");
    expect_contains(unfreed_run(ARGS("--", "echo", "greeting"))->out.text, "greeting\n");
    cr_expect_str_eq(unfreed_run(ARGS("-o", get_temp_path("a.json"), "--", "echo", "greeting"))->out.text,
                     "greeting\n");
    expect_integer(report_parse(read_file(get_temp_path("a.json"))), "schema", 1);
}

Test(command_line, command_inherits_original_signals_and_descriptors) {
    const char *commands[] = {"grep ^Sig[BI] /proc/self/status", "ls /proc/self/fd"};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const char *start = "exec <&-; env --ignore-signal=HUP,CHLD --block-signal=USR2";
        struct child *traced =
            run_shell(format_string("%s \"$0\" -o \"$1\" --record \"$1.db\" -- %s", start, commands[i]),
                      get_temp_path("out"));
        cr_expect_eq(traced->status, 0, "%s", traced->err.text);
        cr_expect_str_eq(traced->out.text,
                         run_shell(format_string("%s %s", start, commands[i]), "")->out.text);
    }
}

Test(command_line, command_failure_status_overrides_leak_status) {
    const char *const *leak_check_options = ARGS("--fail-on-leak");
    struct workload *leaky = workload_new("basic", nullptr);
    struct child *tracer = tracer_launch(leaky, leak_check_options);
    workload_run_step(leaky, "leak 50 300");
    workload_finish(leaky);
    tracer_read_final_report(tracer);
    expect_one_error(tracer, 23, "1 leak found");

    struct workload *killed = workload_new("basic", nullptr);
    tracer = tracer_launch(killed, leak_check_options);
    workload_run_step(killed, "leak 50 300");
    child_signal(tracer, SIGTERM);
    cr_expect_eq(child_wait(tracer), 128 + SIGTERM);

    cr_expect_eq(unfreed_run(ARGS("--fail-on-leak", "--", "true"))->status, 0);
    cr_expect_eq(unfreed_run(ARGS("--", "sh", "-c", "exit 7"))->status, 7);
    expect_one_error(unfreed_run(ARGS("--", "/nonexistent")), 127, "/nonexistent");
}

Test(command_line, each_stop_signal_gives_a_final_report) {
    struct workload *workload = workload_start("basic", nullptr);
    const int signals[] = {SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct child *tracer = tracer_attach(workload->pid, nullptr);
        workload_run_step(workload, "leak 3 100");
        child_signal(tracer, signals[i]);
        expect_live(report_get_process(tracer_read_final_report(tracer), workload->pid), "leak", 300, 3);
        cr_expect_eq(tracer->status, 0);
    }
}

Test(command_line, ignored_sighup_stays_ignored_but_sigint_stops_the_trace) {
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer =
        child_start(args_join(ARGS("env", "--ignore-signal=HUP,INT"),
                              tracer_build_command(ARGS("-p", format_string("%d", workload->pid)))),
                    nullptr);
    tracer_wait_until_ready(tracer);
    child_signal(tracer, SIGHUP);
    for (int i = 0; i < 2; i++)
        cr_expect(json_is_false(json_get_field(tracer_request_report(tracer), "final")));
    tracer_stop(tracer);
}

Test(command_line, filters_select_sites_without_changing_totals) {
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--thread", "worker-2", "--match", "in_worker"));
    workload_run_step(workload, "leak 1 1000000");
    workload_run_step(workload, "run_worker 10 100 1");
    workload_run_step(workload, "run_worker 7 30 2");
    json_t *process = report_get_process(tracer_stop(tracer), workload->pid);
    cr_expect_eq(json_array_size(json_get_field(process, "sites")), 1);
    expect_live(process, "leak_in_worker", 210, 7);
    cr_expect_geq(json_get_integer(process, "live_bytes"), 1001210);
}

Test(command_line, color_requires_terminal_without_no_color) {
    require_program("script");
    const char *line = "env -u NO_COLOR TERM=xterm $1 script -qec \"'$0' -- true\" /dev/null";
    expect_contains(run_shell(line, "")->out.text, "\033[1mfinal report");
    const char *plain = run_shell(line, "NO_COLOR=1")->out.text;
    expect_contains(plain, "final report");
    cr_expect_null(strchr(plain, '\033'));
    struct child *binary = run_shell("script -qec \"'$0' -f pprof -- true\" /dev/null", "");
    cr_expect_eq(binary->status, 2);
    expect_contains(binary->out.text, "stdout is a terminal");
}
