#include "support/workload.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/memory.h"
#include "support/cleanup_process.h"
#include "support/environment.h"
#include "workloads/protocol.h"

static bool is_preloaded(const char *variant) {
    return variant && strcmp(variant, "jemalloc_preload") == 0;
}

const char *workload_get_path(const char *name, const char *variant) {
    const char *directory = !variant || is_preloaded(variant) ? "glibc" : variant;
    const char *override_directory = getenv("UNFREED_TEST_WORKLOADS");
    const char *path = format_string(
        "%s/%s/%s", override_directory ? override_directory : get_build_path("workloads"), directory, name);
    if (access(path, R_OK) < 0)
        fail_test("%s is not built; check the variants line of its source and the workloads line of the test",
                  path);
    return path;
}

const char *get_variant_allocator(const char *variant) {
    return variant ? format_string("%.*s", (int)strcspn(variant, "_"), variant) : "glibc";
}

struct workload *workload_new(const char *name, const char *variant) {
    int socket_fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0)
        fail_test("socketpair: %s", strerror(errno));
    struct workload *workload = mem_new(struct workload);
    workload->argv = args_join(ARGS(workload_get_path(name, variant)), nullptr);
    if (is_preloaded(variant))
        workload->environment = args_join(ARGS("LD_PRELOAD=libjemalloc.so.2"), nullptr);
    workload->control_fd = socket_fds[0];
    workload->peer_fd = socket_fds[1];
    return workload;
}

void workload_read_handshake(struct workload *workload) {
    (void)close(take_fd(&workload->peer_fd));
    workload->pid = (pid_t)workload_receive(workload);
}

void workload_spawn(struct workload *workload) {
    struct child_options options = {.environment = workload->environment, .control_fd = workload->peer_fd};
    workload->child = child_start(workload->argv, &options);
    workload_read_handshake(workload);
}

struct workload *workload_start(const char *name, const char *variant) {
    struct workload *workload = workload_new(name, variant);
    workload_spawn(workload);
    return workload;
}

static void raise_session_priority(pid_t leader) {
    const char *autogroup = format_string("/proc/%d/autogroup", leader);
    if (read_file(autogroup))
        write_file(autogroup, "-20");
}

/* With autogroup scheduling, CPU time is divided between sessions first, so this creates a new session. */
struct workload *workload_start_high_priority(const char *name, const char *variant) {
    require_root();
    struct workload *workload = workload_new(name, variant);
    workload->argv = args_join(ARGS("nice", "-n", "-20", "setsid", "--wait"), workload->argv);
    workload_spawn(workload);
    cleanup_process_add_pid(workload->pid);
    raise_session_priority(workload->pid);
    /* Otherwise two such workloads could starve their own tests and tracers. */
    if (setpriority(PRIO_PROCESS, 0, -20) < 0)
        fail_test("cannot raise the test's priority");
    if (getsid(0) == getpid())
        raise_session_priority(getpid());
    return workload;
}

void workload_send(struct workload *workload, const char *line) {
    const char *message = format_string("%s\n", line);
    if (send(workload->control_fd, message, strlen(message), MSG_NOSIGNAL) < 0)
        fail_test("the workload exited before step \"%s\"%s", line, children_describe());
}

long workload_receive(struct workload *workload) {
    for (uint64_t deadline = get_deadline_ns(); !children_poll(workload->control_fd, 1000);)
        if (clock_now_ns() > deadline)
            fail_test("timed out waiting for the workload's reply%s", children_describe());
    char reply[WORKLOAD_MAX_LINE] = "";
    if (read(workload->control_fd, reply, sizeof(reply) - 1) <= 0) {
        children_poll(-1, 200); /* collects the exit status for the failure message */
        fail_test("the workload exited without a reply%s", children_describe());
    }
    return strtol(reply, nullptr, 10);
}

long workload_run_step(struct workload *workload, const char *pattern, ...) {
    char line[WORKLOAD_MAX_LINE - 1];
    va_list arguments;
    va_start(arguments, pattern);
    (void)vsnprintf(line, sizeof(line), pattern, arguments);
    va_end(arguments);
    workload_send(workload, line);
    return workload_receive(workload);
}

void workload_finish(struct workload *workload) {
    (void)shutdown(workload->control_fd, SHUT_WR);
    if (workload->child && child_wait(workload->child) != 0)
        fail_test("the workload failed%s", children_describe());
}
