#include "support/tracer.h"

#include <signal.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/memory.h"
#include "support/environment.h"
#include "support/report.h"

const char *const *tracer_build_command(const char *const *options) {
    require_root();
    const char *const *command =
        args_join(ARGS(get_unfreed_path()), ARGS("-f", "json", "-i", "1h", "--max-overhead", "none"));
    const char *extra = getenv("UNFREED_TEST_OPTIONS");
    auto_free char *words = mem_strdup(extra ? extra : "");
    char *rest = words;
    for (const char *word; (word = strsep(&rest, " "));)
        if (*word)
            command = args_join(command, ARGS(format_string("%s", word)));
    command = args_join(command, options);
    for (const char *const *word = command; *word; word++)
        if (strcmp(*word, "--fast") == 0 || strncmp(*word, "--patch", strlen("--patch")) == 0)
            return command;
    return args_join(ARGS(command[0], "--patch", "never"), command + 1);
}

static bool has_test_option(const char *option) {
    const char *extra = getenv("UNFREED_TEST_OPTIONS");
    return extra && strstr(extra, option);
}

bool tracer_is_fast(void) {
    return has_test_option("--fast");
}

void tracer_wait_until_ready(struct child *tracer) {
    child_wait_for_text(tracer, &tracer->err, "unfreed: tracing ");
}

struct child *tracer_attach(pid_t pid, const char *const *options) {
    struct child *tracer =
        child_start(args_join(tracer_build_command(options), ARGS("-p", format_string("%d", pid))), nullptr);
    tracer_wait_until_ready(tracer);
    return tracer;
}

struct child *tracer_launch(struct workload *workload, const char *const *options) {
    const char *const *command =
        args_join(args_join(tracer_build_command(options), ARGS("--")), workload->argv);
    struct child_options spawn_options = {.environment = workload->environment,
                                          .control_fd = workload->peer_fd};
    struct child *tracer = child_start(command, &spawn_options);
    tracer_wait_until_ready(tracer);
    workload_read_handshake(workload);
    return tracer;
}

struct child *tracer_start(const char *const *arguments) {
    require_root();
    struct child *tracer = child_start(args_join(ARGS(get_unfreed_path()), arguments), nullptr);
    tracer_wait_until_ready(tracer);
    return tracer;
}

struct child *unfreed_run(const char *const *arguments) {
    return child_run(args_join(ARGS(get_unfreed_path()), arguments), nullptr);
}

json_t *tracer_read_report(struct child *tracer) {
    const char *line = child_read_line(tracer);
    if (!line) {
        child_wait(tracer);
        fail_test("the tracer exited without the expected report%s", children_describe());
    }
    return report_parse(line);
}

json_t *tracer_request_report(struct child *tracer) {
    child_signal(tracer, SIGUSR1);
    return tracer_read_report(tracer);
}

json_t *tracer_read_final_report(struct child *tracer) {
    json_t *report = tracer_read_report(tracer);
    while (!json_is_true(json_get_field(report, "final")))
        report = tracer_read_report(tracer);
    child_wait(tracer);
    return report;
}

json_t *tracer_stop(struct child *tracer) {
    child_signal(tracer, SIGINT);
    json_t *report = tracer_read_final_report(tracer);
    if (tracer->status != 0)
        fail_test("the tracer failed%s", children_describe());
    return report;
}

struct fixture fixture_attach(const char *name, const char *variant, const char *const *options) {
    struct workload *workload = workload_start(name, variant);
    return (struct fixture){workload, tracer_attach(workload->pid, options)};
}

json_t *fixture_get_process(struct fixture fixture) {
    json_t *report = tracer_request_report(fixture.tracer);
    json_t *process = report_get_process(report, fixture.workload->pid);
    if (has_test_option("--patch=always") && strcmp(json_get_string(process, "backend"), "gate") != 0)
        fail_test("expected inline hooks with --patch=always, got probes%s", process_describe(process));
    if (json_get_integer(report, "dropped.events") != 0)
        fail_test("%lld events were dropped%s", json_get_integer(report, "dropped.events"),
                  process_describe(process));
    return process;
}

void fixture_finish(struct fixture fixture) {
    workload_finish(fixture.workload);
    if (child_wait(fixture.tracer) != 0)
        fail_test("the tracer failed%s", children_describe());
}

const char *run_report_command(const char *path, const char *const *options) {
    return child_check_output(args_join(ARGS(get_unfreed_path(), "report", path), options));
}

json_t *load_reported_process(const char *path, const char *const *options) {
    return json_get_field(report_parse(run_report_command(path, args_join(ARGS("-f", "json"), options))),
                          "processes.0");
}
