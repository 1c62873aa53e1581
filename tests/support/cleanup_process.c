#include "support/cleanup_process.h"

#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "support/environment.h"

/* Unlike a PID, a pidfd cannot be reused for another process. */
struct registered_process {
    pid_t pid;
    int pidfd;
};

static char directory[] = "/tmp/unfreed-test-XXXXXX";
static int control_fd = -1;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    (void)remove(path);
    return 0;
}

static bool has_exited(const struct registered_process *process, int timeout_ms) {
    return poll(&(struct pollfd){.fd = process->pidfd, .events = POLLIN}, 1, timeout_ms) == 1;
}

[[noreturn]] static void run_cleanup_loop(int socket) {
    (void)setsid();
    (void)dup2(socket, 0);
    closefrom(1);
    ARRAY(struct registered_process) processes = {0};
    for (pid_t pid; read(0, &pid, sizeof(pid)) == sizeof(pid);) {
        while (processes.count > 0 && has_exited(&processes.items[processes.count - 1], 0))
            (void)close(processes.items[--processes.count].pidfd);
        int pidfd = pidfd_open(pid, 0);
        if (pidfd >= 0)
            array_push(&processes, (struct registered_process){pid, pidfd});
        (void)send(0, "", 1, MSG_NOSIGNAL);
    }
    for (size_t i = 0; i < processes.count; i++) {
        const struct registered_process *process = &processes.items[i];
        if (!has_exited(process, 0) && getpgid(process->pid) == process->pid)
            (void)killpg(process->pid, SIGKILL);
        (void)pidfd_send_signal(process->pidfd, SIGKILL, nullptr, 0);
    }
    for (size_t i = 0; i < processes.count; i++)
        (void)has_exited(&processes.items[i], 5000);
    (void)nftw(directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    _exit(0);
}

static void start_cleanup_process(void) {
    if (control_fd >= 0)
        return;
    int socket_fds[2];
    if (!mkdtemp(directory) || chmod(directory, 0755) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, socket_fds) < 0)
        fail_test("cannot set up the cleanup process: %s", strerror(errno));
    pid_t pid = fork();
    if (pid < 0)
        fail_test("cannot start the cleanup process: %s", strerror(errno));
    if (pid == 0)
        run_cleanup_loop(socket_fds[1]);
    (void)close(socket_fds[1]);
    control_fd = socket_fds[0];
}

void cleanup_process_add_pid(pid_t pid) {
    start_cleanup_process();
    char done;
    if (write(control_fd, &pid, sizeof(pid)) < 0 || TEMP_FAILURE_RETRY(read(control_fd, &done, 1)) != 1)
        fail_test("the cleanup process has exited");
}

const char *get_temp_directory(void) {
    start_cleanup_process();
    return directory;
}
