/*
 * The overhead of unfreed and of comparable tools. Benchmarks: loop, sqlite3, python3, redis.
 *
 * BENCH_TOOLS selects tools by key, and BENCH_ROUNDS sets the number of rounds.
 *
 * Tools run sequentially, because the kernel runs every tool's handlers at a shared probe site. In each round
 * two new processes do the same work in short alternating repeats, one with the tool and one without, so that
 * drift in the machine's speed cancels out.
 */
/* workloads: loop */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/environment.h"
#include "support/measure.h"
#include "support/memleak.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int ROUNDS = 5;
constexpr int LOOP_PAIRS = 1000; /* per unit of work and thread */
constexpr double MIN_REPEAT_S = 0.02;

struct target {
    pid_t pid, tracer; /* tracer is unfreed's PID, or 0 */
    struct child *child;
    struct workload *workload;
    const char *socket;
};

struct scenario {
    const char *name, *title;
    const char *variant; /* the allocator variant */
    int threads;         /* loop thread count; 0 for a real program */
    const char *const *environment;
    /* wrapper is prepended to the target's command line. */
    struct target (*start)(const struct scenario *scenario, const char *const *wrapper,
                           const char *const *environment);
    void (*run_work)(const struct scenario *scenario, struct target *target, long units);
};

static struct target start_loop(const struct scenario *scenario, const char *const *wrapper,
                                const char *const *environment) {
    struct workload *workload = workload_new("loop", scenario->variant);
    workload->argv = args_join(wrapper, workload->argv);
    workload->environment = environment;
    workload_spawn(workload);
    return (struct target){.pid = workload->pid, .child = workload->child, .workload = workload};
}

static void run_loop(const struct scenario *scenario, struct target *target, long units) {
    workload_run_step(target->workload, "run_pairs %d %ld", scenario->threads, units * LOOP_PAIRS);
}

/* Skips any other output of a wrapper command. */
static long wait_for_reply(struct child *child) {
    for (const char *line; (line = child_read_line(child));)
        if (strncmp(line, "reply ", 6) == 0)
            return strtol(line + 6, nullptr, 10);
    fail_test("the target exited without a reply%s", children_describe());
}

static struct target start_sqlite(const struct scenario *scenario, const char *const *wrapper,
                                  const char *const *environment) {
    (void)scenario;
    const char *const *command = ARGS(require_program("sqlite3"), "-bail", "-init", "/dev/null", ":memory:");
    struct child *child =
        child_start(args_join(wrapper, command), &(struct child_options){.environment = environment});
    child_write(child, ".shell echo reply $PPID\n");
    return (struct target){.pid = (pid_t)wait_for_reply(child), .child = child};
}

static void run_sqlite(const struct scenario *scenario, struct target *target, long units) {
    (void)scenario;
    for (long i = 0; i < units; i++)
        child_write(
            target->child,
            "create table t(id integer primary key, name text, bucket int); create index i on t(name);\n"
            "insert into t select value, printf('name-%d', value * 7919 % 10007), value % 50 "
            "from generate_series(1, 4000);\n"
            "update t set name = upper(name) where id % 3 = 0;\n"
            "select count(*) from (select group_concat(name) from t group by bucket); drop table t;\n");
    child_write(target->child, "select 'reply 0';\n");
    wait_for_reply(target->child);
}

static struct target start_python(const struct scenario *scenario, const char *const *wrapper,
                                  const char *const *environment) {
    (void)scenario;
    const char *script = get_temp_path("load.py");
    write_file(
        script,
        "import json, os, sys\n"
        "print('reply', os.getpid(), flush=True)\n"
        "for line in sys.stdin:\n"
        "    for _ in range(int(line)):\n"
        "        rows = [{'id': i, 'name': f'user-{i}', 'tags': [i % 7, i * 0.5]} for i in range(1000)]\n"
        "        sorted(json.loads(json.dumps(rows)), key=lambda row: row['name'])\n"
        "    print('reply 0', flush=True)\n");
    struct child *child = child_start(args_join(wrapper, ARGS("/usr/bin/python3", script)),
                                      &(struct child_options){.environment = environment});
    return (struct target){.pid = (pid_t)wait_for_reply(child), .child = child};
}

static void run_python(const struct scenario *scenario, struct target *target, long units) {
    (void)scenario;
    child_write(target->child, format_string("%ld\n", units));
    wait_for_reply(target->child);
}

static struct target start_redis(const struct scenario *scenario, const char *const *wrapper,
                                 const char *const *environment) {
    (void)scenario;
    static int servers;
    const char *socket = get_temp_path(format_string("redis-%d", servers++)), *key = "process_id:", *found;
    const char *const *command = ARGS(require_program("redis-server"), "--port", "0", "--unixsocket", socket,
                                      "--save", "", "--dir", get_temp_path(""));
    struct child *child =
        child_start(args_join(wrapper, command), &(struct child_options){.environment = environment});
    wait_until((found = strstr(child_run(ARGS("redis-cli", "-s", socket, "info"), nullptr)->out.text, key)));
    return (struct target){.pid = parse_pid(found + strlen(key)), .child = child, .socket = socket};
}

static void run_redis(const struct scenario *scenario, struct target *target, long units) {
    (void)scenario;
    child_check_output(ARGS("redis-benchmark", "-s", target->socket, "-q", "-c", "10", "-P", "16", "-r",
                            "1000", "-d", "100", "-t", "set,get,lpush,lpop", "-n",
                            format_string("%ld", units * 1600)));
}

static void stop_target(struct target *target) {
    if (target->workload)
        workload_finish(target->workload);
    if (target->socket)
        (void)kill(target->pid, SIGTERM);
    child_close_input(target->child);
    child_wait(target->child);
}

enum tool {
    HOOK,
    EXACT,
    SAMPLED,
    FAST,
    MEMLEAK,
    HEAPTRACK,
    JEMALLOC_PROFILER,
    TOOL_COUNT
};

static const struct {
    const char *key, *name;
    int repeats; /* a low overhead needs more repeats to be measurable above the noise */
    const char *const *options;
} tools[TOOL_COUNT] = {
    [HOOK] = {"hooks", "unfreed, exact, hooks", 21, ARGS("--patch", "always", "--sample", "0")},
    [EXACT] = {"probes", "unfreed, exact, probes", 7, ARGS("--patch", "never", "--sample", "0")},
    [SAMPLED] = {"sampled", "unfreed --sample 512K", 7, ARGS("--patch", "never", "--sample", "512K")},
    [FAST] = {"fast", "unfreed --fast", 51, ARGS("--fast")},
    [MEMLEAK] = {"memleak", "memleak-bpfcc", 7, nullptr},
    [HEAPTRACK] = {"heaptrack", "heaptrack", 7, nullptr},
    [JEMALLOC_PROFILER] = {"jemalloc", "jemalloc's profiler", 51, nullptr},
};

/* Seconds per unit of work. */
struct cost {
    double cpu, wall, tracer_cpu;
};

static struct cost measure_work(const struct scenario *scenario, struct target *target, long units) {
    double tracer = target->tracer ? get_cpu_seconds(target->tracer) : 0;
    double cpu = get_cpu_seconds(target->pid), wall = get_wall_seconds();
    scenario->run_work(scenario, target, units);
    return (struct cost){(get_cpu_seconds(target->pid) - cpu) / (double)units,
                         (get_wall_seconds() - wall) / (double)units,
                         target->tracer ? (get_cpu_seconds(target->tracer) - tracer) / (double)units : 0};
}

/* Returns the units of work that take at least MIN_REPEAT_S. Also warms up the target and the tool. */
static long calibrate_units(const struct scenario *scenario, struct target *target) {
    long units = 1;
    measure_work(scenario, target, units);
    while (measure_work(scenario, target, units).cpu * (double)units < MIN_REPEAT_S)
        units *= 2;
    return units;
}

/* For the loop, nanoseconds added per malloc/free pair; for a program, its slowdown in percent. */
struct result {
    series untraced, cpu, wall;
    series total_cpu; /* includes unfreed's own CPU time */
    long long dropped, truncated;
};

static void compare_with_control(const struct scenario *scenario, struct target *control,
                                 struct target *target, int repeats, struct result *result) {
    const double ns_per_pair = 1e9 / LOOP_PAIRS;
    long control_units = calibrate_units(scenario, control), units = calibrate_units(scenario, target);
    /* Uses equal unit counts where possible, so that the fixed cost of a repeat also cancels out. */
    if (control_units <= 2 * units)
        control_units = units;
    series untraced = {0}, cpu = {0}, wall = {0}, total_cpu = {0};
    for (int i = 0; i < repeats; i++) {
        struct cost control_cost = measure_work(scenario, control, control_units);
        struct cost traced_cost = measure_work(scenario, target, units);
        if (scenario->threads) {
            array_push(&untraced, control_cost.cpu * ns_per_pair / scenario->threads);
            array_push(&cpu, (traced_cost.cpu - control_cost.cpu) * ns_per_pair / scenario->threads);
            array_push(&total_cpu, (traced_cost.cpu + traced_cost.tracer_cpu - control_cost.cpu) *
                                       ns_per_pair / scenario->threads);
            array_push(&wall, (traced_cost.wall - control_cost.wall) * ns_per_pair);
        } else {
            array_push(&untraced, control_cost.cpu * 1e3);
            array_push(&cpu, (traced_cost.cpu / control_cost.cpu - 1) * 100);
            array_push(&total_cpu, ((traced_cost.cpu + traced_cost.tracer_cpu) / control_cost.cpu - 1) * 100);
            array_push(&wall, (traced_cost.wall / control_cost.wall - 1) * 100);
        }
    }
    array_push(&result->untraced, series_get_median(&untraced));
    array_push(&result->cpu, series_get_median(&cpu));
    array_push(&result->total_cpu, series_get_median(&total_cpu));
    array_push(&result->wall, series_get_median(&wall));
}

static void run_round(const struct scenario *scenario, enum tool tool, struct result *result) {
    const char *const *common = scenario->environment, *const *tool_environment = nullptr,
                      *const *wrapper = nullptr;
    if (tool == HEAPTRACK)
        wrapper = args_join(ARGS(require_program("heaptrack")), ARGS("-o", get_temp_path("heaptrack")));
    if (tool == JEMALLOC_PROFILER) {
        common = args_join(common, ARGS("LD_PRELOAD=libjemalloc.so.2"));
        tool_environment = args_join(tool_environment, ARGS("MALLOC_CONF=prof:true"));
    }
    struct target control = scenario->start(scenario, nullptr, common);
    struct target target = scenario->start(scenario, wrapper, args_join(common, tool_environment));
    struct child *memleak = tool == MEMLEAK ? memleak_attach(target.pid) : nullptr, *tracer = nullptr;
    if (tools[tool].options)
        tracer = tracer_attach(target.pid, args_join(ARGS("--top", "1"), tools[tool].options));
    target.tracer = tracer ? tracer->pid : 0;

    compare_with_control(scenario, &control, &target, tools[tool].repeats, result);

    if (memleak)
        memleak_stop(memleak);
    if (tracer) {
        json_t *report = tracer_stop(tracer);
        result->dropped += json_get_integer(report, "dropped.events");
        result->truncated += json_get_integer(report, "dropped.stacks");
    }
    stop_target(&control);
    stop_target(&target);
}

static bool is_tool_selected(enum tool tool) {
    const char *configured = getenv("BENCH_TOOLS");
    return !configured || strstr(configured, tools[tool].key);
}

static const char *get_skip_reason(const struct scenario *scenario, enum tool tool) {
    bool on_jemalloc = strcmp(scenario->variant, "jemalloc") == 0;
    if (tool == MEMLEAK && on_jemalloc)
        return "does not attach to jemalloc";
    if (tool == JEMALLOC_PROFILER && scenario->threads && !on_jemalloc)
        return "see the loop on jemalloc";
    return nullptr;
}

static void run_scenario(const struct scenario *scenario, struct result results[TOOL_COUNT]) {
    const char *configured = getenv("BENCH_ROUNDS");
    for (long round = configured ? strtol(configured, nullptr, 10) : ROUNDS; round > 0; round--)
        for (enum tool tool = 0; tool < TOOL_COUNT; tool++)
            if (is_tool_selected(tool) && !get_skip_reason(scenario, tool))
                run_round(scenario, tool, &results[tool]);

    const char *unit = scenario->threads ? "ns added" : "% slower";
    printf("\n%s: median (range)\n  %-24s %-26s %-28s %-26s with the tracer's CPU time\n", scenario->title,
           "", scenario->threads ? "untraced, ns per pair" : "untraced, ms per unit",
           format_string("%s, its CPU time", unit), format_string("%s, wall clock", unit));
    for (enum tool tool = 0; tool < TOOL_COUNT; tool++) {
        struct result *result = &results[tool];
        if (!is_tool_selected(tool))
            continue;
        printf("  %-24s ", tools[tool].name);
        if (get_skip_reason(scenario, tool))
            printf("%s", get_skip_reason(scenario, tool));
        else
            printf("%-26s %-28s %-26s %s", series_format(&result->untraced), series_format(&result->cpu),
                   series_format(&result->wall),
                   tools[tool].options ? series_format(&result->total_cpu) : "");
        if (result->dropped || result->truncated)
            printf("  %lld events dropped, %lld stacks shortened", result->dropped, result->truncated);
        printf("\n");
    }
    fflush(stdout);
}

enum {
    GLIBC,
    GLIBC_2,
    JEMALLOC,
    JEMALLOC_2,
    SQLITE,
    PYTHON,
    REDIS,
    SCENARIO_COUNT
};

static const struct scenario scenarios[SCENARIO_COUNT] = {
    [GLIBC] = {"loop", "loop on glibc, 1 thread", "glibc", 1, nullptr, start_loop, run_loop},
    [GLIBC_2] = {"loop", "loop on glibc, 2 threads", "glibc", 2, nullptr, start_loop, run_loop},
    [JEMALLOC] = {"loop", "loop on jemalloc, 1 thread", "jemalloc", 1, nullptr, start_loop, run_loop},
    [JEMALLOC_2] = {"loop", "loop on jemalloc, 2 threads", "jemalloc", 2, nullptr, start_loop, run_loop},
    [SQLITE] = {"sqlite3", "sqlite3", "glibc", 0, nullptr, start_sqlite, run_sqlite},
    [PYTHON] = {"python3", "python3 with PYTHONMALLOC=malloc", "glibc", 0, ARGS("PYTHONMALLOC=malloc"),
                start_python, run_python},
    [REDIS] = {"redis", "redis-server", "jemalloc", 0, nullptr, start_redis, run_redis},
};

static void compare_with_memleak(struct result results[TOOL_COUNT], enum tool tool, double factor) {
    double unfreed_cost = series_get_median(&results[tool].cpu),
           peer_cost = series_get_median(&results[MEMLEAK].cpu);
    if (!isnan(unfreed_cost + peer_cost))
        print_target(format_string("%s, per pair on glibc", tools[tool].name),
                     unfreed_cost > 0
                         ? format_string("memleak's / %s", format_number(peer_cost / unfreed_cost))
                         : "below measurement noise",
                     format_string("memleak's / %g", factor), unfreed_cost <= peer_cost / factor);
}

static void compare_with_heaptrack(const struct scenario *scenario, struct result results[TOOL_COUNT]) {
    double peer_cost = series_get_median(&results[HEAPTRACK].cpu);
    double unfreed_cost = series_get_median(&results[HOOK].cpu) / peer_cost,
           total_cpu = series_get_median(&results[HOOK].total_cpu) / peer_cost;
    if (isnan(unfreed_cost))
        return;
    print_target(format_string("exact with inline hooks, %s", scenario->title),
                 format_string("%.2f of heaptrack's", unfreed_cost), "0.33", unfreed_cost <= 1.0 / 3);
    print_target("  with the tracer's CPU time", format_string("%.2f of heaptrack's", total_cpu), "1",
                 total_cpu < 1);
}

static void print_targets(struct result results[SCENARIO_COUNT][TOOL_COUNT]) {
    printf("\ntargets, by CPU time\n");
    compare_with_memleak(results[GLIBC], EXACT, 2);
    compare_with_memleak(results[GLIBC], SAMPLED, 3.5);
    compare_with_memleak(results[GLIBC], FAST, 1000);
    double ratio =
        series_get_median(&results[JEMALLOC][EXACT].cpu) / series_get_median(&results[GLIBC][EXACT].cpu);
    if (!isnan(ratio))
        print_target("unfreed, per pair on jemalloc", format_string("%.2f times glibc's", ratio),
                     "1.25 times", ratio <= 1.25);
    for (int i = 0; i < SCENARIO_COUNT; i++)
        compare_with_heaptrack(&scenarios[i], results[i]);
    for (int i = SQLITE; i <= REDIS; i++) {
        double unfreed_cost = series_get_median(&results[i][FAST].cpu),
               peer_cost = series_get_median(&results[i][JEMALLOC_PROFILER].cpu);
        if (!isnan(unfreed_cost + peer_cost))
            print_target(format_string("unfreed --fast, %s", scenarios[i].title),
                         format_string("%.1f%% slower", unfreed_cost),
                         format_string("jemalloc's %.1f%% + 1", peer_cost), unfreed_cost <= peer_cost + 1);
    }
}

int main(int argc, char **argv) {
    static struct result results[SCENARIO_COUNT][TOOL_COUNT];
    if (is_tool_selected(MEMLEAK))
        memleak_prepare();
    for (int i = 0; i < SCENARIO_COUNT; i++)
        if (is_benchmark_selected(argc, argv, scenarios[i].name))
            run_scenario(&scenarios[i], results[i]);
    print_targets(results);
    return 0;
}
