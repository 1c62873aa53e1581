#include "proc/thread_trap.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "base/log.h"
#include "base/thread.h"
#include "proc/process.h"
#include "proc/task_iterator.h"
#include "thread_trap.skel.h"

constexpr int DETACH_DELAY_S = 1;
constexpr int TIMER_PERIOD_NS = 100'000;
/*
 * glibc, musl and Go reserve this signal, and their handlers ignore it unless they sent it. glibc's
 * sigprocmask() never blocks it.
 */
constexpr int LIBC_SIGNAL = 33;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static struct thread_trap_bpf *object;
static pthread_mutex_t sample_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the object's variables */

static pthread_mutex_t attach_lock = PTHREAD_MUTEX_INITIALIZER; /* guards the following */
static unsigned user_count;
static struct bpf_link *tracepoint;
/* The host's first per-task event waits for an RCU grace period, which must not happen during a pause. */
static int idle_event = -1;

static void lock_attachment(void) {
    (void)pthread_mutex_lock(&attach_lock);
}

static void unlock_attachment(void) {
    (void)pthread_mutex_unlock(&attach_lock);
}

/* An unprivileged tracer is expected to fail here, so libbpf's messages are suppressed. */
static void load_object(void) {
    libbpf_print_fn_t previous = libbpf_set_print(nullptr);
    object = thread_trap_bpf__open_and_load();
    if (!object)
        log_debug("cannot load the BPF programs that stop threads: %s", strerror(errno));
    (void)libbpf_set_print(previous);
    /* release_after_delay() takes the lock at any time, and does not exist in a forked child. */
    (void)pthread_atfork(lock_attachment, unlock_attachment, unlock_attachment);
}

void traps_prepare(void) {
    (void)pthread_once(&once, load_object);
}

static int open_timer(pid_t tid) {
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE,
                                         .size = sizeof(attributes),
                                         .config = PERF_COUNT_SW_CPU_CLOCK,
                                         .sample_period = TIMER_PERIOD_NS,
                                         .disabled = true,
                                         .exclude_kernel = true};
    int fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

bool traps_acquire(void) {
    traps_prepare();
    lock_attachment();
    if (object && user_count == 0 && (tracepoint = bpf_program__attach(object->progs.on_syscall_exit)))
        idle_event = open_timer(0);
    bool is_attached = tracepoint;
    user_count += is_attached;
    unlock_attachment();
    return is_attached;
}

static void detach_tracepoint(void) {
    (void)bpf_link__destroy(take_ptr(tracepoint));
    close_scoped(&idle_event);
}

static void *release_after_delay(void *) {
    (void)nanosleep(&(struct timespec){.tv_sec = DETACH_DELAY_S}, nullptr);
    lock_attachment();
    if (--user_count == 0)
        detach_tracepoint();
    unlock_attachment();
    return nullptr;
}

/* The last reference passes to a thread, because reattaching at once would wait for an RCU grace period. */
void traps_release(void) {
    pthread_t thread;
    lock_attachment();
    if (user_count == 1 && thread_start(&thread, "unfreed-trap", release_after_delay, nullptr) == 0)
        (void)pthread_detach(thread);
    else if (--user_count == 0)
        detach_tracepoint();
    unlock_attachment();
}

uint64_t trap_find_signals(pid_t tid) {
    constexpr uint64_t IGNORED_BY_DEFAULT = 1 << (SIGCHLD - 1) | 1 << (SIGURG - 1) | 1 << (SIGWINCH - 1);
    char text[32];
    if (process_read_status_field(tid, "SigCgt", text, sizeof(text)) < 0)
        return 0;
    uint64_t caught = strtoull(text, nullptr, 16);
    return (IGNORED_BY_DEFAULT & ~caught) | (caught & 1ULL << (LIBC_SIGNAL - 1));
}

int trap_sample_thread(pid_t tid, struct thread_sample *sample) {
    (void)pthread_mutex_lock(&sample_lock);
    object->bss->sample.kernel_tid = 0;
    int status = task_iterator_run(object->progs.read_thread, tid);
    if (status == 0 && !object->bss->sample.kernel_tid)
        status = -ESRCH;
    if (status == 0)
        *sample = object->bss->sample;
    (void)pthread_mutex_unlock(&sample_lock);
    return status;
}

int trap_arm(uint32_t kernel_tid, uint64_t signals) {
    const struct trap_state state = {.signals = signals};
    return bpf_map_update_elem(bpf_map__fd(object->maps.traps), &kernel_tid, &state, BPF_ANY);
}

int trap_start_timer(pid_t tid) {
    auto_close int fd = open_timer(tid);
    if (fd >= 0 && (ioctl(fd, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(object->progs.on_timer)) < 0 ||
                    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) < 0))
        return -errno;
    return take_fd(&fd);
}

struct trap_state trap_get_state(uint32_t kernel_tid) {
    struct trap_state state = {.has_run = true};
    (void)bpf_map_lookup_elem(bpf_map__fd(object->maps.traps), &kernel_tid, &state);
    return state;
}

void trap_disarm(uint32_t kernel_tid) {
    (void)bpf_map_delete_elem(bpf_map__fd(object->maps.traps), &kernel_tid);
}
