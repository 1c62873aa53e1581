/* --record on real traces, and `unfreed report` on the resulting recordings. */
/* workloads: basic */
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "support/harness.h"

TestSuite(recordings, .init = require_root);

static const char *format_elapsed_time(const json_t *report) {
    return format_string("%.3f", json_get_real(report, "elapsed_s") + 0.001);
}

Test(recordings, replay_matches_live_trace_in_every_format) {
    const char *path = get_temp_path("a.db");
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer =
        tracer_attach(workload->pid, ARGS("--record", path, "--scan", "--max-pause", "none"));
    workload_run_step(workload, "hold 10 1000");
    workload_run_step(workload, "run_worker 4 50 1");
    json_t *first = tracer_request_report(tracer);
    /* While the recording is still open for writing. */
    expect_live(load_reported_process(path, nullptr), "hold", 10000, 10);
    workload_run_step(workload, "release 6");
    workload_run_step(workload, "leak 20 100");
    json_t *second = tracer_request_report(tracer);
    workload_run_step(workload, "leak 1 7");
    tracer_stop(tracer);

    cr_expect_str_eq(run_report_command(path, ARGS("--every", "-f", "json")), tracer->out.text);
    expect_live(load_reported_process(path, ARGS("--to", format_elapsed_time(second))), "leak", 2000, 20);
    expect_live(load_reported_process(path, ARGS("--thread", "worker-1")), "malloc", 200, 4);
    expect_contains(run_report_command(path, ARGS("-f", "folded", "--weight", "blocks")),
                    ";leak;malloc 21\n");
    expect_contains(run_report_command(path, ARGS("-f", "csv", "--view", "allocated")), ",4000,4,10000,10,");
    expect_contains(run_report_command(path, ARGS("--match", "^hold$")), "3.91 KiB in 4 blocks");
    expect_contains(run_report_command(path, ARGS("-f", "html")), "leak_in_worker");
    cr_expect_eq(strncmp(run_report_command(path, ARGS("-f", "pprof")), "\x1f\x8b", 2), 0);

    json_t *span = load_reported_process(
        path, ARGS("--from", format_elapsed_time(first), "--to", format_elapsed_time(second)));
    expect_integer(span, "sites.0.change_bytes", -6000);
    expect_integer(span, "sites.1.change_bytes", 2000);
    expect_integer(span, "change_bytes", -4000);
    cr_expect_eq(unfreed_run(ARGS("report", path, "--from", "1h"))->status, 1);

    write_file(get_temp_path("known"), "leak:^hold$\n");

    cr_expect_eq(json_get_integer(load_reported_process(path, ARGS("--suppress", get_temp_path("known"))),
                                  "suppressed_bytes"),
                 json_get_integer(load_reported_process(path, nullptr), "suppressed_bytes") + 4000);
}

/* Records a new process of program that leaks `blocks` blocks of 100 bytes. Returns the recording's path. */
static const char *record_leak(const char *program, const char *name, int blocks) {
    struct workload *workload = workload_new("basic", nullptr);
    workload->argv = ARGS(program);
    workload_spawn(workload);
    struct child *tracer =
        tracer_attach(workload->pid, ARGS("--record", get_temp_path(name), "--match", "nothing"));
    workload_run_step(workload, "leak %d 100", blocks);
    tracer_stop(tracer);
    workload_finish(workload);
    return get_temp_path(name);
}

Test(recordings, base_compares_two_runs) {
    const char *program = workload_get_path("basic", nullptr);
    json_t *process = load_reported_process(record_leak(program, "new.db", 5),
                                            ARGS("--base", record_leak(program, "old.db", 30)));
    expect_integer(get_unique_site(process, "leak"), "change_bytes", -2500);
    expect_integer(get_unique_site(process, "leak"), "live_bytes", 500);
}

Test(recordings, stripped_build_is_symbolized_later_without_binary) {
    const char *program = get_temp_path("stripped");
    cr_assert_eq(mkdir(get_temp_path("debug"), 0700), 0);
    child_check_output(ARGS("objcopy", "--only-keep-debug", workload_get_path("basic", nullptr),
                            get_temp_path("debug/stripped.debug")));
    child_check_output(ARGS("strip", "-o", program, workload_get_path("basic", nullptr)));
    const char *path = record_leak(program, "a.db", 3);
    unlink(program);

    json_t *before = load_reported_process(path, nullptr);
    cr_expect_null(json_find_field(before, "sites.0.stack.1.function"));
    json_t *after =
        load_reported_process(path, ARGS("--debug-dir", get_temp_path("debug"), "--match", "^leak$"));
    expect_live(after, "leak", 300, 3);
    expect_contains(json_get_string(after, "sites.0.stack.1.file"), "basic.c");
    cr_expect_str_eq(json_get_string(after, "sites.0.id"), json_get_string(before, "sites.0.id"));
    expect_contains(run_report_command(path, nullptr), "stripped+0x");
}

Test(recordings, sudo_user_can_read_without_root) {
    const char *path = get_temp_path("a.db");
    cr_assert_eq(chmod(get_temp_path(""), 0755), 0);
    const struct child_options under_sudo = {.environment = ARGS("SUDO_UID=65534", "SUDO_GID=65534")};
    cr_assert_eq(child_run(ARGS(get_unfreed_path(), "--record", path, "--", "true"), &under_sudo)->status, 0);
    child_check_output(ARGS("cp", get_unfreed_path(), get_temp_path("unfreed")));

    struct child *owner =
        child_run(ARGS(get_temp_path("unfreed"), "report", path), &(struct child_options){.user = 65534});
    cr_expect_eq(owner->status, 0, "%s", owner->err.text);
    expect_contains(owner->out.text, "final report");
    struct child *other =
        child_run(ARGS(get_temp_path("unfreed"), "report", path), &(struct child_options){.user = 1});
    cr_expect_eq(other->status, 1);
    expect_contains(other->err.text, "only by its owner");
}

static size_t count_lines(const char *text) {
    size_t lines = 0;
    for (; *text; text++)
        lines += *text == '\n';
    return lines;
}

Test(recordings, killed_tracer_loses_no_printed_report) {
    const char *path = get_temp_path("a.db");
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--record", path, "-i", "10ms"));
    for (int i = 0; i < 5; i++) {
        workload_run_step(workload, "leak 1 100");
        tracer_read_report(tracer);
    }
    child_signal(tracer, SIGKILL);
    child_wait(tracer);
    cr_expect_eq(
        strncmp(run_report_command(path, ARGS("--every", "-f", "json")), tracer->out.text, tracer->out.size),
        0);
}

Test(recordings, a_full_disk_loses_no_earlier_report) {
    const char *disk = get_temp_path("disk");
    if (mkdir(disk, 0700) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) < 0 ||
        mount("small", disk, "tmpfs", 0, "size=256k") < 0)
        skip_test("cannot mount a small file system");
    const char *path = format_string("%s/a.db", disk);
    struct workload *workload = workload_start("basic", nullptr);
    struct child *tracer = tracer_attach(workload->pid, ARGS("--record", path));
    workload_run_step(workload, "leak 2 100");
    tracer_request_report(tracer);
    child_run(ARGS("cp", "/dev/zero", format_string("%s/filler", disk)), nullptr);
    workload_run_step(workload, "leak 1 100");
    child_signal(tracer, SIGUSR1);

    cr_expect_eq(child_wait(tracer), 1);
    expect_contains(tracer->err.text, "No space left on device; the earlier reports are intact");
    cr_expect_eq(count_lines(run_report_command(path, ARGS("--every", "-f", "json"))), 1);
    expect_live(load_reported_process(path, nullptr), "leak", 200, 2);
    workload_finish(workload);
    umount2(disk, MNT_DETACH);
}

Test(recordings, other_file_type_is_rejected_and_preserved) {
    write_file(get_temp_path("notes"), "precious");
    struct child *reader = unfreed_run(ARGS("report", get_temp_path("notes")));
    cr_expect_eq(reader->status, 1);
    expect_contains(reader->err.text, "neither a recording nor");
    cr_expect_eq(unfreed_run(ARGS("--record", get_temp_path("notes"), "--", "true"))->status, 1);
    cr_expect_str_eq(read_file(get_temp_path("notes")), "precious");
}
