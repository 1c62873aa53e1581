#include "proc/stopper.h"

#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>

#include "base/idmap.h"
#include "base/memory.h"
#include "proc/blocked_call.h"
#include "proc/thread_trap.h"

/* Bits of thread_sample.state. */
constexpr int TASK_INTERRUPTIBLE = 1;
constexpr int TASK_UNINTERRUPTIBLE = 2;
constexpr int TASK_WAKING = 0x200;

struct thread_entry {
    pid_t pid, tid;
    uint32_t kernel_tid;  /* 0 unless its trap is armed */
    uint32_t sent_signal; /* by its trap, and not yet suppressed */
    int timer;
    bool is_trapped;  /* it has an unblocked signal for the trap */
    bool is_blocked;  /* and left so */
    bool is_stopping; /* it is to be interrupted */
};

struct stopper {
    bool has_traps;
    struct idmap threads;
    pid_t signals_pid; /* the process that `signals` is cached for */
    uint64_t signals;
};

struct stopper *stopper_new(void) {
    struct stopper *stopper = mem_new(struct stopper);
    stopper->has_traps = traps_acquire();
    return stopper;
}

static void disarm_thread(struct thread_entry *thread) {
    if (thread->kernel_tid) {
        thread->sent_signal = trap_get_state(thread->kernel_tid).sent_signal;
        trap_disarm(thread->kernel_tid);
    }
    close_scoped(&thread->timer);
    thread->timer = -1;
    thread->kernel_tid = 0;
}

void stopper_disarm(struct stopper *stopper) {
    struct thread_entry *thread;
    idmap_foreach (&stopper->threads, thread)
        disarm_thread(thread);
}

void stopper_free(struct stopper *stopper) {
    if (!stopper)
        return;
    stopper_disarm(stopper);
    struct thread_entry *thread;
    idmap_foreach (&stopper->threads, thread)
        free(thread);
    idmap_clear(&stopper->threads);
    if (stopper->has_traps)
        traps_release();
    free(stopper);
}

static struct thread_entry *find_thread(const struct stopper *stopper, pid_t tid) {
    return idmap_get(&stopper->threads, (uint64_t)tid);
}

static struct thread_entry *add_thread(struct stopper *stopper, pid_t pid, pid_t tid) {
    struct thread_entry *thread = mem_new(struct thread_entry);
    *thread = (struct thread_entry){.pid = pid, .tid = tid, .timer = -1};
    idmap_put(&stopper->threads, (uint64_t)tid, thread);
    struct thread_sample sample;
    if (!stopper->has_traps || trap_sample_thread(tid, &sample) < 0)
        return thread;
    if (stopper->signals_pid != pid) {
        stopper->signals_pid = pid;
        stopper->signals = trap_find_signals(tid);
    }
    if (trap_arm(sample.kernel_tid, stopper->signals) == 0)
        thread->kernel_tid = sample.kernel_tid;
    return thread;
}

static bool start_timer(struct thread_entry *thread) {
    if (thread->timer < 0)
        thread->timer = trap_start_timer(thread->tid);
    return thread->timer >= 0;
}

/* Returns the call in which the thread is blocked, -EAGAIN if it is runnable, or else -1. */
static long inspect_thread(struct thread_entry *thread) {
    struct thread_sample sample;
    struct trap_state trap = thread->kernel_tid ? trap_get_state(thread->kernel_tid) : (struct trap_state){0};
    /* The trap is armed before the sample, so a thread that is in a call then cannot leave it unnoticed. */
    if (trap.has_run && !trap.sent_signal && trap_arm(thread->kernel_tid, trap.signals) < 0)
        return -1;
    thread->is_trapped = false;
    if (!thread->kernel_tid || trap_sample_thread(thread->tid, &sample) < 0) {
        struct tracee_identity identity;
        bool is_stopped = tracee_identify(thread->tid, &identity) < 0 || identity.stopped || identity.ended;
        return is_stopped ? -1 : blocked_call_get_number(thread->tid);
    }
    thread->is_trapped = trap.signals & ~sample.masked_signals;
    /* A thread that is being woken, or waits for a page, may enter a call before an interrupt reaches it. */
    if (sample.state == 0 || sample.state & TASK_WAKING ||
        (sample.state & TASK_UNINTERRUPTIBLE && sample.call < 0))
        return -EAGAIN;
    /* An uninterruptible wait may come after the tracepoint, in the work that precedes user mode. */
    if (sample.state & TASK_UNINTERRUPTIBLE)
        (void)start_timer(thread);
    bool is_waiting = sample.state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE);
    return is_waiting && sample.call >= 0 && !trap.sent_signal ? sample.call : -1;
}

bool stopper_request_stop(struct stopper *stopper, pid_t pid, pid_t tid) {
    struct thread_entry *thread = find_thread(stopper, tid) ?: add_thread(stopper, pid, tid);
    if (thread->is_blocked && thread->is_trapped && stopper_is_unchanged(stopper, tid))
        return true;
    thread->is_blocked = false;
    long call = thread->is_stopping ? -1 : inspect_thread(thread);
    if (call == -EAGAIN && thread->is_trapped && start_timer(thread))
        return false;
    if (call >= 0 && !syscall_must_finish(call))
        thread->is_blocked =
            thread->is_trapped || blocked_call_get_stop_effect(pid, tid) == STOP_EFFECT_UNKNOWN;
    if (!thread->is_blocked) {
        thread->is_stopping = true;
        (void)ptrace(PTRACE_INTERRUPT, tid, nullptr, nullptr);
    }
    return thread->is_blocked;
}

bool stopper_handle_stop(struct stopper *stopper, const struct stop *stop) {
    struct thread_entry *thread = stopper ? find_thread(stopper, stop->tid) : nullptr;
    if (!thread)
        return false;
    disarm_thread(thread);
    thread->is_blocked = false;
    thread->is_stopping = true;
    bool is_trap_signal = stop->kind == STOP_SIGNAL && (uint32_t)stop->signal == thread->sent_signal;
    if (is_trap_signal)
        thread->sent_signal = 0;
    /* The id may be reused: a thread that execs takes over the main thread's id. */
    if (stop->kind == STOP_TERMINATED)
        free(idmap_remove(&stopper->threads, (uint64_t)stop->tid));
    return is_trap_signal;
}

bool stopper_interrupt_one(struct stopper *stopper, bool is_optional) {
    struct thread_entry *thread, *best = nullptr;
    enum stop_effect limit = is_optional ? STOP_EFFECT_RESTART : STOP_EFFECT_UNKNOWN; /* exclusive */
    idmap_foreach (&stopper->threads, thread) {
        if (!thread->is_blocked || limit == STOP_EFFECT_NONE)
            continue;
        enum stop_effect effect = blocked_call_get_stop_effect(thread->pid, thread->tid);
        if (effect < limit) {
            best = thread;
            limit = effect;
        }
    }
    if (best) {
        best->is_blocked = false;
        best->is_stopping = true;
    }
    return best;
}

bool stopper_is_interrupted(const struct stopper *stopper, pid_t tid) {
    const struct thread_entry *thread = find_thread(stopper, tid);
    return thread && thread->is_stopping;
}

bool stopper_is_trapped(const struct stopper *stopper, pid_t tid) {
    const struct thread_entry *thread = find_thread(stopper, tid);
    return thread && thread->is_trapped;
}

bool stopper_is_unchanged(const struct stopper *stopper, pid_t tid) {
    const struct thread_entry *thread = find_thread(stopper, tid);
    return thread && thread->kernel_tid && !trap_get_state(thread->kernel_tid).has_run;
}

int stopper_read_registers(const struct stopper *stopper, pid_t tid, struct registers *registers) {
    struct thread_sample sample;
    int status = stopper->has_traps ? trap_sample_thread(tid, &sample) : -EPERM;
    if (status < 0)
        return status;
    memcpy(registers->frame, sample.frame, sizeof(registers->frame));
    memcpy(registers->others, sample.vectors, sizeof(sample.vectors));
    registers->other_count = MAX_VECTOR_WORDS;
    registers->thread_pointer = sample.thread_pointer;
    registers->call = sample.call;
    registers->exiting = false;
    return 0;
}
