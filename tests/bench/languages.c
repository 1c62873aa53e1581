/*
 * Tracing overhead for a CPU-bound program. Benchmarks: default, exact. Two processes do the same work in
 * batches, one traced and one not. They run concurrently, since the default mode adapts to a process's load.
 * memray is measured if the python3 in PATH has it, as under `make bench-memray`.
 */
/* workloads: Busy.class */
#include <glob.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

#define PYTHON "/usr/bin/python3"
/* The default mode measures overhead for a few seconds before it switches. This also covers JIT warm-up. */
constexpr double WARM_UP_S = 10.0;

struct program {
    struct child *child;
    pid_t pid;
};

/* Skips any other output of a wrapper command. */
static pid_t wait_for_reply(struct child *child) {
    for (const char *line; (line = child_read_line(child));)
        if (text_starts_with(line, "reply "))
            return (pid_t)strtol(line + strlen("reply "), nullptr, 10);
    fail_test("the target exited without a reply%s", children_describe());
}

static struct program start_program(const char *const *command) {
    struct child *child = child_start(command, nullptr);
    return (struct program){child, wait_for_reply(child)};
}

/* Pins the program's threads to allowed CPU number cpu_index (0 or 1). */
static void pin_to_cpu(struct program program, int cpu_index) {
    cpu_set_t allowed, one = {0};
    glob_t threads;
    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0 || CPU_COUNT(&allowed) < 2 ||
        glob(format_string("/proc/%d/task/*", program.pid), 0, nullptr, &threads) != 0)
        fail_test("requires 2 CPUs and a running process %d", program.pid);
    for (size_t cpu = 0; cpu_index >= 0; cpu++)
        if (CPU_ISSET(cpu, &allowed) && cpu_index-- == 0)
            CPU_SET(cpu, &one);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        (void)sched_setaffinity(parse_pid(strrchr(threads.gl_pathv[i], '/') + 1), sizeof(one), &one);
    globfree(&threads);
}

static double measure_cpu_ratio(struct program control, struct program traced, int control_cpu) {
    pin_to_cpu(control, control_cpu);
    pin_to_cpu(traced, !control_cpu);
    double control_s = get_cpu_seconds(control.pid), traced_s = get_cpu_seconds(traced.pid);
    child_write(control.child, "\n");
    child_write(traced.child, "\n");
    (void)wait_for_reply(control.child);
    (void)wait_for_reply(traced.child);
    return (get_cpu_seconds(traced.pid) - traced_s) / (get_cpu_seconds(control.pid) - control_s);
}

/* Swaps the two CPUs, since virtual CPUs can differ in speed by more than the overhead. */
static double measure_overhead(struct program control, struct program traced) {
    return (sqrt(measure_cpu_ratio(control, traced, 0) * measure_cpu_ratio(control, traced, 1)) - 1) * 100;
}

static double measure_median_overhead(struct program control, struct program traced, int count) {
    series percents = {0};
    for (int i = 0; i < count; i++)
        array_push(&percents, measure_overhead(control, traced));
    double median = series_get_median(&percents);
    free(percents.items);
    return median;
}

static void finish_program(struct program program) {
    child_close_input(program.child);
    (void)child_wait(program.child);
}

/* Returns the added CPU time in percent, and stops the traced program. */
static double measure_slowdown(const char *const *untraced, struct program traced) {
    struct program control = start_program(untraced);
    (void)measure_overhead(control, traced);
    double percent = measure_median_overhead(control, traced, 7);
    finish_program(control);
    finish_program(traced);
    return percent;
}

static void measure_default(const char *title, const char *const *command) {
    struct program control = start_program(command), traced = start_program(command);
    struct child *tracer =
        tracer_start(ARGS("-f", "json", "-i", "1h", "--top", "1", "-p", format_string("%d", traced.pid)));
    for (double warm_up_end = get_wall_seconds() + WARM_UP_S; get_wall_seconds() < warm_up_end;)
        (void)measure_overhead(control, traced);
    (void)tracer_request_report(tracer);
    double percent = measure_median_overhead(control, traced, 301);
    const json_t *process = report_get_process(tracer_stop(tracer), traced.pid);
    finish_program(control);
    finish_program(traced);
    print_target(
        format_string("the default, %s, by %s", title, json_get_string(process, "backend")),
        format_string("%.1f%% slower, %.1f%% reported", percent, json_get_real(process, "overhead_percent")),
        "5%", percent <= 5);
}

static double measure_wrapped(const char *const *wrapper, const char *const *command) {
    return measure_slowdown(command, start_program(args_join(wrapper, command)));
}

static void measure_exact(const char *title, const char *const *arguments) {
    const char *const *command = args_join(ARGS(PYTHON), arguments);
    struct program program = start_program(command);
    struct child *tracer =
        tracer_attach(program.pid, ARGS("--top", "1", "--patch", "always", "--sample", "0"));
    double unfreed_percent = measure_slowdown(command, program);
    long long dropped = json_get_integer(tracer_read_final_report(tracer), "dropped.events");
    double heaptrack_percent = measure_wrapped(
        ARGS("env", "PYTHONMALLOC=malloc", require_program("heaptrack"), "-o", get_temp_path("heaptrack")),
        command);
    print_target(format_string("every object, %s", title),
                 format_string("%.0f%% slower, %lld dropped", unfreed_percent, dropped),
                 format_string("heaptrack's %.0f%%", heaptrack_percent),
                 unfreed_percent < heaptrack_percent && !dropped);

    if (child_run(ARGS("sh", "-c", "python3 -m memray --version"), nullptr)->status != 0)
        return;
    const char *const *memray = ARGS("python3", "-m", "memray", "run", "-q", "-f", "--native",
                                     "--trace-python-allocators", "-o", get_temp_path("memray"));
    printf(
        "  memray, with native frames: %.0f%% slower\n",
        measure_slowdown(args_join(ARGS("python3"), arguments), start_program(args_join(memray, arguments))));
}

int main(int argc, char **argv) {
    const char *script = get_source_path("tests/workloads/busy.py");
    if (is_benchmark_selected(argc, argv, "default")) {
        measure_default("python3", ARGS(PYTHON, script, "thread"));
        measure_default("java", ARGS(require_program("java"), "-XX:+UseSerialGC", "-cp",
                                     get_build_path("workloads/java"), "Busy"));
    }
    if (is_benchmark_selected(argc, argv, "exact")) {
        measure_exact("python3's main thread", ARGS(script));
        measure_exact("another thread", ARGS(script, "thread"));
    }
    return 0;
}
