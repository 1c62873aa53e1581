/* Restarts system calls that a ptrace stop interrupted. */
#include "proc/tracee.h"

#include <errno.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "arch/thread.h"
#include "base/clock.h"
#include "base/macros.h"
#include "proc/blocked_call.h"

enum timeout_form {
    TIMEOUT_UNKNOWN,
    TIMEOUT_MS,
    TIMEOUT_TIMESPEC
};

/* Calls that have no side effect when they fail with EINTR, unlike close(). */
static const struct restartable {
    long number;
    enum timeout_form form;
    unsigned argument;
    long timeout_result;
} restartable_calls[] = {
#ifdef SYS_epoll_wait
    {SYS_epoll_wait, TIMEOUT_MS, 3, 0},
#endif
    {SYS_epoll_pwait, TIMEOUT_MS, 3, 0},
    {SYS_epoll_pwait2, TIMEOUT_TIMESPEC, 3, 0},
    {SYS_rt_sigtimedwait, TIMEOUT_TIMESPEC, 2, -EAGAIN},
    {SYS_semtimedop, TIMEOUT_TIMESPEC, 3, -EAGAIN},
    {SYS_io_getevents, TIMEOUT_TIMESPEC, 4, 0},
    {.number = SYS_semop},
    {.number = SYS_io_uring_enter},
    /* On a socket with SO_RCVTIMEO or SO_SNDTIMEO. */
    {.number = SYS_accept},
    {.number = SYS_accept4},
    {.number = SYS_connect},
    {.number = SYS_recvfrom},
    {.number = SYS_recvmsg},
    {.number = SYS_recvmmsg},
    {.number = SYS_sendto},
    {.number = SYS_sendmsg},
    {.number = SYS_sendmmsg},
    {.number = SYS_read},
    {.number = SYS_readv},
    {.number = SYS_preadv2},
    {.number = SYS_write},
    {.number = SYS_writev},
    {.number = SYS_pwritev2},
    {.number = SYS_sendfile},
    {.number = SYS_splice},
};

static const struct restartable *find_restartable(long number) {
    for (size_t i = 0; i < COUNT_OF(restartable_calls); i++)
        if (restartable_calls[i].number == number)
            return &restartable_calls[i];
    return nullptr;
}

/* Returns 0 if the call has no timeout, or one above UINT32_MAX seconds. */
static uint64_t read_timeout_ns(pid_t tid, const struct restartable *call, uint64_t argument) {
    if (call->form == TIMEOUT_MS)
        return (int)argument > 0 ? (uint32_t)argument * NS_PER_MS : 0;

    struct timespec timeout;
    struct iovec local = {&timeout, sizeof(timeout)};
    struct iovec remote = {(void *)argument, sizeof(timeout)};
    if (call->form != TIMEOUT_TIMESPEC ||
        process_vm_readv(tid, &local, 1, &remote, 1, 0) != sizeof(timeout) ||
        (uint64_t)timeout.tv_sec > UINT32_MAX)
        return 0;
    return (uint64_t)timeout.tv_sec * NS_PER_S + (uint64_t)timeout.tv_nsec;
}

void tracee_restart_call(pid_t tid, struct timed_call *timed) {
    struct thread_context context;
    if (thread_read_context(tid, &context) < 0 || context.result != -EINTR)
        return;
    const struct restartable *call = find_restartable(context.call.number);
    if (!call)
        return;

    long result = -ERESTARTNOHAND;
    if (timed && !timed->due_ns) {
        uint64_t timeout = read_timeout_ns(tid, call, context.call.arguments[call->argument]);
        *timed =
            (struct timed_call){.due_ns = timeout ? clock_now_ns() + timeout : 0, .number = call->number};
    } else if (timed && clock_now_ns() >= timed->due_ns) {
        result = call->timeout_result;
        timed->due_ns = 0;
    }
    thread_set_result(tid, result);
}

bool tracee_check_timed_call(pid_t tid, struct timed_call *timed) {
    struct thread_context context;
    if (thread_read_context(tid, &context) < 0 || context.call.number != timed->number ||
        (context.result != -ENOSYS && context.result != -EINTR))
        timed->due_ns = 0;
    return timed->due_ns && context.result == -EINTR;
}

static long read_syscall_number(pid_t tid) {
    struct thread_context context;
    return thread_read_context(tid, &context) == 0 ? context.call.number : blocked_call_get_number(tid);
}

enum syscall_kind tracee_get_syscall_kind(pid_t tid) {
    long number = read_syscall_number(tid);
    if (number == SYS_execve || number == SYS_execveat)
        return SYSCALL_EXEC;
    if (number == SYS_exit_group)
        return SYSCALL_EXIT_PROCESS;
    return number == SYS_exit ? SYSCALL_EXIT_THREAD : SYSCALL_OTHER;
}
