#include "proc/pause_private.h"

#include <errno.h>

#include "base/clock.h"
#include "proc/seccomp_copy.h"
#include "proc/thread_trap.h"

/* How long the timeout is deferred while no thread has stopped, so that none is stalled. */
constexpr uint64_t FIRST_STOP_TIMEOUT_NS = 2 * NS_PER_S;
/* How long PAUSE_TO_INJECT waits for a blocked thread to wake; enough for an event loop with a 10 Hz timer.
 */
constexpr int WAKE_TIMEOUT_NS = 120 * NS_PER_MS;

void pause_prepare(void) {
    seccomp_copy_prepare();
    traps_prepare();
}

uint64_t pause_get_deadline_ns(const struct pause *pause) {
    return pause->options.timeout_ns ? pause->start_ns + pause->options.timeout_ns : 0;
}

size_t pause_get_thread_count(const struct pause *pause) {
    return pause->stopped.count + pause->blocked.count;
}

bool pause_is_thread_stopped(const struct pause *pause, size_t index) {
    return index < pause->stopped.count;
}

pid_t pause_get_tid(const struct pause *pause, size_t index) {
    return pause_is_thread_stopped(pause, index) ? pause->stopped.items[index]
                                                 : pause->blocked.items[index - pause->stopped.count];
}

int pause_read_registers(const struct pause *pause, size_t index, struct registers *registers) {
    pid_t tid = pause_get_tid(pause, index);
    return pause_is_thread_stopped(pause, index) ? thread_read_registers(tid, registers)
                                                 : stopper_read_registers(pause->stopper, tid, registers);
}

int pause_check_consistency(const struct pause *pause, struct error *error) {
    for (size_t i = 0; i < pause->blocked.count; i++)
        if (!stopper_is_unchanged(pause->stopper, pause->blocked.items[i]))
            return error_set(error, -EAGAIN, "thread %d returned from a system call during the pause",
                             pause->blocked.items[i]);
    return 0;
}

int pause_check_ready(struct pause *pause, struct error *error) {
    enum pause_purpose purpose = pause->options.purpose;
    for (size_t i = 0; purpose != PAUSE_TO_READ && i < pause->blocked.count; i++)
        if (!stopper_is_trapped(pause->stopper, pause->blocked.items[i]))
            return error_set(error, -EAGAIN,
                             "thread %d has all signals masked, and a stop would interrupt its system call",
                             pause->blocked.items[i]);
    if (purpose != PAUSE_TO_INJECT || pause->blocked.count == 0)
        return 0;
    /* A thread that was stopped in user mode may be unusable, so one from a system call is added. */
    if (!pause->has_interrupted) {
        pause->has_interrupted = true;
        if (stopper_interrupt_one(pause->stopper, pause->stopped.count > 0))
            return 1;
    }
    if (pause->stopped.count > 0)
        return 0;
    if (clock_now_ns() - pause->request_ns < WAKE_TIMEOUT_NS)
        return 1;
    return error_set(error, -ETIME, "every thread is in a system call that a stop would interrupt");
}

int pause_wait_for_stops(struct pause *pause, unsigned *poll_count, struct error *error) {
    if (pause->stopped.count == 0)
        pause->start_ns = MIN_OF(clock_now_ns(), pause->request_ns + FIRST_STOP_TIMEOUT_NS);
    if (tracee_backoff_sleep(poll_count, pause_get_deadline_ns(pause)))
        return 0;
    return error_set(error, -ETIMEDOUT, "a thread of process %d did not stop before the timeout", pause->pid);
}

void pause_finish(struct pause *pause) {
    for (size_t i = 0; i < pause->stopped.count; i++)
        thread_end_stop(pause->stopped.items[i]);
    if (pause->options.duration_ns)
        *pause->options.duration_ns = clock_now_ns() - pause->start_ns;
    free(pause->stopped.items);
    free(pause->blocked.items);
    pause->stopped = pause->blocked = (pid_list){0};
}
