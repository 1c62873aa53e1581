/* Internal state of tree.h: each traced thread, updated from its ptrace stops. tree.c delivers the holds. */
#pragma once

#include "base/idmap.h"
#include "proc/command.h"
#include "proc/stopper.h"

/* A thread group (process). */
struct group {
    pid_t pid;
    size_t task_count;
    size_t live_count; /* tasks not yet resumed from their exit stop */
    bool announced;    /* reported by HOLD_FORK, or the root process */
    bool exit_announced;
    bool execing; /* one thread is waiting in exec for the others to die */
    bool has_execed;
    pid_t vfork_parent; /* the process that waits for its exec or exit */
};

struct task {
    pid_t tid;
    struct group *group;
    bool stopped; /* until we resume it */
    bool job_stopped;
    bool trapped;                 /* possibly by our own PTRACE_INTERRUPT, which must not trigger another */
    bool exiting, past_exit_stop; /* at its exit stop; past it */
    bool hold_pending;
    enum hold_reason reason; /* HOLD_EXIT stands for both kinds of exit */
    struct timed_call call;
};

/* A hold that is reported although the process could not be kept stopped. */
struct missed_hold {
    enum hold_reason reason;
    pid_t pid;
};

struct tree {
    struct command_options options;
    pid_t root;
    bool root_ended;
    int root_status, root_stop;
    struct idmap tasks, groups;
    pid_list stopped_tids; /* tasks that were left stopped, oldest first */
    ARRAY(struct missed_hold) missed_holds;
    pid_t held;              /* the task inside on_hold */
    pid_t paused;            /* PID of the paused process, or 0 */
    struct stopper *stopper; /* during a pause or while detaching, unless every thread was stopped */
    bool detaching;
};

struct task *task_find(const struct tree *tree, pid_t tid);
struct task *task_add(struct tree *tree, pid_t tid, pid_t pid);
/* Marks task as past its exit stop; it will not stop again. */
void task_mark_exited(struct task *task);
/* Frees the task if it is no longer to be traced. */
void task_resume(struct tree *tree, struct task *task, int signal);
/* Handles one wait status, which may free any task. Returns false if none was pending. */
bool tasks_handle_next_stop(struct tree *tree);
