#include "proc/group_signal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "proc/process.h"

/*
 * The observer is a different program, so that `kill $(pidof unfreed)` does not look like a group kill. It
 * reads a pipe that the tracer keeps open, and so exits with the tracer.
 */
void group_signals_start(struct group_signals *observer) {
    static char *const argv[] = {"/bin/cat", nullptr};
    static char *const no_environment[] = {nullptr};
    int ends[2];
    observer->pid = 0;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    auto_close int input = ends[0];
    auto_close int pipe_fd = ends[1];

    posix_spawn_file_actions_t actions;
    (void)posix_spawn_file_actions_init(&actions);
    (void)posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    (void)posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    (void)posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    (void)posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawnattr_t attributes;
    sigset_t all;
    (void)sigfillset(&all);
    (void)posix_spawnattr_init(&attributes);
    (void)posix_spawnattr_setsigmask(&attributes, &all);
    (void)posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

    pid_t pid;
    int code = posix_spawn(&pid, argv[0], &actions, &attributes, argv, no_environment);
    (void)posix_spawnattr_destroy(&attributes);
    (void)posix_spawn_file_actions_destroy(&actions);
    if (code) {
        log_debug("cannot run %s: %s; a signal to the process group will reach the command twice", argv[0],
                  strerror(code));
        return;
    }
    observer->pid = pid;
    observer->pipe_fd = take_fd(&pipe_fd);
}

void group_signals_stop(struct group_signals *observer) {
    if (!observer->pid)
        return;
    (void)close(observer->pipe_fd);
    (void)kill(observer->pid, SIGKILL);
    while (waitpid(observer->pid, nullptr, 0) < 0 && errno == EINTR)
        continue;
    observer->pid = 0;
}

static uint64_t read_pending_signals(pid_t pid) {
    char mask[32];
    return process_read_status_field(pid, "ShdPnd", mask, sizeof(mask)) == 0 ? strtoull(mask, nullptr, 16)
                                                                             : 0;
}

bool group_signals_consume(struct group_signals *observer, int signal) {
    /* The kernel signals a group's newest process first, so the observer's signal is already pending. */
    if (observer->pid && read_pending_signals(observer->pid)) {
        /* Restarts the observer: a pending signal cannot be detected a second time. */
        struct group_signals old = *observer;
        group_signals_start(observer);
        observer->signals |= read_pending_signals(old.pid);
        group_signals_stop(&old);
    }
    uint64_t bit = 1ULL << (signal - 1);
    bool seen = observer->signals & bit;
    observer->signals &= ~bit;
    return seen;
}
