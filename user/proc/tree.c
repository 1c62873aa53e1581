#include "proc/tree.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "proc/blocked_call.h"
#include "proc/pause_private.h"
#include "proc/tasks.h"

/* Bounds one dispatch, so that a high signal rate cannot starve the caller's other work. */
constexpr int STOPS_PER_DISPATCH = 64;
constexpr int STOP_TIMEOUT_NS = NS_PER_S;

/* Makes command_get_fd() readable. */
static void wake_dispatcher(void) {
    (void)kill(getpid(), SIGCHLD);
}

/* Returns whether the exit stop of tid shows that its whole process is exiting. */
static bool is_group_exit(pid_t tid) {
    unsigned long code = 0;
    enum syscall_kind call = tracee_get_syscall_kind(tid);
    if (call == SYSCALL_EXIT_THREAD || call == SYSCALL_EXIT_PROCESS)
        return call == SYSCALL_EXIT_PROCESS;
    /* An exec kills the other threads with status 0, and seccomp can kill a single one. */
    return ptrace(PTRACE_GETEVENTMSG, tid, nullptr, &code) == 0 && code != 0 && WTERMSIG(code) != SIGSYS;
}

/* Finds why group's threads are being killed. Returns true for an exit; sets execing for an exec. */
static bool detect_exit_or_exec(const struct tree *tree, struct group *group) {
    const struct task *task;
    idmap_foreach (&tree->tasks, task)
        if (task->group == group && task->exiting && !task->past_exit_stop && is_group_exit(task->tid))
            return true;
    idmap_foreach (&tree->tasks, task)
        if (task->group == group && !task->stopped && !task->exiting &&
            tracee_get_syscall_kind(task->tid) == SYSCALL_EXEC)
            group->execing = true;
    return false;
}

/* On process exit, no thread may resume before the hold: its registers still point to blocks. */
static bool is_process_exiting(struct tree *tree, pid_t tid) {
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    unsigned poll_count = 0;
    for (const struct task *task; (task = task_find(tree, tid)) && task->exiting;) {
        if (task->group->live_count == 1 || is_group_exit(tid))
            return true;
        if (task->group->execing || tracee_get_syscall_kind(tid) == SYSCALL_EXIT_THREAD)
            return false;
        if (detect_exit_or_exec(tree, task->group))
            return true;
        if (!tasks_handle_next_stop(tree) && !tracee_backoff_sleep(&poll_count, deadline_ns))
            return false;
    }
    return false;
}

static void deliver_hold(struct tree *tree, enum hold_reason reason, pid_t pid, pid_t tid) {
    if (tree->detaching || !tree->options.on_hold)
        return;
    tree->held = tid;
    tree->options.on_hold(tree->options.context, reason, pid, tid);
    tree->held = 0;
}

/* The callback may pause and so handle stops, which invalidates task pointers. */
static void process_stopped_task(struct tree *tree, pid_t tid) {
    struct task *task = task_find(tree, tid);
    if (!task || !task->stopped)
        return;
    struct group *group = task->group;
    pid_t pid = group->pid;
    enum hold_reason reason = task->reason;
    bool hold = task->hold_pending && !tree->detaching && !group->exit_announced &&
                (group->announced || reason == HOLD_FORK);
    task->hold_pending = false;
    group->announced |= hold;
    if (hold && reason == HOLD_EXIT && !is_process_exiting(tree, tid))
        reason = HOLD_THREAD_EXIT;
    else if (hold && reason == HOLD_EXIT)
        task_find(tree, tid)->group->exit_announced = true;
    if (hold)
        deliver_hold(tree, reason, pid, tid);
    task = task_find(tree, tid);
    if (task && task->stopped && !task->hold_pending)
        task_resume(tree, task, 0);
}

static void process_pending_holds(struct tree *tree) {
    for (size_t missed_index = 0, stopped_index = 0;
         missed_index < tree->missed_holds.count || stopped_index < tree->stopped_tids.count;) {
        if (missed_index < tree->missed_holds.count) {
            struct missed_hold missed = tree->missed_holds.items[missed_index++];
            deliver_hold(tree, missed.reason, missed.pid, missed.pid);
        } else {
            process_stopped_task(tree, tree->stopped_tids.items[stopped_index++]);
        }
    }
    tree->missed_holds.count = 0;
    tree->stopped_tids.count = 0;
}

/* Returns whether process pid, or any process if pid is 0, has a thread that is not in a ptrace stop. */
static bool has_unstopped_task(const struct tree *tree, pid_t pid) {
    const struct task *task;
    idmap_foreach (&tree->tasks, task)
        if ((!pid || task->group->pid == pid) && !task->stopped && !task->past_exit_stop)
            return true;
    return false;
}

bool tree_dispatch(struct tree *tree) {
    for (int i = 0; i < STOPS_PER_DISPATCH; i++) {
        process_pending_holds(tree);
        if (tasks_handle_next_stop(tree))
            continue;
        if (tree->detaching && !has_unstopped_task(tree, 0))
            stopper_free(take_ptr(tree->stopper));
        return false;
    }
    return true;
}

/* A vfork parent cannot stop until its child execs or exits, so the child's holds are only reported. */
static void resume_vfork_child(struct tree *tree, pid_t parent) {
    struct task *task;
    idmap_foreach (&tree->tasks, task) {
        struct group *group = task->group;
        if (group->vfork_parent != parent || !task->stopped || task->tid == tree->held)
            continue;
        if (task->hold_pending && task->reason == HOLD_FORK) {
            group->announced = true;
            array_push(&tree->missed_holds, (struct missed_hold){HOLD_FORK, group->pid});
        }
        task_resume(tree, task, 0);
        return;
    }
}

/* Lists the paused threads in pause. Returns 0 if that is all, else a running tid or a negative errno. */
static int poll_threads(struct tree *tree, struct pause *pause) {
    pause->stopped.count = pause->blocked.count = 0;
    struct group *group = idmap_get(&tree->groups, (uint64_t)tree->paused);
    /* SIGKILL can take the main thread past its exit stop, and its end is not reported before the others'. */
    struct task *leader = task_find(tree, tree->paused);
    if (leader && !leader->past_exit_stop && !tracee_is_stopped(leader->tid) && tracee_has_ended(leader->tid))
        task_mark_exited(leader);
    if (!group || group->live_count == 0)
        return -ESRCH;
    pid_t running_tid = 0;
    bool any_exiting = false;
    const struct task *task;
    idmap_foreach (&tree->tasks, task) {
        if (task->group != group || task->past_exit_stop)
            continue;
        if (task->hold_pending && task->reason == HOLD_EXEC)
            return -EINPROGRESS;
        any_exiting |= task->exiting;
        if (task->stopped && tracee_is_stopped(task->tid))
            array_push(&pause->stopped, task->tid);
        else if (!task->stopped && tree->stopper &&
                 stopper_request_stop(tree->stopper, group->pid, task->tid))
            array_push(&pause->blocked, task->tid);
        else
            running_tid = task->tid;
    }
    if (running_tid && any_exiting && !group->exit_announced && !detect_exit_or_exec(tree, group) &&
        group->execing)
        return -EINPROGRESS;
    return running_tid;
}

static void resume_paused_threads(struct tree *tree) {
    tree->paused = 0;
    if (tree->held)
        return;
    /* Leaves pending holds to tree_dispatch(), and resumes all other threads now. */
    size_t kept = 0;
    for (size_t i = 0; i < tree->stopped_tids.count; i++) {
        struct task *task = task_find(tree, tree->stopped_tids.items[i]);
        if (task && task->stopped && task->hold_pending)
            tree->stopped_tids.items[kept++] = task->tid;
        else if (task && task->stopped)
            task_resume(tree, task, 0);
    }
    tree->stopped_tids.count = kept;
    wake_dispatcher();
}

static int pause_process(struct tree *tree, struct pause *pause, struct error *error) {
    for (unsigned poll_count = 0;;) {
        for (int i = 0; i < STOPS_PER_DISPATCH && tasks_handle_next_stop(tree); i++)
            poll_count = 0;
        resume_vfork_child(tree, pause->pid);
        int status = poll_threads(tree, pause);
        if (status < 0)
            return error_set(error, status, "process %d has exited or is in execve", pause->pid);
        if (status == 0 && (status = pause_check_ready(pause, error)) <= 0)
            return status;
        if ((status = pause_wait_for_stops(pause, &poll_count, error)) < 0)
            return status;
    }
}

int tree_run_paused(struct tree *tree, pid_t pid, struct pause_options options, pause_job *job, void *context,
                    struct error *error) {
    scoped(stopper_free) struct stopper *stopper = has_unstopped_task(tree, pid) ? stopper_new() : nullptr;
    struct pause pause = {.pid = pid, .options = options, .stopper = stopper};
    pause.request_ns = pause.start_ns = clock_now_ns();
    tree->paused = pid;
    tree->stopper = stopper;
    int status = pause_process(tree, &pause, error);
    if (status == 0)
        status = job(context, &pause, error);
    if (stopper) {
        /* Suppresses the signals of the traps that fired during the job. */
        stopper_disarm(stopper);
        for (size_t i = 0; i < pause.blocked.count && tasks_handle_next_stop(tree); i++)
            continue;
    }
    tree->stopper = nullptr;
    pause_finish(&pause);
    resume_paused_threads(tree);
    return status;
}

/*
 * PTRACE_DETACH needs a stop. A thread whose call would be disturbed by one keeps its trap, and is detached
 * when the call returns. Returns whether any other thread is still attached.
 */
static bool request_detach_stops(struct tree *tree) {
    bool is_pending = false;
    const struct task *task;
    idmap_foreach (&tree->tasks, task) {
        pid_t pid = task->group->pid;
        if (task->past_exit_stop)
            continue;
        if (!task->stopped && tree->stopper && stopper_request_stop(tree->stopper, pid, task->tid)) {
            if (blocked_call_get_stop_effect(pid, task->tid) == STOP_EFFECT_UNKNOWN)
                continue;
            (void)ptrace(PTRACE_INTERRUPT, task->tid, nullptr, nullptr);
        }
        is_pending = true;
    }
    return is_pending;
}

void tree_detach(struct tree *tree) {
    if (tree->detaching)
        return;
    tree->detaching = true;
    tree->stopper = has_unstopped_task(tree, 0) ? stopper_new() : nullptr;
    (void)request_detach_stops(tree);
    if (tree->held)
        return;
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    unsigned poll_count = 0;
    while (tree_dispatch(tree) ||
           (request_detach_stops(tree) && tracee_backoff_sleep(&poll_count, deadline_ns)))
        continue;
}

void tree_kill(struct tree *tree) {
    if (!tree->root_ended)
        (void)kill(tree->root, SIGKILL);
    tree_detach(tree);
    uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
    unsigned poll_count = 0;
    while (!tree->held &&
           (tree_dispatch(tree) || (!tree->root_ended && tracee_backoff_sleep(&poll_count, deadline_ns))))
        continue;
}

int tree_new(pid_t root, const struct command_options *options, struct tree **result) {
    long flags = PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD;
    if (options->follow)
        flags |= PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
    if (ptrace(PTRACE_SEIZE, root, nullptr, flags) < 0)
        return -errno;
    struct tree *tree = mem_new(struct tree);
    tree->options = *options;
    tree->root = root;
    task_add(tree, root, root)->group->announced = true;
    *result = tree;
    return 0;
}

void tree_free(struct tree *tree) {
    if (!tree)
        return;
    tree_detach(tree);
    stopper_free(tree->stopper);
    void *item;
    idmap_foreach (&tree->tasks, item)
        free(item);
    idmap_foreach (&tree->groups, item)
        free(item);
    idmap_clear(&tree->tasks);
    idmap_clear(&tree->groups);
    free(tree->stopped_tids.items);
    free(tree->missed_holds.items);
    free(tree);
}

bool tree_wait_for_exec(struct tree *tree) {
    unsigned poll_count = 0;
    for (struct task *task; (task = task_find(tree, tree->root));) {
        if (task->stopped && task->reason == HOLD_EXEC) {
            wake_dispatcher();
            return true;
        }
        if (task->stopped)
            task_resume(tree, task, 0);
        else if (!tasks_handle_next_stop(tree))
            (void)tracee_backoff_sleep(&poll_count, 0);
    }
    tree->missed_holds.count = 0;
    return false;
}

bool tree_is_tracing(const struct tree *tree, pid_t pid) {
    return !tree->detaching && idmap_get(&tree->groups, (uint64_t)pid);
}

bool tree_has_root_ended(const struct tree *tree, int *status) {
    if (tree->root_ended && status)
        *status = tree->root_status;
    return tree->root_ended;
}

int tree_take_root_stop(struct tree *tree) {
    int signal = tree->root_stop;
    tree->root_stop = 0;
    return signal;
}

bool tree_root_is_stopped(const struct tree *tree) {
    const struct task *task = task_find(tree, tree->root);
    return !tree->root_ended && (!task || task->job_stopped);
}
