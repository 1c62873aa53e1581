/*
 * Child processes of a test. Their output is read whenever the harness waits, so none blocks on a pipe. Every
 * wait has a deadline, and every child is killed when the test ends. Not thread-safe.
 */
#pragma once

#include <stddef.h>
#include <sys/types.h>

struct child_stream {
    char *text; /* all output read so far, NUL-terminated */
    size_t size, capacity;
    size_t consumed; /* bytes returned by child_read_line() */
    int fd;
};

struct child {
    const char *name;
    pid_t pid;
    int stdin_fd; /* write end of the child's stdin pipe */
    struct child_stream out, err;
    bool has_exited;
    int status;      /* exit status in shell convention (128 + N for signal N); valid after exit */
    double cpu_s;    /* user plus system time, including reaped children; valid after exit */
    size_t peak_rss; /* in bytes; valid after exit */
    int pidfd;
};

struct child_options {
    const char *const *environment; /* NAME=value entries, added to the inherited environment */
    const char *directory;
    uid_t user;                /* 0 keeps the current UID */
    int control_fd;            /* if not 0, duplicated to WORKLOAD_CONTROL_FD in the child */
    void (*before_exec)(void); /* runs in the child */
};

/* Looks up argv[0] in PATH and starts it as a process group leader. options may be nullptr. */
struct child *child_start(const char *const *argv, const struct child_options *options);
/* Starts argv with an empty stdin and waits for it to exit. */
struct child *child_run(const char *const *argv, const struct child_options *options);
/* Like child_run(), but a nonzero exit status fails the test. Returns the child's stdout. */
const char *child_check_output(const char *const *argv);

int child_wait(struct child *child);
void child_signal(const struct child *child, int signal_number);
/* Sends SIGSTOP and waits until the child has stopped. */
void child_suspend(const struct child *child);
/* Returns the TID of the child's thread with this name, or 0. */
pid_t child_find_thread(const struct child *child, const char *name);
void child_write(struct child *child, const char *text);
void child_close_input(struct child *child);
/* Returns the next line of stdout without its newline, or nullptr at EOF. */
const char *child_read_line(struct child *child);
/* Waits until stream (&child->out or &child->err) contains text. */
void child_wait_for_text(struct child *child, const struct child_stream *stream, const char *text);

/* Polls and reads child output for up to timeout_ms. Returns true if fd (-1 for none) is readable. */
bool children_poll(int fd, int timeout_ms);
/* Returns the state and stderr tail of the most recent children, for failure messages. */
const char *children_describe(void);
