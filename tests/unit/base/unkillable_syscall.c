#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/unkillable_syscall.h"

Test(unkillable, shares_memory_and_descriptors_and_reaps_its_child) {
    int pipe_fds[2] = {-1, -1};
    cr_assert_eq(
        unkillable_syscall(SYS_pipe2, (uintptr_t[UNKILLABLE_ARGUMENTS]){(uintptr_t)pipe_fds, O_CLOEXEC}), 0);
    cr_expect_eq(write(pipe_fds[1], "x", 1), 1);
    unkillable_close(pipe_fds[1]);
    cr_expect_eq(unkillable_syscall(SYS_dup, (uintptr_t[UNKILLABLE_ARGUMENTS]){(uintptr_t)pipe_fds[1]}),
                 -EBADF);
    cr_expect_eq(waitpid(-1, nullptr, WNOHANG | __WALL), -1);
}

Test(unkillable, completes_after_sigkill_of_the_process_group) {
    int pipe_fds[2];
    cr_assert_eq(pipe(pipe_fds), 0);
    static char message[1 << 20]; /* exceeds the pipe's capacity, so the write blocks until it is read */
    pid_t caller = fork();
    if (caller == 0) {
        (void)setpgid(0, 0);
        _exit(unkillable_syscall(
            SYS_write,
            (uintptr_t[UNKILLABLE_ARGUMENTS]){(uintptr_t)pipe_fds[1], (uintptr_t)message, sizeof(message)}));
    }
    (void)close(pipe_fds[1]);
    size_t received = (size_t)read(pipe_fds[0], message, 1);
    int status;
    cr_assert_eq(killpg(caller, SIGKILL), 0);
    cr_assert_eq(waitpid(caller, &status, 0), caller);
    cr_expect(WIFSIGNALED(status));
    for (ssize_t read_bytes; (read_bytes = read(pipe_fds[0], message, sizeof(message))) > 0;)
        received += (size_t)read_bytes;
    cr_expect_eq(received, sizeof(message));
}
