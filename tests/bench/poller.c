/*
 * The idle cost of the service's poller and policy, on processes that this program starts, and the size of
 * its Prometheus metrics.
 */
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "analysis/findings.h"
#include "base/clock.h"
#include "export/metrics.h"
#include "support/environment.h"
#include "support/example.h"
#include "support/measure.h"
#include "watch/config.h"

constexpr int PROCESSES = 2000;
constexpr int POLLS = 9;
constexpr int PAUSE_S = 2; /* so that each poll starts with cold CPU caches, as in the service */
constexpr int NODES = 1000;

static pid_t start_sleeper(void) {
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        fail_test("fork: %m");
    if (pid > 0)
        return pid;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent)
        /* The poller skips processes that run its own executable. */
        (void)execlp("sleep", "sleep", "infinity", nullptr);
    _exit(0);
}

static bool accept_any_process(void *context, pid_t pid) {
    (void)context, (void)pid;
    return true;
}

static uint64_t get_unlimited_memory(pid_t pid) {
    (void)pid;
    return UINT64_MAX;
}

/* Each process is a separate pod, with one leaking site and a value for every metric. */
static void print_scrape_size(const char *name, size_t processes) {
    scoped(snapshot_unref) struct snapshot *snapshot = example_snapshot_new(processes, METRICS_MAX_SITES);
    for (struct process *process = snapshot->processes; process < snapshot->processes + processes;
         process++) {
        process->pod = format_string("checkout-7d9f8b6c54-x%04d", process->pid);
        process->namespace = "production";
        process->container_name = "server";
        process->container = format_string("%064d", process->pid);
        process->unit = format_string("cri-containerd-%s.scope", process->container);
        process->growth = process->time_to_limit_s = process->probes_per_s = process->overhead_percent =
            1234.567;
        process->recent.span = 1;
    }
    findings_add(snapshot);
    auto_free char *text = nullptr;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    metrics_write(file, snapshot, &(struct service_metrics){0});
    (void)fclose(file);
    size_t count = count_occurrences(text, "\n") - count_occurrences(text, "# HELP ") -
                   count_occurrences(text, "# TYPE ");
    printf("  %-22s %4zu series, %6zu bytes a scrape; %d such nodes: %zu series, %.1f MB\n", name, count,
           size, NODES, count * NODES, (double)size * NODES / 1e6);
}

int main(void) {
    scoped(config_unref) struct config *defaults = nullptr;
    if (config_load("/dev/null", &defaults, nullptr) < 0)
        fail_test("cannot read the default settings");
    pid_t pids[PROCESSES];
    for (size_t i = 0; i < PROCESSES; i++)
        pids[i] = start_sleeper();

    scoped(policy_free) struct policy *policy = policy_new(
        &(struct policy_callbacks){accept_any_process, get_unlimited_memory, poller_get_workload, nullptr});
    struct poll all = {.full = true};
    series percent = {0};
    for (uint64_t poll = 0; poll < POLLS; poll++) {
        (void)sleep(PAUSE_S);
        double before = get_cpu_seconds(getpid());
        pid_list listed = {0};
        (void)process_list_all(&listed); /* for its cost only: this benchmark reads just its own children */
        free(listed.items);
        poller_read(pids, PROCESSES, &all.readings);
        for (uint64_t ns = 0; ns < defaults->rules.poll_ns; ns += rules_get_tick_ns(&defaults->rules))
            all.machine = poller_read_machine();
        policy_process_poll(policy, &defaults->rules, (poll + 1) * defaults->rules.poll_ns, &all);
        array_push(&percent, 100 * (get_cpu_seconds(getpid()) - before) / ns_to_s(defaults->rules.poll_ns));
    }
    struct process_status self;
    if (policy_get_counts(policy).processes != PROCESSES || process_read_status(getpid(), &self) < 0)
        fail_test("the poller missed some processes");
    for (size_t i = 0; i < PROCESSES; i++)
        if (kill(pids[i], SIGKILL) == 0)
            (void)waitpid(pids[i], nullptr, 0);

    double megabytes = (double)self.rss_bytes / 1e6;
    printf("\nthe service's poller, %d processes every %.0f s: median (range)\n", PROCESSES,
           ns_to_s(defaults->rules.poll_ns));
    print_target("percent of a core", series_format(&percent), "under 0.5",
                 series_get_median(&percent) < 0.5);
    print_target("resident memory", format_string("%.1f MB", megabytes), "under 20 MB", megabytes < 20);
    printf("\nthe service's metrics\n");
    print_scrape_size("nothing traced", 0);
    print_scrape_size("one leaking process", 1);
    print_scrape_size("maximum listed processes", METRICS_MAX_PROCESSES);
    free(all.readings.items);
    free(percent.items);
    return 0;
}
