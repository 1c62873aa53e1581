/*
 * Traces high-churn targets for a long time, with --record and --listen, and checks that the tracer's
 * resource use does not grow.
 */
/* workloads: soak_server */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proc/process.h"
#include "support/environment.h"
#include "support/measure.h"
#include "support/report.h"
#include "support/tracer.h"

enum {
    SAMPLES = 60,
    MEMORY = 0,
    DESCRIPTORS,
    BPF_OBJECTS,
    BPF_MEMORY,
    RECORDING,
    METRIC_COUNT
};

static const struct {
    const char *name;
    double tolerance; /* absolute, in addition to 5%; covers variation between samples */
} metrics[METRIC_COUNT] = {
    {"memory, MiB", 1}, {"descriptors", 4}, {"BPF objects", 2}, {"BPF maps, MiB", 4}, {"recording, MiB", 2}};

struct soak_run {
    const char *name;
    struct workload *workload;
    struct child *tracer;
    const char *address, *recording;
    series middle[METRIC_COUNT], last[METRIC_COUNT];
};

static const char *find_unused_address(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(fd, (struct sockaddr *)&address, size) != 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) != 0)
        fail_test("cannot bind a free TCP port");
    close(fd);
    return format_string("127.0.0.1:%d", ntohs(address.sin_port));
}

static struct soak_run start_soak_run(const char *name, bool attached, const char *const *mode) {
    struct soak_run run = {.name = name, .address = find_unused_address(), .recording = get_temp_path(name)};
    const char *const *options =
        args_join(mode, ARGS("-i", "5s", "--follow", "-o", "/dev/null", "--listen", run.address, "--record",
                             run.recording, "--record-limit", "4M"));
    run.workload = attached ? workload_start("soak_server", nullptr) : workload_new("soak_server", nullptr);
    run.tracer = attached ? tracer_attach(run.workload->pid, options) : tracer_launch(run.workload, options);
    return run;
}

static double read_shell_number(const char *script, const char *argument) {
    return strtod(child_check_output(ARGS("sh", "-c", script, argument)), nullptr);
}

static void sample_metrics(const struct soak_run *run, series *samples) {
    child_check_output(ARGS("curl", "-sSf", "--noproxy", "*", "-o", "/dev/null",
                            format_string("http://%s/metrics", run->address)));
    child_check_output(ARGS("curl", "-sSf", "--noproxy", "*", "-o", "/dev/null",
                            format_string("http://%s/debug/pprof/heap", run->address)));
    const char *info = format_string("/proc/%d/fdinfo", run->tracer->pid);
    struct process_status status;
    if (process_read_status(run->tracer->pid, &status) < 0)
        fail_test("the tracer exited unexpectedly%s", children_describe());
    const double now[METRIC_COUNT] = {
        [MEMORY] = (double)status.anonymous_bytes / MIB,
        [DESCRIPTORS] = read_shell_number("ls $0 | wc -l", info),
        [BPF_OBJECTS] = read_shell_number("grep -lsE '^(map|prog|link)_id' $0/* | wc -l", info),
        [BPF_MEMORY] =
            read_shell_number("grep -hs ^memlock $0/* | awk '{ sum += $2 } END { print sum }'", info) / MIB,
        [RECORDING] = read_shell_number("cat $0* | wc -c", run->recording) / MIB,
    };
    for (size_t i = 0; samples && i < METRIC_COUNT; i++)
        array_push(&samples[i], now[i]);
}

static bool check_no_growth(struct soak_run *run) {
    bool all_stable = true;
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        bool is_stable = series_get_median(&run->last[i]) <=
                         series_get_median(&run->middle[i]) * 1.05 + metrics[i].tolerance;
        print_target(
            format_string("%s: %s", run->name, metrics[i].name),
            format_string("%s, then %s", series_format(&run->middle[i]), series_format(&run->last[i])),
            "flat", is_stable);
        all_stable &= is_stable;
    }
    return all_stable;
}

/*
 * The first third is warm-up, during which the tracer reaches its limits of 1,000 exited processes and 1,000
 * exited threads.
 */
int main(int argc, char **argv) {
    require_root();
    require_program("curl");
    long minutes = argc > 1 ? strtol(argv[1], nullptr, 10) : 30;
    struct soak_run runs[] = {start_soak_run("command", false, nullptr),
                              start_soak_run("attached", true, nullptr),
                              start_soak_run("fast", true, ARGS("--fast", "--sample", "4K"))};
    long rounds = 0;
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (size_t i = 0; i < COUNT_OF(runs); i++)
            workload_send(runs[i].workload, format_string("run_churn %ld", minutes * 60 / SAMPLES));
        for (double end = get_wall_seconds() + (double)minutes * 60 / SAMPLES; get_wall_seconds() < end;)
            children_poll(-1, 1000);
        for (size_t i = 0; i < COUNT_OF(runs); i++) {
            struct soak_run *run = &runs[i];
            rounds = workload_receive(run->workload);
            sample_metrics(run, sample >= 2 * SAMPLES / 3 ? run->last
                                : sample >= SAMPLES / 3   ? run->middle
                                                          : nullptr);
        }
    }
    printf("%ld minutes, about %ld rounds of each target: median (range) of the second third, then of the "
           "last\n",
           minutes, rounds);
    bool is_stable = true;
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        is_stable &= check_no_growth(&runs[i]);
        workload_finish(runs[i].workload);
        if (child_wait(runs[i].tracer) != 0)
            fail_test("the tracer failed%s", children_describe());
    }
    return is_stable ? EXIT_SUCCESS : EXIT_FAILURE;
}
