/*
 * usage: concurrency MINUTES SEED
 * In a guest, several tracers attach, switch back end, detach and are killed at random times. SEED determines
 * each tracer's sequence of targets, options and delays, but not how they interleave.
 */
/* workloads: soak_threads */
#include <bpf/bpf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "soak/kernel_log.h"
#include "support/bpf_objects.h"
#include "support/code_hash.h"
#include "support/environment.h"
#include "support/rng.h"
#include "support/tracer.h"

constexpr size_t TRACER_COUNT = 4;
constexpr double MAX_TRACE_S = 20;
static const char *const target_variants[] = {"glibc", "glibc", "jemalloc"};
constexpr size_t TARGET_COUNT = COUNT_OF(target_variants);

enum trace_state {
    TRACE_IDLE,
    TRACE_LOADING, /* its BPF programs, which is most of the start-up and does not affect the target */
    TRACE_ATTACHING,
    TRACE_RUNNING,
    TRACE_DETACHING
};
static const char *const state_names[] = {"idle", "loading", "attaching", "tracing", "detaching"};

struct target {
    struct workload *workload;
    uint64_t code_hash; /* before the first trace */
    uint64_t deadline_ns;
    long fork_count;
};

/* Runs one tracer after another. */
struct tracer_slot {
    struct rng rng;
    struct child *tracer;
    enum trace_state state;
    enum trace_state kill_state; /* the state in which to send SIGKILL; TRACE_IDLE for none */
    double kill_fraction;        /* of that state's expected duration */
    double trace_s;
    uint64_t state_start_ns, deadline_ns;
    bool is_killed;
};

struct soak {
    struct target targets[TARGET_COUNT];
    struct tracer_slot slots[TRACER_COUNT];
    uint64_t start_ns;
    double attach_s, detach_s; /* the most recent durations */
    unsigned attach_count, switch_count, detach_count, rejection_count;
    unsigned kill_counts[TRACE_DETACHING + 1];
};

static double get_elapsed_seconds(uint64_t start_ns) {
    return (double)(clock_now_ns() - start_ns) / NS_PER_S;
}

static void log_event(const struct soak *soak, const struct tracer_slot *slot, const char *text) {
    printf("%7.1f s  tracer %d: %s\n", get_elapsed_seconds(soak->start_ns), slot->tracer->pid, text);
}

static void set_state(struct tracer_slot *slot, enum trace_state state) {
    slot->state = state;
    slot->state_start_ns = clock_now_ns();
    slot->deadline_ns = get_deadline_ns();
}

static void start_tracer(struct soak *soak, struct tracer_slot *slot) {
    static const char *const modes[] = {"--patch=auto",  "--patch=auto",   "--patch=auto",
                                        "--patch=never", "--patch=always", "--fast"};
    const char *mode = modes[rng_next_below(&slot->rng, COUNT_OF(modes))];
    pid_t pid = soak->targets[rng_next_below(&slot->rng, TARGET_COUNT)].workload->pid;
    const char *const *options = args_join(ARGS("-p", format_string("%d", pid), mode), nullptr);
    static const char *const optional_options[] = {"--follow", "--sample=4K", "--scan", "--interval=1s"};
    for (size_t i = 0; i < COUNT_OF(optional_options); i++)
        if (rng_next_bool(&slot->rng, 0.3))
            options = args_join(options, ARGS(optional_options[i]));
    slot->kill_state =
        rng_next_bool(&slot->rng, 0.5) ? TRACE_IDLE : TRACE_ATTACHING + rng_next_below(&slot->rng, 3);
    slot->kill_fraction = rng_next_uniform(&slot->rng, 0, 1);
    slot->trace_s = rng_next_uniform(&slot->rng, 0, MAX_TRACE_S);
    slot->is_killed = false;
    /* Without an overhead limit, --patch=auto never switches; with one, the other modes may stop tracing the
     * heap. */
    if (strcmp(mode, "--patch=auto") != 0)
        options = args_join(options, ARGS("--max-overhead=none"));
    slot->tracer = child_start(
        args_join(ARGS(get_unfreed_path(), "-o", "/dev/null", "--ring-size=8M"), options), nullptr);
    set_state(slot, TRACE_LOADING);

    const char *text = "started with";
    for (const char *const *option = options; *option; option++)
        text = format_string("%s %s", text, *option);
    log_event(soak, slot, text);
}

/* A tracer may exit with status 1 before it attaches, because another one holds or has patched its target. */
static void handle_tracer_exit(struct soak *soak, struct tracer_slot *slot) {
    const struct child *tracer = slot->tracer;
    if (strstr(tracer->err.text, "probe overhead exceeds")) {
        soak->switch_count++;
        log_event(soak, slot, "had switched from probes to inline hooks");
    }
    if (slot->is_killed && tracer->status == 128 + SIGKILL) {
        soak->kill_counts[slot->state]++;
        log_event(soak, slot, format_string("killed while %s", state_names[slot->state]));
    } else if (slot->state == TRACE_DETACHING && tracer->status == 0) {
        soak->detach_count++;
        soak->detach_s = get_elapsed_seconds(slot->state_start_ns);
        log_event(soak, slot, "detached");
    } else if (slot->state <= TRACE_ATTACHING && tracer->status == 1) {
        soak->rejection_count++;
        log_event(soak, slot, format_string("rejected: %.*s", (int)tracer->err.size - 1, tracer->err.text));
    } else {
        fail_test("tracer %d exited with status %d while %s; stderr:\n%s", tracer->pid, tracer->status,
                  state_names[slot->state], tracer->err.text);
    }
    set_state(slot, TRACE_IDLE);
}

/* Returns the time after the start of slot->kill_state at which to send SIGKILL. */
static double get_kill_delay_seconds(const struct soak *soak, const struct tracer_slot *slot) {
    if (slot->kill_state == TRACE_ATTACHING)
        return slot->kill_fraction * soak->attach_s;
    return slot->kill_fraction * (slot->kill_state == TRACE_RUNNING ? slot->trace_s : soak->detach_s);
}

static bool has_loaded_programs(const struct child *tracer) {
    return child_find_thread(tracer, "unfreed-ring") != 0;
}

static void advance_tracer(struct soak *soak, struct tracer_slot *slot) {
    const struct child *tracer = slot->tracer;
    if (slot->state == TRACE_LOADING && has_loaded_programs(tracer)) {
        log_event(soak, slot, "loaded its BPF programs");
        set_state(slot, TRACE_ATTACHING);
    }
    if (slot->state == TRACE_ATTACHING && strstr(tracer->err.text, "unfreed: tracing ")) {
        soak->attach_count++;
        soak->attach_s = get_elapsed_seconds(slot->state_start_ns);
        log_event(soak, slot, "attached");
        set_state(slot, TRACE_RUNNING);
    }
    double elapsed_s = get_elapsed_seconds(slot->state_start_ns);
    if (tracer->has_exited) {
        handle_tracer_exit(soak, slot);
    } else if (clock_now_ns() > slot->deadline_ns) {
        fail_test("tracer %d timed out after %.0f s while %s; stderr:\n%s\nkernel stacks:\n%s", tracer->pid,
                  elapsed_s, state_names[slot->state], tracer->err.text,
                  child_run(ARGS("sh", "-c", "cat /proc/$0/task/*/stack", format_string("%d", tracer->pid)),
                            nullptr)
                      ->out.text);
    } else if (slot->state == slot->kill_state && elapsed_s >= get_kill_delay_seconds(soak, slot)) {
        child_signal(tracer, SIGKILL);
        slot->is_killed = true;
    } else if (slot->state == TRACE_RUNNING && !slot->is_killed && elapsed_s >= slot->trace_s) {
        child_signal(tracer, SIGINT);
        set_state(slot, TRACE_DETACHING);
    }
}

static void request_progress(struct target *target) {
    workload_send(target->workload, "wait_for_progress");
    target->deadline_ns = get_deadline_ns();
}

/* Fails if the target has exited, or if any of its threads has stopped making progress. */
static void check_target(struct target *target) {
    struct child *child = target->workload->child;
    /* The control socket closes before the exit status is available. */
    if (recv(target->workload->control_fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 0)
        (void)child_wait(child);
    if (child->has_exited)
        fail_test("target %d exited with status %d; stderr:\n%s", child->pid, child->status, child->err.text);
    if (children_poll(target->workload->control_fd, 0)) {
        target->fork_count = workload_receive(target->workload);
        request_progress(target);
    } else if (clock_now_ns() > target->deadline_ns) {
        fail_test("a thread of target %d timed out; thread states:\n%s", child->pid,
                  child_check_output(ARGS("sh", "-c", "ps -eLo pid,ppid,stat,wchan:32,comm | uniq -c")));
    }
}

/* Returns how often the kernel has run the tracer's multi-uprobe program. */
static uint64_t get_multi_run_count(const struct child *tracer) {
    bpf_handles handles = {0};
    bpf_objects_list(tracer->pid, &handles);
    uint64_t run_count = 0;
    for (size_t i = 0; i < handles.count; i++) {
        if (handles.items[i].open_by_id != bpf_prog_get_fd_by_id)
            continue;
        auto_close int fd = bpf_prog_get_fd_by_id(handles.items[i].id);
        struct bpf_prog_info info = {};
        uint32_t size = sizeof(info);
        if (bpf_obj_get_info_by_fd(fd, &info, &size) == 0 && strcmp(info.name, "handle_multi") == 0)
            run_count = info.run_cnt;
    }
    free(handles.items);
    return run_count;
}

static void require_multi_links(pid_t pid) {
    auto_close int statistics_fd = bpf_enable_stats(BPF_STATS_RUN_TIME);
    if (statistics_fd < 0)
        fail_test("cannot enable BPF statistics: %s", strerror(-statistics_fd));
    struct child *tracer = tracer_attach(pid, ARGS("--ring-size=8M"));
    uint64_t run_count = 0;
    for (uint64_t deadline_ns = get_deadline_ns(); !run_count && clock_now_ns() < deadline_ns;) {
        children_poll(-1, 500);
        run_count = get_multi_run_count(tracer);
    }
    if (run_count == 0)
        fail_test("multi-uprobe links are not in use: the BPF program handle_multi never ran");
    printf("multi-uprobe links are in use: handle_multi ran %lu times\n", run_count);
    tracer_stop(tracer);
}

static void run_tracers(struct soak *soak, double duration_s, int log_fd) {
    soak->start_ns = clock_now_ns();
    for (size_t i = 0; i < TARGET_COUNT; i++)
        request_progress(&soak->targets[i]);
    for (bool is_active = true; is_active;) {
        children_poll(-1, 50);
        kernel_log_check(log_fd);
        for (size_t i = 0; i < TARGET_COUNT; i++)
            check_target(&soak->targets[i]);
        is_active = get_elapsed_seconds(soak->start_ns) < duration_s;
        bool may_start = is_active;
        for (struct tracer_slot *slot = soak->slots; slot < soak->slots + TRACER_COUNT; slot++) {
            if (slot->state != TRACE_IDLE)
                advance_tracer(soak, slot);
            else if (may_start)
                start_tracer(soak, slot);
            is_active |= slot->state != TRACE_IDLE;
        }
    }
}

/* One more trace must succeed, and remove whatever the killed tracers left in the targets' code. */
static void finish_targets(struct soak *soak) {
    const char *const *options = args_join(ARGS("--ring-size=8M"), nullptr);
    for (size_t i = 1; i < TARGET_COUNT; i++)
        options = args_join(options, ARGS("-p", format_string("%d", soak->targets[i].workload->pid)));
    tracer_stop(tracer_attach(soak->targets[0].workload->pid, options));
    for (struct target *target = soak->targets; target < soak->targets + TARGET_COUNT; target++) {
        struct workload *workload = target->workload;
        if (hash_process_code(workload->pid) != target->code_hash)
            fail_test("the code of target %d differs from its original after the last trace", workload->pid);
        (void)workload_receive(workload);
        target->fork_count = workload_run_step(workload, "wait_for_progress");
        workload_finish(workload);
    }
}

static void print_and_check_counts(const struct soak *soak) {
    const unsigned *kills = soak->kill_counts;
    unsigned kill_count = kills[TRACE_ATTACHING] + kills[TRACE_RUNNING] + kills[TRACE_DETACHING];
    long fork_count = 0;
    for (size_t i = 0; i < TARGET_COUNT; i++)
        fork_count += soak->targets[i].fork_count;
    printf("%u attaches, %u switches, %u detaches, %u kills (%u attaching, %u tracing, %u detaching), "
           "%u rejections, %ld forks\n",
           soak->attach_count, soak->switch_count, soak->detach_count, kill_count, kills[TRACE_ATTACHING],
           kills[TRACE_RUNNING], kills[TRACE_DETACHING], soak->rejection_count, fork_count);
    if (!soak->attach_count || !soak->switch_count || !soak->detach_count || !kill_count)
        fail_test("expected at least one attach, switch, detach and kill");
}

int main(int argc, char **argv) {
    require_guest();
    double minutes = argc == 3 ? strtod(argv[1], nullptr) : 0;
    if (minutes <= 0)
        fail_test("usage: concurrency MINUTES SEED; MINUTES must be positive");
    struct rng rng = {strtoull(argv[2], nullptr, 10)};
    (void)setvbuf(stdout, nullptr, _IOLBF, 0);
    printf("seed %lu, %g minutes, %ld CPUs, Linux %s", rng.state, minutes, sysconf(_SC_NPROCESSORS_ONLN),
           read_file("/proc/sys/kernel/osrelease"));
    auto_close int log_fd = kernel_log_open();

    static struct soak soak = {.attach_s = 1, .detach_s = 1};
    for (size_t i = 0; i < TRACER_COUNT; i++)
        soak.slots[i].rng.state = rng_next_u64(&rng);
    for (size_t i = 0; i < TARGET_COUNT; i++) {
        struct workload *workload = workload_start("soak_threads", target_variants[i]);
        long thread_count = workload_run_step(workload, "start_threads %u", (unsigned)rng_next_u64(&rng));
        soak.targets[i] =
            (struct target){.workload = workload, .code_hash = hash_process_code(workload->pid)};
        printf("target %d: %s, %ld threads\n", workload->pid, target_variants[i], thread_count);
    }
    require_multi_links(soak.targets[0].workload->pid);
    run_tracers(&soak, minutes * 60, log_fd);
    finish_targets(&soak);
    kernel_log_check(log_fd);
    print_and_check_counts(&soak);
    return EXIT_SUCCESS;
}
