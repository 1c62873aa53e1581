/*
 * Measures whether the default command identifies known leaks. The arguments select cases from
 * tests/corpus/cases.h. Each case runs in its own process, $CORPUS_JOBS at a time. $CORPUS_OPTIONS is passed
 * to the tracer, and the directory $CORPUS_OUTPUT receives each case's JSON reports, recording and last text
 * report.
 *
 * The first finding of the last report is "correct" if it is leaking and its culprit is the cause (in a
 * stripped program, the call site of the cause); "in stack" if the cause is only elsewhere in its stack; and
 * otherwise "wrong". bytes_ratio is its live bytes divided by the bytes that the program reports as leaked.
 * The detection time is that of the first report whose first finding has the cause in its stack.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "corpus/cases.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

constexpr int JOBS = 14;
constexpr int WARM_UP_S = 3;
constexpr int HEALTHY_WARM_UP_S = 20;
constexpr int TRACE_S = 40;
constexpr int HIGH_RATE_TRACE_S = 15;
constexpr int HEALTHY_TRACE_S = 120;
constexpr int HEALTHY_DRIFT_BYTES = 16 << 20; /* of RSS; a garbage collection cycle can change it this much */
constexpr double MIN_BYTES_RATIO = 0.8;
constexpr double MAX_BYTES_RATIO = 1.5; /* above this ratio, the finding includes unrelated allocations */

enum match_result {
    NONE,
    WRONG,
    IN_STACK,
    CORRECT
};

/* A program's self-reported leaked bytes and its resident anonymous bytes, or their rates per second. */
struct progress {
    pid_t pid;
    double time_s, leaked[2], resident;
};

struct score {
    bool ran;
    enum match_result result;
    double bytes_ratio,
        detected_s; /* detected_s is NAN if never detected; in a healthy case, the first false positive */
};

static const char *get_env_or(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static const char *const *build_case_command(const struct bench_case *test) {
    const char *suffix = strrchr(test->source, '.'),
               *path = get_source_path(format_string("tests/corpus/%s", test->source));
    const char *stem = format_string("%.*s", (int)(suffix - test->source), test->source);
    if (strcmp(suffix, ".py") == 0)
        return args_join(ARGS("/usr/bin/python3", "-B", path), nullptr);
    if (strcmp(suffix, ".rb") == 0)
        return args_join(ARGS("ruby", path), nullptr);
    if (strcmp(suffix, ".mjs") == 0)
        return args_join(ARGS("node", path), nullptr);
    if (strcmp(suffix, ".java") == 0)
        return args_join(
            ARGS("java", "-Xms64m", "-Xmx64m", "-XX:+AlwaysPreTouch", "-XX:MaxDirectMemorySize=1g", "-cp"),
            ARGS(get_build_path("corpus"), stem));
    return args_join(ARGS(get_build_path(format_string("corpus/%s", stem))), nullptr);
}

/* Returns the RssAnon total of pid and its descendants. */
static double read_resident_bytes(long pid) {
    const char *status = read_file(format_string("/proc/%ld/status", pid));
    const char *found = status ? strstr(status, "RssAnon:") : nullptr;
    double bytes = found ? strtod(found + strlen("RssAnon:"), nullptr) * 1024 : 0;
    char *children = read_file(format_string("/proc/%ld/task/%ld/children", pid, pid));
    for (long child; children && (child = strtol(children, &children, 10)) > 0;)
        bytes += read_resident_bytes(child);
    return bytes;
}

/* Discards buffered output and parses the next line that the program prints. */
static struct progress read_progress(struct child *program) {
    children_poll(-1, 0);
    const char *end = memrchr(program->out.text, '\n', program->out.size);
    program->out.consumed = end ? (size_t)(end + 1 - program->out.text) : 0;
    const char *line = child_read_line(program);
    if (!line)
        fail_test("the program exited unexpectedly%s", children_describe());
    struct progress now = {.pid = parse_pid(line), .time_s = get_wall_seconds()};
    char *rest = strchrnul(line, ' ');
    for (size_t i = 0; i < COUNT_OF(now.leaked); i++)
        now.leaked[i] = strtod(rest, &rest);
    now.resident = read_resident_bytes(now.pid);
    return now;
}

static struct child *start_tracer(const struct bench_case *test, pid_t pid, const char *stem) {
    int seconds = test->healthy ? HEALTHY_TRACE_S : test->high_rate ? HIGH_RATE_TRACE_S : TRACE_S;
    const char *const *options =
        args_join(ARGS("-p", format_string("%d", pid), "-d", format_string("%d", seconds), "-f", "json", "-o",
                       format_string("%s.json", stem)),
                  test->follow ? ARGS("--follow") : nullptr);
    if (get_env_or("CORPUS_OUTPUT", nullptr)) {
        (void)unlink(format_string("%s.db", stem));
        options = args_join(options, ARGS("--record", format_string("%s.db", stem)));
    }
    char *words = retain_pointer(mem_strdup(get_env_or("CORPUS_OPTIONS", "")));
    for (const char *word; (word = strtok_r(words, " ", &words));)
        options = args_join(options, ARGS(word));
    return tracer_start(options);
}

/* Traces the program, writing STEM.json. Returns the program's leak and RSS rates during the trace. */
static struct progress trace_case(const struct bench_case *test, const char *stem) {
    struct child *program = child_start(args_join(build_case_command(test), ARGS(test->name)),
                                        &(struct child_options){.directory = get_temp_path("")});
    struct progress first = read_progress(program);
    while (get_wall_seconds() < first.time_s + (test->healthy ? HEALTHY_WARM_UP_S : WARM_UP_S))
        children_poll(-1, 100);
    struct child *tracer = start_tracer(test, first.pid, stem);
    first = read_progress(program);
    while (!tracer->has_exited && get_wall_seconds() < first.time_s + HEALTHY_TRACE_S)
        children_poll(-1, 100);
    if (child_wait(tracer) != 0)
        fail_test("the tracer failed%s", children_describe());
    struct progress last = read_progress(program);
    child_signal(program, SIGTERM);
    child_wait(program);

    double seconds = last.time_s - first.time_s, gained = last.resident - first.resident;
    double leaked = last.leaked[0] - first.leaked[0];
    if (test->healthy ? gained > HEALTHY_DRIFT_BYTES : leaked <= 0 || gained < leaked / 2)
        fail_test("%s does not match its specification: it leaked %.0f bytes, and its RSS gained %.0f",
                  test->name, leaked, gained);
    return (struct progress){.leaked = {leaked / seconds, (last.leaked[1] - first.leaked[1]) / seconds},
                             .resident = gained / seconds};
}

static const char *get_string_or_empty(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static const char *get_file_name(const json_t *frame, const char *key) {
    return basename(get_string_or_empty(frame, key));
}

/* marker is the prefix of the source comment that labels the expected line. */
static bool is_cause(const struct bench_case *test, const char *marker, const json_t *frame) {
    if (test->functions &&
        strstr(test->functions, format_string(" %s ", get_string_or_empty(frame, "function"))))
        return true;
    if (strcmp(get_file_name(frame, "file"), test->source) != 0)
        return false;
    char *rest = read_file(get_source_path(format_string("tests/corpus/%s", test->source))), *line = nullptr;
    for (json_int_t number = json_integer_value(json_object_get(frame, "line")); number > 0; number--)
        line = strsep(&rest, "\n");
    return line && strstr(format_string("%s ", line), format_string(" %s: %s ", marker, test->name));
}

static bool is_leaking(const json_t *finding) {
    const char *verdict = get_string_or_empty(finding, "verdict");
    return strcmp(verdict, "leak") == 0 || strcmp(verdict, "growing") == 0;
}

static bool is_unnamed_culprit(const json_t *finding, const json_t *frame) {
    return json_equal(json_object_get(finding, "culprit"), frame) && !*get_string_or_empty(frame, "function");
}

static enum match_result classify_finding(const struct bench_case *test, const char *marker,
                                          const json_t *finding) {
    if (!is_leaking(finding))
        return NONE;
    if (is_cause(test, marker, json_object_get(finding, "culprit")))
        return CORRECT;
    const json_t *stack = json_object_get(finding, "stack");
    for (size_t i = 0; i < json_array_size(stack); i++)
        if (is_cause(test, marker, json_array_get(stack, i)))
            return is_unnamed_culprit(finding, json_array_get(stack, i + 1)) ? CORRECT : IN_STACK;
    return WRONG;
}

static const char *format_culprit(const json_t *finding) {
    const json_t *frame = json_object_get(finding, "culprit");
    long long line = json_integer_value(json_object_get(frame, "line"));
    const char *location =
        line ? format_string("%s:%lld", get_file_name(frame, "file"), line) : get_file_name(frame, "module");
    return is_leaking(finding) ? format_string("%.40s %s", get_string_or_empty(frame, "function"), location)
                               : "";
}

static struct score score_case(const struct bench_case *test, const struct progress *rates,
                               const char *stem) {
    struct score score = {.ran = true, .detected_s = NAN};
    const char *culprit = "";
    char *reports = read_file(format_string("%s.json", stem));
    for (const char *line; (line = strsep(&reports, "\n")) && *line;) {
        json_auto_t *report = json_loads(line, 0, nullptr);
        const json_t *findings = json_object_get(report, "findings"), *first = json_array_get(findings, 0);
        double elapsed_s = json_get_real(report, "elapsed_s");
        score.result = classify_finding(test, "cause", first);
        if (isnan(score.detected_s) || !test->healthy)
            culprit = format_culprit(first);
        if (isnan(score.detected_s) && score.result >= (test->healthy ? WRONG : IN_STACK))
            score.detected_s = round(elapsed_s);
        if (test->healthy)
            continue;
        score.bytes_ratio =
            score.result ? json_get_real(first, "live_bytes") / (rates->leaked[0] * elapsed_s) : 0;
        if (score.result == CORRECT && rates->leaked[1] > 0 &&
            classify_finding(test, "second cause", json_array_get(findings, 1)) != CORRECT) {
            score.result = WRONG;
            culprit = format_string("%s, but the second leak is not the second finding", culprit);
        }
    }
    static const char *const result_names[] = {"none", "wrong", "in stack", "correct"};
    const char *result_name = !test->healthy            ? result_names[score.result]
                              : isnan(score.detected_s) ? "quiet"
                                                        : "alarm";
    printf("  %-18s %10s %10.0f  %-8s %6s %6s  %s\n", test->name,
           test->healthy ? "-" : format_string("%.0f", rates->leaked[0] / 1024), rates->resident / 1024,
           result_name, score.bytes_ratio > 0 ? format_string("%.0f%%", 100 * score.bytes_ratio) : "-",
           isnan(score.detected_s) ? "-" : format_string("%.0f s", score.detected_s),
           *culprit ? culprit : format_string("(%s)", test->description));
    return score;
}

static struct score run_case(const struct bench_case *test) {
    const char *output_directory = get_env_or("CORPUS_OUTPUT", nullptr);
    const char *stem =
        output_directory ? format_string("%s/%s", output_directory, test->name) : get_temp_path("reports");
    struct progress rates = trace_case(test, stem);
    if (output_directory)
        write_file(format_string("%s.txt", stem), run_report_command(format_string("%s.db", stem), nullptr));
    return score_case(test, &rates, stem);
}

static void print_count(const char *metric, int count, int total, const char *target, bool is_met) {
    if (total > 0)
        print_target(metric, format_string("%d of %d (%.0f%%)", count, total, 100.0 * count / total), target,
                     is_met);
}

static void print_totals(const struct score *scores) {
    int leaking = 0, correct = 0, in_range = 0, healthy = 0, false_positives = 0, timed[2] = {0},
        in_time[2] = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct score *score = &scores[i];
        if (score->ran && cases[i].healthy) {
            healthy++;
            false_positives += !isnan(score->detected_s);
        } else if (score->ran) {
            leaking++;
            correct += score->result == CORRECT;
            in_range += score->result == CORRECT && score->bytes_ratio >= MIN_BYTES_RATIO &&
                        score->bytes_ratio <= MAX_BYTES_RATIO;
            timed[cases[i].high_rate]++;
            in_time[cases[i].high_rate] += score->detected_s <= (cases[i].high_rate ? 5 : 15);
        }
    }
    putchar('\n');
    print_count("the first finding is correct", correct, leaking, "90%", correct * 10 >= leaking * 9);
    print_count("a correct one has 80% to 150% of the leak's bytes", in_range, correct, "all",
                in_range == correct);
    print_count("healthy programs with a leaking finding", false_positives, healthy, "none",
                false_positives == 0);
    print_count("steady leaks detected within 15 s", in_time[0], timed[0], "all", in_time[0] == timed[0]);
    print_count("high-rate leaks named within 5 s", in_time[1], timed[1], "all", in_time[1] == timed[1]);
}

static bool has_case(const char *name) {
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (strcmp(cases[i].name, name) == 0)
            return true;
    return false;
}

int main(int argc, char **argv) {
    require_root();
    for (int i = 1; i < argc; i++)
        if (!has_case(argv[i]))
            fail_test("tests/corpus/cases.h has no case called %s", argv[i]);
    const char *output_directory = get_env_or("CORPUS_OUTPUT", nullptr);
    if (output_directory)
        (void)mkdir(output_directory, 0755);
    /* Raises the timeout, because many programs start concurrently. */
    (void)setenv("UNFREED_TEST_TIMEOUT", "120", 0);
    struct score *scores = mmap(nullptr, sizeof(struct score[COUNT_OF(cases)]), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (scores == MAP_FAILED)
        fail_test("cannot map shared memory for the scores");
    setlinebuf(stdout);
    printf("  %-18s %10s %10s  %-8s %6s %6s  %s\n", "case", "leak KiB/s", "RSS KiB/s", "answer", "share",
           "named", "culprit");
    long free_jobs = strtol(get_env_or("CORPUS_JOBS", format_string("%d", JOBS)), nullptr, 10);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        if (!is_benchmark_selected(argc, argv, cases[i].name))
            continue;
        if (free_jobs-- <= 0)
            (void)wait(nullptr);
        if (fork() == 0) {
            scores[i] = run_case(&cases[i]);
            exit(0);
        }
    }
    while (wait(nullptr) > 0)
        continue;
    print_totals(scores);
    int status = 0;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (!scores[i].ran && is_benchmark_selected(argc, argv, cases[i].name)) {
            fprintf(stderr, "%s did not complete, and is excluded from the totals\n", cases[i].name);
            status = 1;
        }
    return status;
}
