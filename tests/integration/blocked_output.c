/* A blocked stdout or stderr must not block tracing, recording or detaching. */
/* workloads: basic */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/code_hash.h"
#include "support/harness.h"

/* Creates a FIFO at path, fills it, and returns a descriptor for reading it. */
static int create_full_fifo(const char *path) {
    cr_assert_eq(mkfifo(path, 0600), 0);
    int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    while (write(fd, "\n", 1) == 1)
        continue;
    return fd;
}

static struct child *start_redirected(const char *redirection, const char *const *options) {
    require_root();
    const char *script = format_string("exec \"$@\" %s", redirection);
    return child_start(args_join(ARGS("sh", "-c", script, "sh"), tracer_build_command(options)), nullptr);
}

static void read_until_exit(int fd, struct child *tracer) {
    char bytes[65536];
    for (uint64_t deadline = get_deadline_ns(); !tracer->has_exited;
         poll_or_time_out(deadline, "the tracer's end"))
        while (children_poll(fd, 0) && read(fd, bytes, sizeof(bytes)) > 0)
            continue;
}

static void expect_detach(int blocked_fd, const char *const *options) {
    struct workload *workload = workload_start("basic", nullptr);
    uint64_t original_hash = hash_process_code(workload->pid);
    int fd = create_full_fifo(get_temp_path("pipe"));
    struct child *tracer =
        start_redirected(format_string("%d>%s", blocked_fd, get_temp_path("pipe")),
                         args_join(options, ARGS("-i", "10ms", "-p", format_string("%d", workload->pid))));
    wait_until(hash_process_code(workload->pid) != original_hash);
    child_signal(tracer, SIGTERM);
    wait_until(hash_process_code(workload->pid) == original_hash);
    workload_run_step(workload, "churn 100 100");
    read_until_exit(fd, tracer);
    cr_expect_eq(tracer->status, 0);
}

Test(blocked_output, stderr_does_not_block_probe_removal) {
    expect_detach(STDERR_FILENO, nullptr);
}

Test(blocked_output, stderr_does_not_block_hook_removal) {
    expect_detach(STDERR_FILENO, ARGS("--fast"));
}

Test(blocked_output, stdout_does_not_block_probe_removal) {
    expect_detach(STDOUT_FILENO, nullptr);
}

static size_t count_recorded_reports(const char *path) {
    const struct child *report = unfreed_run(ARGS("report", path, "--every", "-f", "json"));
    return report->status == 0 ? count_occurrences(report->out.text, "\n") : 0;
}

Test(blocked_output, stdout_does_not_block_recording) {
    struct workload *workload = workload_start("basic", nullptr);
    int fd = create_full_fifo(get_temp_path("pipe"));
    const char *recording = get_temp_path("trace.db");
    struct child *tracer = start_redirected(
        format_string(">%s", get_temp_path("pipe")),
        ARGS("-i", "10ms", "-n", "20", "--record", recording, "-p", format_string("%d", workload->pid)));
    wait_until(count_recorded_reports(recording) == 20);
    read_until_exit(fd, tracer);
    cr_expect_eq(tracer->status, 0);
    cr_expect_eq(count_recorded_reports(recording), 20);
}
