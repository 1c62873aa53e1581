#include "proc/tasks.h"

#include <sys/ptrace.h>

#include "proc/seccomp.h"

struct task *task_find(const struct tree *tree, pid_t tid) {
    return idmap_get(&tree->tasks, (uint64_t)tid);
}

struct task *task_add(struct tree *tree, pid_t tid, pid_t pid) {
    struct group *group = idmap_get(&tree->groups, (uint64_t)pid);
    if (!group) {
        group = mem_new(struct group);
        group->pid = pid;
        idmap_put(&tree->groups, (uint64_t)pid, group);
    }
    group->task_count++;
    group->live_count++;
    struct task *task = mem_new(struct task);
    *task = (struct task){.tid = tid, .group = group};
    idmap_put(&tree->tasks, (uint64_t)tid, task);
    return task;
}

void task_mark_exited(struct task *task) {
    task->group->live_count -= !task->past_exit_stop;
    task->past_exit_stop = true;
}

static void task_remove(struct tree *tree, struct task *task) {
    task_mark_exited(task);
    if (--task->group->task_count == 0)
        free(idmap_remove(&tree->groups, (uint64_t)task->group->pid));
    free(idmap_remove(&tree->tasks, (uint64_t)task->tid));
}

/* Returns the task for tid, adding it if the kernel auto-attached it. nullptr if tid is not our tracee. */
static struct task *find_or_add_task(struct tree *tree, pid_t tid) {
    struct task *task = task_find(tree, tid);
    struct tracee_identity identity;
    if (task || tracee_identify(tid, &identity) < 0 || identity.tracer != gettid())
        return task;
    return task_add(tree, tid, identity.pid);
}

/* Makes them stop before they can take a signal or fail with EINTR. True if any was interrupted. */
static bool interrupt_running_threads(const struct tree *tree, const struct group *group,
                                      const struct task *except) {
    const struct task *task;
    struct tracee_identity identity;
    bool interrupted = false;
    idmap_foreach (&tree->tasks, task)
        if (task->group == group && task != except && !task->stopped &&
            tracee_identify(task->tid, &identity) == 0 && !identity.asleep)
            interrupted |= ptrace(PTRACE_INTERRUPT, task->tid, nullptr, nullptr) == 0;
    return interrupted;
}

/*
 * A signal that arrived during this thread's stop has woken another thread, even if it is ignored. If the
 * resumed thread dequeued it first, the other would fail with EINTR without a stop at which to restart its
 * call. So interrupt the other thread.
 */
static void interrupt_woken_threads(const struct tree *tree, const struct task *resumed) {
    if (resumed->group->live_count >= 2 && !resumed->trapped && !resumed->exiting &&
        tracee_has_shared_signal(resumed->tid))
        (void)interrupt_running_threads(tree, resumed->group, resumed);
}

/*
 * Reaping sends SIGCHLD to the parent. A parent thread that was resumed but has not run yet could dequeue the
 * signal before the thread that it wakes.
 */
static void reap_task(const struct tree *tree, const struct task *task, const struct stop *stop) {
    struct tracee_identity identity;
    const struct group *parent =
        task && task->tid == task->group->pid && tracee_identify(task->tid, &identity) == 0
            ? idmap_get(&tree->groups, (uint64_t)identity.parent)
            : nullptr;
    bool may_race = parent && parent->live_count >= 2 && interrupt_running_threads(tree, parent, nullptr);
    tracee_consume_stop(stop);
    if (may_race)
        (void)interrupt_running_threads(tree, parent, nullptr);
}

void task_resume(struct tree *tree, struct task *task, int signal) {
    pid_t tid = task->tid;
    struct stop next;
    /* SIGKILL advances a stopped thread to its exit stop, which has yet to be handled. */
    bool has_new_stop = task->stopped && tracee_peek_stop(tid, &next) > 0;
    task->stopped = false;
    task->hold_pending = false;
    if (has_new_stop)
        return;
    if (task->exiting)
        task_mark_exited(task);
    interrupt_woken_threads(tree, task);
    bool should_detach = tree->detaching || (!tree->options.follow && task->group->pid != tree->root);
    /* Stays attached while a hold signal is queued, so that the signal can be suppressed. */
    if (should_detach && (task->exiting || task->job_stopped || !tracee_has_kernel_signal(tid))) {
        if (ptrace(PTRACE_DETACH, tid, nullptr, (long)signal) == 0)
            task_remove(tree, task);
    } else if (task->job_stopped && !task->exiting) {
        /* Fails if a pause has run the thread since; its next stop then shows whether the job is stopped. */
        if (ptrace(PTRACE_LISTEN, tid, nullptr, nullptr) < 0)
            tracee_resume_and_interrupt(tid, 0);
    } else {
        (void)ptrace(task->call.due_ns ? PTRACE_SYSCALL : PTRACE_CONT, tid, nullptr, (long)signal);
    }
}

static void request_hold(struct task *task, enum hold_reason reason) {
    task->hold_pending = true;
    task->reason = reason;
}

static bool is_hold_signal(const struct tree *tree, pid_t tid) {
    siginfo_t info;
    return tree->options.is_hold_signal && ptrace(PTRACE_GETSIGINFO, tid, nullptr, &info) == 0 &&
           info.si_code == SI_KERNEL && tree->options.is_hold_signal(tree->options.context, tid, &info);
}

static void handle_exit(struct tree *tree, struct task *task, const struct stop *stop) {
    (void)stopper_handle_stop(tree->stopper, stop);
    reap_task(tree, task, stop);
    if (stop->tid == tree->root) {
        tree->root_ended = true;
        tree->root_status = stop->status;
    }
    if (!task)
        return;
    const struct group *group = task->group;
    if (task->tid == group->pid && group->announced && !group->exit_announced)
        array_push(&tree->missed_holds, (struct missed_hold){HOLD_EXIT, group->pid});
    task_remove(tree, task);
}

static void handle_ptrace_event(struct tree *tree, struct task *task, int event) {
    unsigned long message = 0;
    (void)ptrace(PTRACE_GETEVENTMSG, task->tid, nullptr, &message);
    if (event == PTRACE_EVENT_EXIT) {
        task->exiting = true;
        request_hold(task, HOLD_EXIT);
    } else if (event == PTRACE_EVENT_EXEC) {
        /* A thread that execs replaces the main thread, and neither exit is reported. */
        struct task *former = task_find(tree, (pid_t)message);
        if (former && former != task)
            task_remove(tree, former);
        task->group->live_count += task->past_exit_stop;
        task->group->execing = false;
        task->group->has_execed = true;
        task->group->vfork_parent = 0;
        *task = (struct task){.tid = task->tid, .group = task->group};
        request_hold(task, HOLD_EXEC);
    } else {
        struct task *child = find_or_add_task(tree, (pid_t)message);
        /* The child's stops, including its exec, may have been handled before this event. */
        if (child && event == PTRACE_EVENT_VFORK && !child->group->has_execed)
            child->group->vfork_parent = task->group->pid;
    }
}

/* Handles one stop. The task stays stopped for a pending hold or a pause, and is otherwise resumed. */
static void handle_ptrace_stop(struct tree *tree, struct task *task, const struct stop *stop) {
    int signal = 0;
    task->job_stopped = stop->kind == STOP_JOB;
    task->trapped = stop->kind == STOP_JOB || stop->kind == STOP_TRAP;
    bool is_trap_signal = stopper_handle_stop(tree->stopper, stop);
    /* The two signals merge if they have the same number. */
    if (stop->kind == STOP_SIGNAL && is_hold_signal(tree, task->tid))
        request_hold(task, HOLD_LIBRARY);
    else if (stop->kind == STOP_SIGNAL && !is_trap_signal)
        signal = stop->signal;
    if (!signal)
        tracee_consume_stop(stop);

    if (stop->kind == STOP_CALL && tracee_check_timed_call(task->tid, &task->call)) {
        tracee_resume_and_interrupt(task->tid, 0);
        return;
    }
    if (stop->kind == STOP_EVENT)
        handle_ptrace_event(tree, task, stop->event);
    else if (stop->kind == STOP_SIGNAL || stop->kind == STOP_TRAP)
        tracee_restart_call(task->tid, &task->call);
    if (stop->kind != STOP_EVENT && stop->kind != STOP_CALL)
        seccomp_avoid_restart_syscall(task->tid);
    if (!task->group->announced && tree->options.follow && !tree->detaching && !task->exiting)
        request_hold(task, HOLD_FORK);

    bool is_transient = signal || stop->kind == STOP_CALL || (stop->kind == STOP_EVENT && !task->exiting);
    if (!task->hold_pending && task->group->pid != tree->paused &&
        !(tree->detaching && is_transient && !signal)) {
        task_resume(tree, task, signal);
    } else if (is_transient) {
        task->stopped = false;
        task->call.due_ns = 0;
        tracee_resume_and_interrupt(task->tid, signal);
    } else {
        task->stopped = true;
        array_push(&tree->stopped_tids, task->tid);
    }
}

/* Returns false if stop belongs to a child outside this tree. */
static bool handle_wait_status(struct tree *tree, const struct stop *stop) {
    struct task *task = find_or_add_task(tree, stop->tid);
    if (!task && stop->tid != tree->root)
        return false;
    if (stop->tid == tree->root && (stop->kind == STOP_JOB || stop->kind == STOP_UNTRACED))
        tree->root_stop = stop->signal;
    if (stop->kind == STOP_TERMINATED)
        handle_exit(tree, task, stop);
    else if (task && stop->kind != STOP_UNTRACED)
        handle_ptrace_stop(tree, task, stop);
    else
        tracee_consume_stop(stop);
    return true;
}

bool tasks_handle_next_stop(struct tree *tree) {
    struct stop stop;
    if (tracee_peek_stop(0, &stop) <= 0)
        return false;
    if (handle_wait_status(tree, &stop))
        return true;
    /* An unrelated child is first in the wait queue, so poll each task individually. */
    const struct task *task;
    idmap_foreach (&tree->tasks, task)
        if (tracee_peek_stop(task->tid, &stop) > 0)
            return handle_wait_status(tree, &stop);
    return !tree->root_ended && tracee_peek_stop(tree->root, &stop) > 0 && handle_wait_status(tree, &stop);
}
