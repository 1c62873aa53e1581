#include "support/child.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "proc/process.h"
#include "support/cleanup_process.h"
#include "support/environment.h"
#include "workloads/protocol.h"

static ARRAY(struct child *) children;

[[noreturn]] static void exec_child(const char *const *argv, const struct child_options *options,
                                    const int stdio_fds[3]) {
    (void)setpgid(0, 0);
    for (int number = 1; number < NSIG; number++)
        (void)signal(number, SIG_DFL);
    sigset_t empty_set;
    (void)sigemptyset(&empty_set);
    (void)sigprocmask(SIG_SETMASK, &empty_set, nullptr);
    for (int fd = 0; fd < 3; fd++)
        (void)dup2(stdio_fds[fd], fd);
    (void)close_range(3, ~0U, CLOSE_RANGE_CLOEXEC);
    if (options->control_fd) {
        (void)dup2(options->control_fd, WORKLOAD_CONTROL_FD);
        (void)fcntl(WORKLOAD_CONTROL_FD, F_SETFD, 0);
    }
    /* A Criterion program that inherits BXFI_MAP would run as a worker of this test runner. */
    (void)unsetenv("BXFI_MAP");
    /* A login profile may set a public debuginfod server, which tests must not depend on or contact. */
    (void)unsetenv("DEBUGINFOD_URLS");
    for (const char *const *entry = options->environment; entry && *entry; entry++)
        (void)putenv((char *)*entry);
    bool ready = !options->directory || chdir(options->directory) == 0;
    if (ready && options->user)
        ready = setgroups(0, nullptr) == 0 && setgid(options->user) == 0 && setuid(options->user) == 0;
    if (ready && options->before_exec)
        options->before_exec();
    if (ready)
        (void)execvp(argv[0], (char *const *)argv);
    dprintf(2, "cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(127);
}

static struct child_stream stream_new(int fd) {
    (void)fcntl(fd, F_SETFL, O_NONBLOCK);
    return (struct child_stream){.text = mem_alloc(1, 1), .capacity = 1, .fd = fd};
}

struct child *child_start(const char *const *argv, const struct child_options *options) {
    (void)get_temp_directory();
    int in[2], out[2], err[2];
    if (pipe2(in, O_CLOEXEC) < 0 || pipe2(out, O_CLOEXEC) < 0 || pipe2(err, O_CLOEXEC) < 0)
        fail_test("pipe: %s", strerror(errno));
    (void)signal(SIGPIPE, SIG_IGN);
    pid_t pid = fork();
    if (pid < 0)
        fail_test("fork: %s", strerror(errno));
    if (pid == 0)
        exec_child(argv, options ? options : &(struct child_options){0}, (int[]){in[0], out[1], err[1]});
    (void)close(in[0]), (void)close(out[1]), (void)close(err[1]);
    cleanup_process_add_pid(pid);

    struct child *child = mem_new(struct child);
    *child = (struct child){.name = format_string("%s", text_basename(argv[0])),
                            .pid = pid,
                            .stdin_fd = in[1],
                            .out = stream_new(out[0]),
                            .err = stream_new(err[0]),
                            .pidfd = pidfd_open(pid, 0)};
    array_push(&children, child);
    return child;
}

struct child *child_run(const char *const *argv, const struct child_options *options) {
    struct child *child = child_start(argv, options);
    child_close_input(child);
    child_wait(child);
    return child;
}

const char *child_check_output(const char *const *argv) {
    struct child *child = child_run(argv, nullptr);
    if (child->status != 0)
        fail_test("%s failed%s", argv[0], children_describe());
    return child->out.text;
}

static void read_stream(struct child_stream *stream) {
    while (stream->fd >= 0) {
        if (stream->capacity - stream->size < 4 * KIB) {
            stream->capacity = 2 * stream->capacity + 4 * KIB;
            stream->text = mem_resize(stream->text, stream->capacity, 1);
        }
        ssize_t bytes_read =
            read(stream->fd, stream->text + stream->size, stream->capacity - stream->size - 1);
        if (bytes_read < 0)
            return;
        if (bytes_read == 0)
            (void)close(take_fd(&stream->fd));
        stream->size += (size_t)bytes_read;
        stream->text[stream->size] = '\0';
    }
}

static double timeval_to_seconds(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static void reap_child(struct child *child) {
    int status;
    struct rusage usage;
    if (wait4(child->pid, &status, WNOHANG, &usage) != child->pid || WIFSTOPPED(status))
        return;
    child->has_exited = true;
    child->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    child->cpu_s = timeval_to_seconds(usage.ru_utime) + timeval_to_seconds(usage.ru_stime);
    child->peak_rss = (size_t)usage.ru_maxrss * KIB;
    (void)close(take_fd(&child->pidfd));
    child_close_input(child);
    read_stream(&child->out);
    read_stream(&child->err);
}

bool children_poll(int fd, int timeout_ms) {
    ARRAY(struct pollfd) poll_fds = {0};
    array_push(&poll_fds, (struct pollfd){.fd = fd, .events = POLLIN});
    for (size_t i = 0; i < children.count; i++) {
        const struct child *child = children.items[i];
        const int fds[] = {child->out.fd, child->err.fd, child->pidfd};
        for (size_t k = 0; k < COUNT_OF(fds); k++)
            if (fds[k] >= 0)
                array_push(&poll_fds, (struct pollfd){.fd = fds[k], .events = POLLIN});
    }
    (void)poll(poll_fds.items, poll_fds.count, timeout_ms);
    const struct pollfd *poll_fd = poll_fds.items + 1;
    for (size_t i = 0; i < children.count; i++) {
        struct child *child = children.items[i];
        if (child->out.fd >= 0 && (poll_fd++)->revents)
            read_stream(&child->out);
        if (child->err.fd >= 0 && (poll_fd++)->revents)
            read_stream(&child->err);
        if (child->pidfd >= 0 && (poll_fd++)->revents)
            reap_child(child);
    }
    bool readable = poll_fds.items[0].revents != 0;
    free(poll_fds.items);
    return readable;
}

static const char *format_tail(const char *name, const struct child_stream *stream) {
    const size_t max_bytes = 3000;
    if (!stream->size)
        return "";
    return format_string("; %s:\n%s", name, stream->text + stream->size - MIN_OF(stream->size, max_bytes));
}

const char *children_describe(void) {
    const size_t max_children = 4;
    const char *text = "";
    for (size_t i = children.count - MIN_OF(children.count, max_children); i < children.count; i++) {
        struct child *child = children.items[i];
        read_stream(&child->err);
        text = format_string("%s\n%s (%d): %s%s", text, child->name, child->pid,
                             child->has_exited ? format_string("status %d", child->status) : "running",
                             format_tail("stderr", &child->err));
    }
    return text;
}

static void poll_before_deadline(const struct child *child, uint64_t deadline, const char *description) {
    if (clock_now_ns() > deadline)
        fail_test("timed out waiting for %s from %s%s%s", description, child->name,
                  format_tail("stdout", &child->out), children_describe());
    children_poll(-1, 1000);
}

int child_wait(struct child *child) {
    for (uint64_t deadline = get_deadline_ns(); !child->has_exited;)
        poll_before_deadline(child, deadline, "an exit");
    return child->status;
}

void child_signal(const struct child *child, int signal_number) {
    if (!child->has_exited)
        (void)kill(child->pid, signal_number);
}

void child_suspend(const struct child *child) {
    child_signal(child, SIGSTOP);
    wait_until(strstr(read_file(format_string("/proc/%d/status", child->pid)), "State:\tT"));
}

pid_t child_find_thread(const struct child *child, const char *name) {
    pid_list tids = {0};
    pid_t found = 0;
    char thread_name[COMM_SIZE];
    (void)process_list_threads(child->pid, &tids);
    for (size_t i = 0; i < tids.count; i++)
        if (process_read_thread_name(child->pid, tids.items[i], thread_name) == 0 &&
            strcmp(thread_name, name) == 0)
            found = tids.items[i];
    free(tids.items);
    return found;
}

void child_write(struct child *child, const char *text) {
    if (dprintf(child->stdin_fd, "%s", text) < 0)
        fail_test("cannot write to %s: %s%s", child->name, strerror(errno), children_describe());
}

void child_close_input(struct child *child) {
    if (child->stdin_fd >= 0)
        (void)close(take_fd(&child->stdin_fd));
}

const char *child_read_line(struct child *child) {
    struct child_stream *out = &child->out;
    size_t searched = out->consumed;
    for (uint64_t deadline = get_deadline_ns();; poll_before_deadline(child, deadline, "a line")) {
        const char *end = memchr(out->text + searched, '\n', out->size - searched);
        if (end) {
            const char *start = out->text + out->consumed;
            out->consumed += (size_t)(end - start) + 1;
            return format_string("%.*s", (int)(end - start), start);
        }
        if (out->fd < 0 || child->has_exited)
            return nullptr;
        searched = out->size;
    }
}

void child_wait_for_text(struct child *child, const struct child_stream *stream, const char *text) {
    for (uint64_t deadline = get_deadline_ns(); !strstr(stream->text, text);) {
        if (child->has_exited)
            fail_test("%s exited without printing \"%s\"%s", child->name, text, children_describe());
        poll_before_deadline(child, deadline, text);
    }
}
