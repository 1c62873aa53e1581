#include "base/unkillable_syscall.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* glibc's alias for clone(). ThreadSanitizer treats a call to clone() itself as a fork. */
int plain_clone(int (*run)(void *), void *stack, int flags, void *argument, ...) __asm__("__clone");

struct call {
    long number;
    const uintptr_t *arguments;
    int result;
};

static int invoke_syscall(const struct call *call) {
    const uintptr_t *args = call->arguments;
    long result = syscall(call->number, args[0], args[1], args[2], args[3], args[4]);
    return result < 0 ? -errno : (int)result;
}

/* Must not take locks: a killed thread would never release them. */
static int run_child(void *argument) {
    struct call *call = argument;
    (void)setpgid(0, 0);
    call->result = invoke_syscall(call);
    return 0;
}

int unkillable_syscall(long number, const uintptr_t arguments[UNKILLABLE_ARGUMENTS]) {
    alignas(16) char stack[32 * 1024];
    struct call call = {number, arguments, -EINTR};
    sigset_t all, before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = plain_clone(run_child, stack + sizeof(stack), CLONE_VM | CLONE_FILES | CLONE_VFORK, &call);
    if (child > 0)
        (void)waitpid(child, nullptr, (int)__WCLONE);
    (void)pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return child > 0 ? call.result : invoke_syscall(&call);
}

void unkillable_close(int fd) {
    (void)unkillable_syscall(SYS_close, (uintptr_t[UNKILLABLE_ARGUMENTS]){(uintptr_t)fd});
}
