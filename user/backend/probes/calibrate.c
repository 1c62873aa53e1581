#include "backend/probes/calibrate.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "arch/calibration_target.h"
#include "backend/event_source_private.h"
#include "base/clock.h"
#include "proc/maps.h"

constexpr int ROUNDS = 5;
constexpr int CALLS = 24;

/* Copying into the ring buffer runs at about 10 GB/s; calibration stacks are too small to measure that. */
constexpr double BYTE_NS = 0.1;
/* Cost per additional traced process, fitted over 16 to 128 on Linux 7.3. Too slow to measure at startup. */
constexpr double FOREIGN_HIT_NS = 50.0;

struct timings {
    double emulated, stepped, returning, sending;
};

/* Returns the fastest round's time per call, since interruptions only add time. */
static double time_calls(uint64_t (*function)(uint64_t), uint64_t argument) {
    uint64_t best = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t start = clock_now_ns();
        for (int i = 0; i < CALLS; i++)
            (void)function(argument);
        uint64_t elapsed_ns = clock_now_ns() - start;
        best = MIN_OF(best, elapsed_ns);
    }
    return (double)best / CALLS;
}

/* Runs in the fork of a multithreaded process, so it may only make system calls. */
static _Noreturn void run_child(int channel) {
    char start_byte;
    /* Close inherited descriptors, which would keep another trace's links open. */
    (void)close_range(0, (unsigned)channel - 1, 0);
    (void)close_range((unsigned)channel + 1, ~0U, 0);
    if (read(channel, &start_byte, 1) == 1) {
        /* calibration_returning(0) is a failed allocation, and sends nothing. */
        struct timings timings = {time_calls(calibration_emulated, 0), time_calls(calibration_stepped, 0),
                                  time_calls(calibration_returning, 0),
                                  time_calls(calibration_returning, 16)};
        (void)calibration_emulated(16); /* frees that block */
        (void)!write(channel, &timings, sizeof(timings));
    }
    for (;;)
        (void)syscall(SYS_exit_group, 0);
}

static int probe_child(struct event_source *source, pid_t child, struct links **links, struct error *error) {
    const struct {
        uint64_t (*function)(uint64_t);
        union probe_cookie cookie;
    } functions[] = {
        {calibration_emulated, {.kind = CALL_RELEASE, .pointer = 1}},
        {calibration_stepped, {.kind = CALL_RELEASE, .pointer = 1}},
        {calibration_returning, {.kind = CALL_ALLOCATE, .size = 1}},
        {calibration_returning_exit, {.role = PROBE_EXIT}},
    };
    scoped(maps_free) struct maps *maps = nullptr;
    const struct mapping *code =
        maps_read(child, &maps) == 0 ? maps_find(maps, (uintptr_t)calibration_emulated) : nullptr;
    /* In the portable archive, /proc/self/exe is the dynamic loader. */
    auto_close int self =
        code ? open(getauxval(AT_BASE) ? "/proc/self/exe" : code->path, O_RDONLY | O_CLOEXEC) : -1;
    if (self < 0)
        return error_set(error, -ENOENT,
                         "/proc does not list the calibration process; mount /proc for this PID namespace");

    struct probe_point points[COUNT_OF(functions)];
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        points[i] = (struct probe_point){(uintptr_t)functions[i].function - code->start + code->offset,
                                         functions[i].cookie};
    const struct probe_set set = {self, "the unfreed executable", {points, COUNT_OF(points), 0}, 0};
    const struct traced_entry traced = {.instance = CALIBRATION_INSTANCE, .flags = TRACE_HEAP};
    int status = event_source_add_process(source, child, &traced);
    if (status < 0)
        return error_set(error, status, "cannot trace the calibration process: %s", strerror(-status));
    return links_new(source->programs, &set, (struct link_scope){.pid = child, .thread = child}, links,
                     error);
}

static int measure_timings(struct event_source *source, struct closer *closer, pid_t child, int channel,
                           struct timings *timings, struct error *error) {
    struct links *links = nullptr;
    int status = probe_child(source, child, &links, error);
    if (status == 0 && (send(channel, "", 1, MSG_NOSIGNAL) != 1 ||
                        TEMP_FAILURE_RETRY(read(channel, timings, sizeof(*timings))) != sizeof(*timings)))
        status = error_set(error, -EPROTO, "the calibration process exited under uprobes without a result");
    (void)shutdown(channel, SHUT_RDWR);
    (void)TEMP_FAILURE_RETRY(waitpid(child, nullptr, __WALL));
    closer_enqueue(closer, links);
    return status;
}

int calibrate_probes(struct event_source *source, struct closer *closer, struct calibration *calibration,
                     struct error *error) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0)
        return error_set(error, -errno, "cannot create a socket pair: %s", strerror(errno));
    auto_close int parent_socket = pair[0];
    /* Fork without an exit signal, so that no other wait() reaps the child. */
    pid_t child = (pid_t)syscall(SYS_clone, 0, nullptr, nullptr, nullptr, 0);
    if (child == 0)
        run_child(pair[1]);
    int status =
        child < 0 ? error_set(error, -errno, "cannot fork the calibration process: %s", strerror(errno)) : 0;
    (void)close(pair[1]);

    struct timings timings = {0};
    if (status == 0)
        status = measure_timings(source, closer, child, parent_socket, &timings, error);
    if (status < 0)
        return status;
    *calibration = (struct calibration){
        .hit_ns = timings.emulated,
        .step_ns = fmax(timings.stepped - timings.emulated, 0),
        .return_ns = fmax(timings.returning - timings.emulated, 0),
        .stack_ns = fmax(timings.sending - timings.returning, 0),
    };
    return 0;
}

double calibration_estimate_probe_ns(const struct calibration *calibration, const struct probe_usage *usage) {
    /* Calibration runs with warm caches and no interpreter frames, so use the measured time if larger. */
    double stacks_ns =
        fmax((double)usage->stacks * calibration->stack_ns + (double)usage->stack_bytes * BYTE_NS,
             (double)usage->stack_ns);
    return (double)usage->hits * calibration->hit_ns + (double)usage->stepped * calibration->step_ns +
           (double)usage->returns * calibration->return_ns + stacks_ns +
           (double)usage->foreign_hits * FOREIGN_HIT_NS;
}

/* The tracepoints around the call, and those of its munmap, take about as long as a breakpoint. */
double calibration_estimate_mapping_ns(const struct calibration *calibration,
                                       const struct probe_usage *usage) {
    return (double)usage->mapping_ns + (double)usage->mappings * calibration->hit_ns;
}
