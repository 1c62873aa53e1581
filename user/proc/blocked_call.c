#include "proc/blocked_call.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/macros.h"
#include "proc/process.h"
#include "proc/seccomp_copy.h"

/* Restarting a timeout up to this long delays the call no more than a pause does. */
constexpr int SHORT_TIMEOUT_MS = 10;
constexpr int PIDFD_FOR_THREAD = O_EXCL; /* PIDFD_THREAD, Linux 6.9 */

enum call_kind {
    CALL_UNTIMED,
    CALL_RESTART_BLOCK,    /* resumed through restart_syscall, with an absolute deadline */
    CALL_UPDATED_TIMEOUT,  /* the kernel stores the remaining time, and restarts the call */
    CALL_TIMEOUT_MS,       /* fails with EINTR */
    CALL_TIMEOUT_TIMESPEC, /* likewise */
    CALL_READ,             /* depends on the descriptor, which is argument 0 */
    CALL_RECEIVE,          /* also depends on its flags */
};

static const struct known_call {
    long number;
    enum call_kind kind;
    unsigned argument; /* index of the timeout or the flags */
} known_calls[] = {
#ifdef SYS_epoll_wait
    {SYS_epoll_wait, CALL_TIMEOUT_MS, 3},
    {SYS_poll, CALL_RESTART_BLOCK, 0},
    {SYS_select, CALL_UPDATED_TIMEOUT, 4},
    {SYS_pause, CALL_UNTIMED, 0},
#endif
    {SYS_rt_sigsuspend, CALL_UNTIMED, 0},
    {SYS_wait4, CALL_UNTIMED, 0},
    {SYS_waitid, CALL_UNTIMED, 0},
    {SYS_flock, CALL_UNTIMED, 0},
    {SYS_msgrcv, CALL_UNTIMED, 0},
    {SYS_restart_syscall, CALL_UNTIMED, 0},
    {SYS_futex, CALL_RESTART_BLOCK, 0},
    {SYS_nanosleep, CALL_RESTART_BLOCK, 0},
    {SYS_clock_nanosleep, CALL_RESTART_BLOCK, 0},
    {SYS_ppoll, CALL_UPDATED_TIMEOUT, 2},
    {SYS_pselect6, CALL_UPDATED_TIMEOUT, 4},
    {SYS_epoll_pwait, CALL_TIMEOUT_MS, 3},
    {SYS_epoll_pwait2, CALL_TIMEOUT_TIMESPEC, 3},
    {SYS_rt_sigtimedwait, CALL_TIMEOUT_TIMESPEC, 2},
    {SYS_semtimedop, CALL_TIMEOUT_TIMESPEC, 3},
    {SYS_read, CALL_READ, 0},
    {SYS_readv, CALL_READ, 0},
    {SYS_accept, CALL_READ, 0},
    {SYS_accept4, CALL_READ, 0},
    {SYS_recvfrom, CALL_RECEIVE, 3},
    {SYS_recvmsg, CALL_RECEIVE, 2},
};

static bool read_blocked_call(pid_t tid, struct system_call *call) {
    char text[256], *cursor;
    (void)snprintf(text, sizeof(text), "/proc/%d/syscall", tid);
    auto_fclose FILE *file = fopen(text, "re");
    if (!file || !fgets(text, sizeof(text), file))
        return false;
    call->number = strtol(text, &cursor, 10);
    if (cursor == text) /* "running" */
        return false;
    for (size_t i = 0; i < COUNT_OF(call->arguments); i++)
        call->arguments[i] = strtoull(cursor, &cursor, 16);
    return true;
}

long blocked_call_get_number(pid_t tid) {
    struct system_call call;
    return read_blocked_call(tid, &call) ? call.number : -EAGAIN;
}

/* For CALL_RESTART_BLOCK. */
static bool has_relative_timeout(const struct system_call *call) {
    if (call->number == SYS_futex)
        return ((int)call->arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT && call->arguments[3];
    return call->number != SYS_clock_nanosleep || !(call->arguments[1] & TIMER_ABSTIME);
}

static bool can_call_restart_syscall(pid_t tid) {
    char mode[16] = "0";
    (void)process_read_status_field(tid, "Seccomp", mode, sizeof(mode));
    if (strcmp(mode, "0") == 0)
        return true;
    const struct system_call restart = {.number = SYS_restart_syscall, .unknown = ALL_ARGUMENTS};
    struct seccomp_filters filters = {0};
    bool is_allowed = seccomp_copy_filters(tid, &filters) == 0 && seccomp_filters_allow(&filters, &restart);
    seccomp_filters_clear(&filters);
    return is_allowed;
}

/* Appends the lines of /proc/TID/cgroup that name the cgroup v1 controllers net_cls and net_prio. */
static void read_network_cgroups(pid_t tid, char *text, size_t size) {
    char line[1024];
    (void)snprintf(line, sizeof(line), "/proc/%d/cgroup", tid);
    auto_fclose FILE *file = fopen(line, "re");
    while (file && fgets(line, sizeof(line), file))
        if (strstr(line, "net_cls") || strstr(line, "net_prio"))
            (void)strncat(text, line, size - strlen(text) - 1);
}

/* The kernel moves a socket into the network cgroups of the process that duplicates it. */
static int duplicate_socket(pid_t pid, pid_t tid, int fd) {
    char own_cgroups[2048] = "", target_cgroups[2048] = "";
    read_network_cgroups(gettid(), own_cgroups, sizeof(own_cgroups));
    read_network_cgroups(tid, target_cgroups, sizeof(target_cgroups));
    if (strcmp(own_cgroups, target_cgroups) != 0)
        return -1;
    auto_close int pidfd = (int)syscall(SYS_pidfd_open, tid, PIDFD_FOR_THREAD);
    if (pidfd < 0)
        pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    return (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);
}

/* Whether a read from fd has no timeout, and returns as soon as it has any data. */
static bool is_read_restartable(pid_t pid, pid_t tid, int fd) {
    auto_free char *path = mem_printf("/proc/%d/fd/%d", tid, fd);
    char name[16] = "";
    struct statx file;
    if (readlink(path, name, sizeof(name) - 1) < 0 ||
        statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &file) < 0)
        return false;
    if (!S_ISSOCK(file.stx_mode))
        return S_ISFIFO(file.stx_mode) || strstr(name, "anon_inode:") == name;
    auto_close int socket = duplicate_socket(pid, tid, fd);
    struct timeval timeout;
    int min_bytes;
    return getsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, &(socklen_t){sizeof(timeout)}) == 0 &&
           getsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &min_bytes, &(socklen_t){sizeof(min_bytes)}) == 0 &&
           timeout.tv_sec == 0 && timeout.tv_usec == 0 && min_bytes <= 1;
}

enum stop_effect blocked_call_get_stop_effect(pid_t pid, pid_t tid) {
    struct system_call call;
    const struct known_call *known = nullptr;
    if (!read_blocked_call(tid, &call))
        return STOP_EFFECT_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(known_calls); i++)
        if (known_calls[i].number == call.number)
            known = &known_calls[i];
    if (!known)
        return STOP_EFFECT_UNKNOWN;

    uint64_t argument = call.arguments[known->argument];
    switch (known->kind) {
    case CALL_UNTIMED:
        return STOP_EFFECT_NONE;
    case CALL_RESTART_BLOCK:
        if (!injection_keeps_restart_block && has_relative_timeout(&call))
            return STOP_EFFECT_UNKNOWN;
        return can_call_restart_syscall(tid) ? STOP_EFFECT_NONE : STOP_EFFECT_UNKNOWN;
    case CALL_UPDATED_TIMEOUT:
        return argument ? STOP_EFFECT_RESTART : STOP_EFFECT_NONE;
    case CALL_TIMEOUT_MS:
        return (int)argument <= SHORT_TIMEOUT_MS ? STOP_EFFECT_RESTART : STOP_EFFECT_UNKNOWN;
    case CALL_TIMEOUT_TIMESPEC:
        return argument ? STOP_EFFECT_UNKNOWN : STOP_EFFECT_RESTART;
    default:
        return !(known->kind == CALL_RECEIVE && argument & MSG_WAITALL) &&
                       is_read_restartable(pid, tid, (int)call.arguments[0])
                   ? STOP_EFFECT_NONE
                   : STOP_EFFECT_UNKNOWN;
    }
}

bool syscall_is_clone(long number) {
#ifdef SYS_vfork
    if (number == SYS_vfork || number == SYS_fork)
        return true;
#endif
    return number == SYS_clone || number == SYS_clone3;
}

bool syscall_must_finish(long number) {
    static const long numbers[] = {SYS_brk,     SYS_mmap,     SYS_mremap, SYS_munmap,
                                   SYS_madvise, SYS_mprotect, SYS_shmat,  SYS_shmdt,
                                   SYS_execve,  SYS_execveat, SYS_exit,   SYS_exit_group};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (number == numbers[i])
            return true;
    return syscall_is_clone(number);
}
