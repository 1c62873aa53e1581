#include "proc/tracee.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/macros.h"
#include "base/text.h"

constexpr int SHELL_SIGNAL_BASE = 128;
constexpr int SYSCALL_TRAP = SIGTRAP | 0x80;
/* Other threads of the tracer have children of their own. */
constexpr int WAIT_FLAGS = WNOHANG | __WALL | __WNOTHREAD;

static struct stop classify_stop(const siginfo_t *info) {
    struct stop stop = {.tid = info->si_pid, .signal = info->si_status & 0xff};
    int event = info->si_status >> 8;
    if (info->si_code == CLD_STOPPED) {
        stop.kind = STOP_UNTRACED;
    } else if (info->si_code != CLD_TRAPPED) {
        stop.kind = STOP_TERMINATED;
        stop.status = info->si_status + (info->si_code == CLD_EXITED ? 0 : SHELL_SIGNAL_BASE);
    } else if (event == PTRACE_EVENT_STOP) {
        stop.kind = stop.signal == SIGTRAP ? STOP_TRAP : STOP_JOB;
    } else if (event) {
        stop.kind = STOP_EVENT;
        stop.event = event;
    } else {
        stop.kind = stop.signal == SYSCALL_TRAP ? STOP_CALL : STOP_SIGNAL;
    }
    return stop;
}

int tracee_peek_stop(pid_t tid, struct stop *stop) {
    siginfo_t info = {0};
    if (waitid(tid ? P_PID : P_ALL, (id_t)tid, &info, WEXITED | WSTOPPED | WNOWAIT | WAIT_FLAGS) < 0)
        return -errno;
    if (info.si_pid == 0)
        return 0;
    *stop = classify_stop(&info);
    return 1;
}

void tracee_consume_stop(const struct stop *stop) {
    siginfo_t info;
    (void)waitid(P_PID, (id_t)stop->tid, &info,
                 (stop->kind == STOP_TERMINATED ? WEXITED : WSTOPPED) | WAIT_FLAGS);
}

void tracee_resume_and_interrupt(pid_t tid, int signal) {
    /* Any stop cancels an earlier PTRACE_INTERRUPT. */
    (void)ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    (void)ptrace(PTRACE_CONT, tid, nullptr, (long)signal);
}

bool tracee_is_stopped(pid_t tid) {
    unsigned long message;
    return ptrace(PTRACE_GETEVENTMSG, tid, nullptr, &message) == 0;
}

static bool has_signal(pid_t tid, unsigned queue_flags, bool only_from_kernel) {
    siginfo_t queue[32];
    struct __ptrace_peeksiginfo_args request = {.flags = queue_flags, .nr = COUNT_OF(queue)};
    uint64_t blocked = UINT64_MAX;
    long count = ptrace(PTRACE_PEEKSIGINFO, tid, &request, queue);
    if (count > 0)
        (void)ptrace(PTRACE_GETSIGMASK, tid, sizeof(blocked), &blocked);
    for (long i = 0; i < count; i++)
        if ((!only_from_kernel || queue[i].si_code == SI_KERNEL) && !(blocked >> (queue[i].si_signo - 1) & 1))
            return true;
    return false;
}

bool tracee_has_kernel_signal(pid_t tid) {
    return has_signal(tid, 0, true);
}

bool tracee_has_shared_signal(pid_t tid) {
    return has_signal(tid, PTRACE_PEEKSIGINFO_SHARED, false);
}

static void parse_id_field(const char *line, const char *key, pid_t *id) {
    if (text_starts_with(line, key))
        *id = (pid_t)strtol(line + strlen(key), nullptr, 10);
}

int tracee_identify(pid_t tid, struct tracee_identity *result) {
    char line[256];
    (void)snprintf(line, sizeof(line), "/proc/%d/status", tid);
    auto_fclose FILE *file = fopen(line, "re");
    struct tracee_identity identity = {.thread_count = -1};
    while (file && identity.thread_count < 0 && fgets(line, sizeof(line), file)) {
        identity.ended |= text_starts_with(line, "State:\tZ") || text_starts_with(line, "State:\tX");
        identity.asleep |= text_starts_with(line, "State:\tS");
        identity.stopped |= text_starts_with(line, "State:\tT") || text_starts_with(line, "State:\tt");
        parse_id_field(line, "Tgid:", &identity.pid);
        parse_id_field(line, "PPid:", &identity.parent);
        parse_id_field(line, "TracerPid:", &identity.tracer);
        parse_id_field(line, "Threads:", &identity.thread_count);
    }
    if (identity.thread_count < 0)
        return -ESRCH;
    *result = identity;
    return 0;
}

bool tracee_is_killed_by_signal(pid_t tid) {
    unsigned long status = 0;
    return ptrace(PTRACE_GETEVENTMSG, tid, nullptr, &status) < 0 || WTERMSIG(status) != 0;
}

bool tracee_has_ended(pid_t tid) {
    struct tracee_identity identity;
    return tracee_identify(tid, &identity) < 0 || identity.ended;
}

struct tracee_schedule_state tracee_get_schedule_state(pid_t tid) {
    constexpr unsigned PF_IO_WORKER = 0x10;
    constexpr unsigned PF_USER_WORKER = 0x4000;
    constexpr int FIELDS_FROM_STATE_TO_FLAGS = 6;
    char text[256];
    /* /proc/TID/stat would sum over all threads. */
    (void)snprintf(text, sizeof(text), "/proc/%d/task/%d/stat", tid, tid);
    auto_close int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, text, sizeof(text) - 1);
    text[MAX_OF(size, 0)] = '\0';
    const char *name_end = strrchr(text, ')'), *flags = name_end;
    for (int i = 0; flags && i <= FIELDS_FROM_STATE_TO_FLAGS; i++)
        flags = strchr(flags + 1, ' ');
    if (!flags)
        return (struct tracee_schedule_state){0};
    return (struct tracee_schedule_state){.is_runnable = name_end[2] == 'R',
                                          .is_uninterruptible = name_end[2] == 'D',
                                          .is_kernel_worker =
                                              strtoul(flags, nullptr, 10) & (PF_IO_WORKER | PF_USER_WORKER)};
}

bool tracee_backoff_sleep(unsigned *poll_count, uint64_t deadline_ns) {
    constexpr int YIELD_COUNT = 2;
    constexpr int FIRST_SLEEP_NS = 16000;
    constexpr int MAX_DOUBLINGS = 6;
    if (deadline_ns && clock_now_ns() >= deadline_ns)
        return false;
    if (*poll_count < YIELD_COUNT) {
        (void)sched_yield();
    } else {
        struct timespec delay = {.tv_nsec = (long)FIRST_SLEEP_NS
                                            << MIN_OF(*poll_count - YIELD_COUNT, MAX_DOUBLINGS)};
        (void)nanosleep(&delay, nullptr);
    }
    ++*poll_count;
    return true;
}
