/*
 * Verdicts on real processes, at the default report interval and so with the default thresholds. A target
 * runs steps on a fixed schedule until a report has the expected verdict.
 */
/* workloads: shapes */
#include "support/harness.h"
#include "support/measure.h"
#include "support/redis.h"
#include "support/shapes.h"

/* docs/verdicts.md: growth below 8 MiB/s needs 9 s, less the rounding to a generation, and usually 12 s. */
constexpr double MIN_GROWING_S = 8.5;
constexpr double MIN_TRACE_S = 12;

constexpr double STEP_PERIOD_S = 0.25;
constexpr int STEP_BYTES = 256 * 1024;
constexpr int MAX_STEPS = 480; /* the workload's region holds 512 steps */
constexpr int REDIS_KEYS_PER_STEP = 25;
constexpr int REDIS_VALUE_BYTES = 10006; /* a string of 10,000 bytes, its header and its terminator */

struct paced_trace {
    pid_t pid;
    double period_s;
    struct workload *workload; /* runs step; if nullptr, each step adds keys through redis_client */
    const char *step;
    struct child *redis_client;

    struct child *tracer;
    double start_s;
    double step_times_s[MAX_STEPS]; /* when the target acknowledged each step */
    int step_count;
    json_t *process;  /* from the latest report */
    double elapsed_s; /* of the latest report */
};

/* Selects exact tracing with probes, and passes no --interval. */
static void attach_tracer(struct paced_trace *trace, const char *const *options) {
    require_root();
    trace->tracer = tracer_start(args_join(ARGS("-f", "json", "--patch", "never", "--max-overhead", "none",
                                                "-p", format_string("%d", trace->pid)),
                                           options));
    trace->start_s = get_wall_seconds();
}

static struct paced_trace trace_workload(const char *step_name, const char *const *options) {
    struct workload *workload = workload_start("shapes", nullptr);
    struct paced_trace trace = {.pid = workload->pid,
                                .period_s = STEP_PERIOD_S,
                                .workload = workload,
                                .step = format_string("%s %d", step_name, STEP_BYTES)};
    attach_tracer(&trace, options);
    return trace;
}

static void add_key(struct child *client, int key) {
    child_write(client, format_string("setrange %d 9999 x\n", key));
    cr_assert_str_eq(child_read_line(client), "10000");
}

static void run_step(struct paced_trace *trace) {
    cr_assert_lt(trace->step_count, MAX_STEPS, "no expected report in %d steps; the last was: %s", MAX_STEPS,
                 json_dumps(trace->process, JSON_COMPACT));
    if (trace->workload)
        workload_run_step(trace->workload, "%s", trace->step);
    else
        for (int i = 0; i < REDIS_KEYS_PER_STEP; i++)
            add_key(trace->redis_client, trace->step_count * REDIS_KEYS_PER_STEP + i);
    trace->step_times_s[trace->step_count++] = get_wall_seconds();
}

static bool has_unread_report(const struct child *tracer) {
    return tracer->has_exited ||
           (tracer->out.size > tracer->out.consumed && strchr(tracer->out.text + tracer->out.consumed, '\n'));
}

static bool has_verdict(const json_t *site, const char *verdict) {
    return strcmp(json_get_string(site, "verdict"), verdict) == 0;
}

/* Runs steps until the next report. Delayed steps run at once, so load does not change the mean rate. */
static void run_until_report(struct paced_trace *trace) {
    while (!has_unread_report(trace->tracer)) {
        double delay_s = trace->start_s + trace->step_count * trace->period_s - get_wall_seconds();
        children_poll(-1, delay_s > 0 ? 1 + (int)(1000 * delay_s) : 0);
        if (delay_s <= 0)
            run_step(trace);
    }
    json_t *report = tracer_read_report(trace->tracer), *site;
    trace->process = report_get_process(report, trace->pid);
    trace->elapsed_s = json_get_real(report, "elapsed_s");
    size_t index;
    json_array_foreach (json_get_field(trace->process, "sites"), index, site)
        cr_assert(trace->elapsed_s >= MIN_GROWING_S || !has_verdict(site, "growing"),
                  "a site is growing after %.1f s: %s", trace->elapsed_s, json_get_string(site, "evidence"));
}

/* Runs until condition holds for a report that comes after MIN_TRACE_S. */
#define run_until(trace, condition)                                                                          \
    do                                                                                                       \
        run_until_report(trace);                                                                             \
    while ((trace)->elapsed_s < MIN_TRACE_S || !(condition))

/* Compares the reported rate with that of the second half of the steps. */
static void expect_growth(const struct paced_trace *trace, const json_t *site, double bytes_per_step) {
    int last = trace->step_count - 1, first = last / 2;
    double expected =
        (last - first) * bytes_per_step / (trace->step_times_s[last] - trace->step_times_s[first]);
    double actual = json_get_real(site, "growth_bytes_per_s");
    cr_expect(actual > expected / 1.5 && actual < expected * 1.5, "growth is %.0f B/s; expected %.0f B/s",
              actual, expected);
}

static const char *const shape_names[] = {"steady",     "one in a hundred", "beside a cache", "warm-up",
                                          "FIFO cache", "LRU cache",        "sawtooth"};

/* Fails if a shape that does not leak is growing. */
static bool has_expected_shape_verdicts(const json_t *process) {
    bool is_complete = has_verdict(get_unique_site(process, "for_background"), "bounded");
    for (size_t i = 0; i < COUNT_OF(shape_names); i++) {
        const struct shape *shape = shape_find(shape_names[i]);
        const json_t *site = get_unique_site(process, format_string("shape_%td", shape - shapes));
        cr_assert(shape->leaks || !has_verdict(site, "growing"), "%s is growing: %s", shape->name,
                  json_get_string(site, "evidence"));
        is_complete &= has_verdict(site, shape->leaks ? "growing" : "bounded");
    }
    return is_complete;
}

Test(verdicts, leaks_are_distinguished_from_pools_and_caches) {
    struct paced_trace trace = trace_workload("advance", nullptr);
    trace.period_s = 0.5; /* each step is one generation */
    for (size_t i = 0; i < COUNT_OF(shape_names); i++)
        workload_run_step(trace.workload, "start_shape %td 1000", shape_find(shape_names[i]) - shapes);
    run_until(&trace, has_expected_shape_verdicts(trace.process));
    cr_expect_str_eq(json_get_string(trace.process, "sites.2.verdict"), "growing",
                     "expected leaks to rank before a larger cache");
}

Test(verdicts, one_buffer_grows_by_realloc) {
    struct paced_trace trace = trace_workload("append", nullptr);
    run_until(&trace, has_verdict(get_unique_site(trace.process, "append"), "growing"));
    json_t *site = get_unique_site(trace.process, "append");
    expect_integer(site, "live_blocks", 1);
    expect_growth(&trace, site, STEP_BYTES);
    cr_expect_null(find_warning(trace.process, "rss_unexplained"));
    cr_expect_gt(json_get_real(trace.process, "time_to_limit_s"), 0);
}

Test(verdicts, mappings_grow_and_explain_the_process) {
    struct paced_trace trace = trace_workload("map", nullptr);
    run_until(&trace, has_verdict(get_unique_site(trace.process, "map"), "growing") &&
                          find_warning(trace.process, "rss_unexplained"));
    expect_growth(&trace, get_unique_site(trace.process, "map"), STEP_BYTES);
    expect_contains(json_get_string(find_warning(trace.process, "rss_unexplained"), "message"), "mmap sites");
}

Test(verdicts, non_heap_growth_suggests_faults) {
    struct paced_trace trace = trace_workload("grow_arena", nullptr);
    run_until(&trace, find_warning(trace.process, "rss_unexplained"));
    expect_contains(json_get_string(find_warning(trace.process, "rss_unexplained"), "message"),
                    "--events faults");
}

Test(verdicts, faults_attribute_non_heap_growth) {
    struct paced_trace trace = trace_workload("grow_arena", ARGS("--events", "faults"));
    run_until(&trace, has_verdict(json_get_field(trace.process, "sites.0"), "growing"));
    cr_expect_geq(find_frame_index(json_get_field(trace.process, "sites.0"), "grow_arena"), 0);
}

static struct paced_trace trace_redis(const char *max_memory, int initial_key_count) {
    struct redis redis = redis_start(ARGS("--maxmemory", max_memory, "--maxmemory-policy", "allkeys-lru"));
    struct paced_trace trace = {
        .pid = redis.pid, .period_s = STEP_PERIOD_S, .redis_client = child_start(redis.client, nullptr)};
    for (int key = 0; key < initial_key_count; key++)
        add_key(trace.redis_client, -1 - key);
    attach_tracer(&trace, nullptr);
    return trace;
}

/* Returns the site that allocates Redis's values. */
static json_t *get_value_site(const struct paced_trace *trace) {
    json_t *largest = nullptr, *site;
    size_t index;
    json_array_foreach (json_get_field(trace->process, "sites"), index, site) {
        if (!largest || json_get_integer(site, "live_bytes") > json_get_integer(largest, "live_bytes"))
            largest = site;
    }
    cr_assert_gt(find_frame_index(largest, "setrangeCommand"), 0);
    return largest;
}

Test(verdicts, redis_without_maxmemory_is_growing) {
    struct paced_trace trace = trace_redis("0", 0);
    run_until(&trace, has_verdict(get_value_site(&trace), "growing"));
    expect_growth(&trace, get_value_site(&trace), REDIS_KEYS_PER_STEP * REDIS_VALUE_BYTES);
}

Test(verdicts, redis_with_maxmemory_is_bounded) {
    struct paced_trace trace = trace_redis("6mb", 0);
    run_until(&trace, !has_verdict(get_value_site(&trace), "unknown"));
    json_t *site = get_value_site(&trace);
    cr_expect(has_verdict(site, "bounded"), "%s", json_get_string(site, "evidence"));
}

Test(verdicts, redis_full_before_the_trace_is_unknown) {
    struct paced_trace trace = trace_redis("40mb", 4500);
    run_until(&trace, true);
    json_t *site = get_value_site(&trace);
    cr_expect_str_eq(json_get_string(site, "verdict"), "unknown", "%s", json_get_string(site, "evidence"));
    expect_contains(json_get_string(site, "evidence"), "replacing blocks from before the trace");
}
