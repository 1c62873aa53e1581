/* Pauses a process that is not yet a tracee. */
#include "proc/pause_private.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/idmap.h"
#include "base/thread.h"
#include "proc/blocked_call.h"
#include "proc/seccomp.h"

constexpr int REAP_PERIOD_NS = 10 * NS_PER_MS;
/* How long a pause that ends still waits for the threads that it has interrupted. */
constexpr int GRACE_NS = 10 * NS_PER_MS;
constexpr int TRACER_EXIT_TIMEOUT_NS = 100 * NS_PER_MS;
/* Polls after which /proc is checked for a main thread that has not reported a stop. */
constexpr int POLLS_BEFORE_PROC_CHECK = 6;

struct stop_state {
    struct pause pause;
    struct idmap seized; /* a set of thread ids */
    pid_list running;
    size_t worker_count;
    sem_t finished;
};

/* Reaps a zombie tracee, except the tracer's own child, which its creator reaps. */
static void release_zombie(pid_t pid, const struct stop *stop) {
    struct tracee_identity identity;
    if (stop->tid != pid || tracee_identify(pid, &identity) < 0 || identity.parent != getpid())
        tracee_consume_stop(stop);
}

/*
 * An exec waits for the other threads to be reaped while holding the lock that PTRACE_SEIZE needs. If one of
 * them is already our tracee, only a second tracer thread can break that deadlock.
 */
static void *reap_while_seizing(void *context) {
    struct stop_state *state = context;
    for (;;) {
        struct timespec wake = ns_to_timespec(clock_now_ns() + REAP_PERIOD_NS);
        if (sem_clockwait(&state->finished, CLOCK_MONOTONIC, &wake) == 0)
            return nullptr;
        pid_list tids = {0};
        (void)process_list_threads(state->pause.pid, &tids);
        for (size_t i = 0; i < tids.count; i++) {
            siginfo_t info = {0};
            id_t tid = (id_t)tids.items[i];
            if (tids.items[i] != state->pause.pid &&
                waitid(P_PID, tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 && info.si_pid &&
                info.si_code != CLD_TRAPPED)
                (void)waitid(P_PID, tid, &info, WEXITED | WNOHANG | __WALL);
        }
        free(tids.items);
    }
}

static int format_seize_error(pid_t pid, pid_t tid, int code, struct error *error) {
    struct tracee_identity identity;
    if (tracee_identify(tid, &identity) == 0 && identity.tracer) {
        error_format(error, "cannot pause process %d: already traced by process %d", pid, identity.tracer);
        error_add_remedy(error, "detach that debugger first");
        return -EPERM;
    }
    error_format(error, "cannot pause process %d: %s", pid, strerror(code));
    error_add_remedy(error, "ptrace requires CAP_SYS_PTRACE and kernel.yama.ptrace_scope below 3");
    return -code;
}

/* Returns 1 if tid was seized, 0 if it has exited, or a negative errno. */
static int seize_thread(struct stop_state *state, pid_t tid, struct error *error) {
    int code = 0;
    /* Retries once, because a thread that execs takes over the main thread's id. */
    for (int attempt = 0; attempt < 2; attempt++) {
        /* With TRACECLONE a new thread starts stopped, so it cannot create another before it is listed. */
        constexpr long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE;
        code = ptrace(PTRACE_SEIZE, tid, nullptr, options) < 0 ? errno : 0;
        if (code == 0 || (!tracee_has_ended(tid) && ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr) == 0)) {
            idmap_put(&state->seized, (uint64_t)tid, state);
            array_push(&state->running, tid);
            return 1;
        }
        if (code == ESRCH || tracee_has_ended(tid))
            return 0;
    }
    return format_seize_error(state->pause.pid, tid, code, error);
}

/* Returns the number of newly seized threads, or a negative errno. */
static int seize_new_threads(struct stop_state *state, struct error *error) {
    pid_list tids = {0};
    int new_count = 0;
    int status = 0;
    (void)process_list_threads(state->pause.pid, &tids);
    state->worker_count = 0;
    for (size_t i = 0; i < tids.count && status >= 0; i++) {
        if (idmap_get(&state->seized, (uint64_t)tids.items[i]))
            continue;
        if (tracee_get_schedule_state(tids.items[i]).is_kernel_worker) {
            state->worker_count++;
            continue;
        }
        status = seize_thread(state, tids.items[i], error);
        new_count += status;
    }
    free(tids.items);
    return status < 0 ? status : new_count;
}

/* Returns true once tid has stopped or exited. */
static bool poll_thread_stop(struct stop_state *state, pid_t tid, bool overdue) {
    struct stop stop;
    int found = tracee_peek_stop(tid, &stop);
    /* A main thread that has exited is not reported while other threads live. */
    if (found == 0 && !(overdue && tid == state->pause.pid && tracee_has_ended(tid)))
        return false;
    if (found <= 0)
        stop = (struct stop){.tid = tid, .kind = STOP_TERMINATED};
    bool is_trap_signal = stopper_handle_stop(state->pause.stopper, &stop);
    if (stop.kind == STOP_TERMINATED) {
        if (found > 0)
            release_zombie(state->pause.pid, &stop);
        /* The id may be reused: a thread that execs takes over the main thread's id. */
        (void)idmap_remove(&state->seized, (uint64_t)tid);
        return true;
    }
    if (stop.kind != STOP_JOB)
        tracee_restart_call(tid, nullptr);
    if (stop.kind != STOP_JOB && stop.kind != STOP_TRAP && !is_trap_signal) {
        tracee_resume_and_interrupt(tid, stop.kind == STOP_SIGNAL ? stop.signal : 0);
        return false;
    }
    tracee_consume_stop(&stop);
    seccomp_avoid_restart_syscall(tid);
    array_push(&state->pause.stopped, tid);
    return true;
}

/* Handles pending stops, and sorts the other threads into `running` and `blocked`. */
static void poll_threads(struct stop_state *state, bool overdue) {
    pid_list *running = &state->running, *blocked = &state->pause.blocked;
    for (size_t i = 0; i < blocked->count; i++)
        array_push(running, blocked->items[i]);
    blocked->count = 0;
    size_t kept = 0;
    for (size_t i = 0; i < running->count; i++) {
        pid_t tid = running->items[i];
        if (poll_thread_stop(state, tid, overdue))
            continue;
        if (stopper_request_stop(state->pause.stopper, state->pause.pid, tid))
            array_push(blocked, tid);
        else
            running->items[kept++] = tid;
    }
    running->count = kept;
}

/* Moves threads killed during their stop (by exec or exit) to `running`. True if there were none. */
static bool verify_all_stopped(struct stop_state *state) {
    pid_list *stopped = &state->pause.stopped;
    size_t kept = 0;
    for (size_t i = 0; i < stopped->count; i++) {
        if (tracee_is_stopped(stopped->items[i]))
            stopped->items[kept++] = stopped->items[i];
        else
            array_push(&state->running, stopped->items[i]);
    }
    stopped->count = kept;
    return state->running.count == 0;
}

/* A /proc listing can end early when a thread exits, so compare with the kernel's thread count. */
static bool has_every_thread(const struct stop_state *state) {
    struct tracee_identity leader;
    return tracee_identify(state->pause.pid, &leader) < 0 ||
           (size_t)leader.thread_count <=
               pause_get_thread_count(&state->pause) + state->worker_count + leader.ended;
}

/* Returns as pause_check_ready(). */
static int check_threads(struct stop_state *state, struct error *error) {
    if (state->running.count || !verify_all_stopped(state))
        return 1;
    /* The count of workers is current only after a new listing. */
    if (state->worker_count || !has_every_thread(state)) {
        int new_count = seize_new_threads(state, error);
        if (new_count != 0 || !has_every_thread(state))
            return new_count < 0 ? new_count : 1;
    }
    if (pause_get_thread_count(&state->pause) == 0)
        return error_set(error, -ESRCH, "process %d has exited or is in execve", state->pause.pid);
    return pause_check_ready(&state->pause, error);
}

/* A blocked thread is not stalled by its trap, so with many threads this order shortens the stall. */
static void move_runnable_last(pid_list *tids) {
    size_t front_count = 0;
    for (size_t i = 0; i < tids->count; i++) {
        pid_t tid = tids->items[i];
        if (!tracee_get_schedule_state(tid).is_runnable) {
            tids->items[i] = tids->items[front_count];
            tids->items[front_count++] = tid;
        }
    }
}

static int stop_all_threads(struct stop_state *state, struct error *error) {
    int status = seize_new_threads(state, error);
    move_runnable_last(&state->running);
    state->pause.request_ns = state->pause.start_ns = clock_now_ns();
    for (unsigned poll_count = 0; status >= 0;) {
        poll_threads(state, poll_count > POLLS_BEFORE_PROC_CHECK);
        status = check_threads(state, error);
        if (status <= 0)
            break;
        status = pause_wait_for_stops(&state->pause, &poll_count, error);
    }
    return status;
}

/* Returns a thread that is waiting for its vfork child, or 0. */
static pid_t find_vfork_parent(pid_t pid) {
    pid_list tids = {0};
    pid_t found = 0;
    (void)process_list_threads(pid, &tids);
    for (size_t i = 0; i < tids.count && !found; i++)
        if (tracee_get_schedule_state(tids.items[i]).is_uninterruptible &&
            syscall_is_clone(blocked_call_get_number(tids.items[i])))
            found = tids.items[i];
    free(tids.items);
    return found;
}

/* A vfork child runs in its parent's memory. No thread is stopped while this waits for it. */
static int wait_for_vfork_children(const struct pause *pause, struct error *error) {
    unsigned poll_count = 0;
    for (pid_t tid; (tid = find_vfork_parent(pause->pid));)
        if (!tracee_backoff_sleep(&poll_count, pause_get_deadline_ns(pause)))
            return error_set(error, -ETIMEDOUT, "thread %d of process %d is waiting for a vfork child", tid,
                             pause->pid);
    return 0;
}

static int pause_process(struct stop_state *state, struct error *error) {
    state->pause.start_ns = clock_now_ns();
    int status = wait_for_vfork_children(&state->pause, error);
    if (status < 0)
        return status;
    (void)sem_init(&state->finished, 0, 0);
    pthread_t reaper;
    status = thread_start(&reaper, "unfreed-reap", reap_while_seizing, state);
    if (status < 0)
        return error_set(error, status, "cannot create a thread: %s", strerror(-status));
    status = stop_all_threads(state, error);
    (void)sem_post(&state->finished);
    (void)pthread_join(reaper, nullptr);
    return status;
}

/* Handles the stops that came late, so that their calls are restarted and their trap signals suppressed. */
static void drain_stops(struct stop_state *state) {
    stopper_disarm(state->pause.stopper);
    for (size_t i = 0; i < state->pause.blocked.count; i++)
        array_push(&state->running, state->pause.blocked.items[i]);
    uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
    unsigned poll_count = 0;
    for (size_t i = 0; i < state->running.count; i++) {
        pid_t tid = state->running.items[i];
        while (!poll_thread_stop(state, tid, false) && stopper_is_interrupted(state->pause.stopper, tid) &&
               tracee_backoff_sleep(&poll_count, deadline_ns))
            continue;
    }
}

struct pause_request {
    struct stop_state state;
    pause_job *job;
    void *context;
    struct error *error;
    pid_t tracer;
    int result;
};

/* This thread's exit detaches all tracees at once. Unlike PTRACE_DETACH, that needs no stop. */
static void *run_pause_thread(void *context) {
    struct pause_request *request = context;
    struct stop_state *state = &request->state;
    request->tracer = gettid();
    /* On a loaded host, the target would be stalled while this thread waits for a CPU. A read may be long. */
    if (state->pause.options.purpose != PAUSE_TO_READ)
        (void)setpriority(PRIO_PROCESS, (id_t)request->tracer, PRIO_MIN);
    request->result = pause_process(state, request->error);
    if (request->result == 0)
        request->result = request->job(request->context, &state->pause, request->error);
    drain_stops(state);
    pause_finish(&state->pause);
    idmap_clear(&state->seized);
    free(state->running.items);
    return nullptr;
}

/*
 * Ctrl-Z would stop the tracer, and so keep the target paused indefinitely. The disposition is process-wide
 * and pauses may overlap, so the first pause saves it and the last restores it.
 */
static void set_sigtstp_ignored(bool ignore) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static unsigned pause_count;
    static struct sigaction previous;
    pthread_mutex_lock(&lock);
    if (ignore && pause_count++ == 0)
        (void)sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_IGN}, &previous);
    if (!ignore && --pause_count == 0)
        (void)sigaction(SIGTSTP, &previous, nullptr);
    pthread_mutex_unlock(&lock);
}

int pause_run_job(pid_t pid, struct pause_options options, pause_job *job, void *context,
                  struct error *error) {
    scoped(stopper_free) struct stopper *stopper = stopper_new();
    struct pause_request request = {.state = {.pause = {.pid = pid, .options = options, .stopper = stopper}},
                                    .job = job,
                                    .context = context,
                                    .error = error};
    set_sigtstp_ignored(true);
    pthread_t thread;
    int code = thread_start(&thread, "unfreed-pause", run_pause_thread, &request);
    if (code == 0)
        (void)pthread_join(thread, nullptr);
    set_sigtstp_ignored(false);
    if (code < 0)
        return error_set(error, code, "cannot create a thread: %s", strerror(-code));
    /* pthread_join() can return shortly before the kernel detaches the thread's tracees. */
    unsigned poll_count = 0;
    uint64_t exit_deadline_ns = clock_now_ns() + TRACER_EXIT_TIMEOUT_NS;
    while (!tracee_has_ended(request.tracer) && tracee_backoff_sleep(&poll_count, exit_deadline_ns))
        continue;
    return request.result;
}
