#include "session/target_stats.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "proc/cgroup.h"
#include "proc/pod.h"
#include "session/context_private.h"

constexpr uint64_t MIN_SPAN_NS = 100 * NS_PER_MS;
constexpr double MIN_CORE_SHARE = 0.1;
constexpr double HIGH_OVERHEAD_PERCENT = 10.0;
#define MIN_WARNING_COST_NS (50.0 * NS_PER_MS)

constexpr int TITLE_SIZE = 200;
constexpr int MAX_CHILDREN_READ = 1000;
constexpr int MAX_THREADS_READ = 256;

static void replace_text(char **slot, const char *text) {
    free(*slot);
    *slot = *text ? mem_strdup(text) : nullptr;
}

static uint64_t subtract_saturating(uint64_t total, uint64_t part) {
    return total - MIN_OF(total, part);
}

/* Subtracts the hooks' pages: they become resident over minutes, which would look like growth. */
static void update_memory(struct target *target, const struct process_status *status) {
    struct page_counts *pages = &target->tracer_pages;
    if (status->rss_bytes != target->rss_bytes + pages->exclusive + pages->shared)
        *pages = attachment_count_pages(target->attachment);
    target->rss_bytes = subtract_saturating(status->rss_bytes, pages->exclusive + pages->shared);
    target->peak_rss_bytes =
        MAX_OF(target->peak_rss_bytes,
               subtract_saturating(status->peak_rss_bytes, pages->exclusive + pages->shared));
    target->anonymous_bytes = subtract_saturating(status->anonymous_bytes, pages->exclusive + pages->swapped);
}

bool target_stats_read_memory(const struct context *context, struct target *target,
                              struct process_status *status) {
    struct traced_entry traced;
    /* After an exec or exit, /proc describes a different image. */
    if (!target->instance || target->excluded || process_read_status(target->pid, status) < 0 ||
        !targets_read_current(context, target, &traced))
        return false;
    memcpy(target->comm, status->comm, COMM_SIZE);
    target->inner_pid = status->inner_pid;
    update_memory(target, status);
    bool filtered = context->options->min_size || context->options->max_size < UINT64_MAX;
    target->unmatched_frees = filtered ? 0 : attachment_get_cost(target->attachment).unmatched_frees;
    return true;
}

/* Reads the title as ps shows it, trimming the spaces or NULs that pad a rewritten title. */
static void read_title(pid_t pid, char title[TITLE_SIZE + 1]) {
    auto_free char *path = mem_printf("/proc/%d/cmdline", pid);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, title, TITLE_SIZE);
    size_t end = 0;
    for (ssize_t i = 0; i < size; i++) {
        if (!title[i])
            title[i] = ' ';
        end = title[i] == ' ' ? end : (size_t)i + 1;
    }
    title[end] = '\0';
}

bool target_stats_read_identity(const struct context *context, struct target *target,
                                struct process_status *status) {
    struct cgroup_identity cgroup;
    char title[TITLE_SIZE + 1];
    bool identified = cgroup_identify(target->pid, &cgroup) == 0;
    read_title(target->pid, title);
    if (!target_stats_read_memory(context, target, status))
        return false;
    if (*title)
        replace_text(&target->title, title);
    if (!identified)
        return true;
    if (target->container && strcmp(target->container, cgroup.container) != 0)
        free(take_ptr(target->pod));
    replace_text(&target->cgroup, cgroup.path);
    replace_text(&target->unit, cgroup.unit);
    replace_text(&target->container, cgroup.container);
    /* The kubelet creates the log link only after the container has started. */
    struct pod pod;
    if (target->container && !target->pod && pod_identify(&cgroup, &pod) == 0)
        target->pod = memcpy(mem_new(struct pod), &pod, sizeof(pod));
    return true;
}

/* Lets a report show when untraced children hold the memory. */
static void count_untraced_children(const struct context *context, struct target *target) {
    pid_list tids = {0};
    (void)process_list_threads(target->pid, &tids);
    target->untraced_children = 0;
    target->untraced_children_bytes = 0;
    for (size_t i = 0; i < MIN_OF(tids.count, MAX_CHILDREN_READ); i++) {
        auto_free char *path = mem_printf("/proc/%d/task/%d/children", target->pid, tids.items[i]);
        auto_fclose FILE *file = fopen(path, "re");
        char word[16];
        while (file && target->untraced_children < MAX_CHILDREN_READ && fscanf(file, "%15s", word) == 1) {
            pid_t child = (pid_t)strtol(word, nullptr, 10);
            struct process_status status;
            if (targets_find(context, child) || process_read_status(child, &status) < 0)
                continue;
            target->untraced_children++;
            target->untraced_children_bytes += status.anonymous_bytes;
        }
    }
    free(tids.items);
}

bool target_stats_read_usage(const struct target *target, struct usage_sample *usage) {
    clockid_t clock;
    struct timespec cpu;
    if (clock_getcpuclockid(target->pid, &clock) != 0 || clock_gettime(clock, &cpu) != 0)
        return false;
    *usage =
        (struct usage_sample){clock_now_ns(), timespec_to_ns(cpu), attachment_get_cost(target->attachment)};
    return true;
}

void target_stats_update_contention(struct target *target, uint64_t now_ns) {
    struct contention before = target->contention;
    if (now_ns - before.time_ns < NS_PER_S)
        return;
    struct contention now = {.share = before.share, .time_ns = now_ns};
    pid_list tids = {0};
    (void)process_list_threads(target->pid, &tids);
    for (size_t i = 0; i < MIN_OF(tids.count, MAX_THREADS_READ); i++) {
        auto_free char *path = mem_printf("/proc/%d/task/%d/schedstat", target->pid, tids.items[i]);
        auto_fclose FILE *file = fopen(path, "re");
        char line[64];
        char *rest = line;
        if (file && fgets(line, sizeof(line), file)) {
            now.ran_ns += strtoull(line, &rest, 10);
            now.waited_ns += strtoull(rest, nullptr, 10);
        }
    }
    free(tids.items);
    /* The totals decrease when a thread exits. */
    double ran_ns = (double)now.ran_ns - (double)before.ran_ns;
    double waited_ns = (double)now.waited_ns - (double)before.waited_ns;
    if (before.time_ns && ran_ns > 0 && waited_ns >= 0)
        now.share = fmax(ran_ns / (ran_ns + waited_ns), MIN_CORE_SHARE);
    target->contention = now;
}

/* Clamps the differences, because counters restart after an exec or a back end change. */
struct load load_compute(const struct usage_sample *from, const struct usage_sample *to, double core_share) {
    double wall_ns = fmax((double)to->time_ns - (double)from->time_ns, 1);
    return (struct load){
        .wall_ns = wall_ns,
        .busy_ns = fmax((double)to->cpu_ns - (double)from->cpu_ns, wall_ns * core_share),
        .calls = fmax(to->cost.calls - from->cost.calls, 0),
        .bytes = fmax(to->cost.bytes - from->cost.bytes, 0),
        .fixed_ns = fmax(to->cost.fixed_ns - from->cost.fixed_ns, 0),
        .sampled_ns = fmax(to->cost.sampled_ns - from->cost.sampled_ns, 0),
        .samples = fmax((double)to->cost.samples - (double)from->cost.samples, 0),
    };
}

static void update_cost(const struct context *context, struct target *target,
                        const struct usage_sample *now) {
    struct load load = load_compute(&target->at_report, now, target->contention.share);
    double cost_ns = load.fixed_ns + load.sampled_ns;
    target->probes_per_s =
        fmax((double)now->cost.probes - (double)target->at_report.cost.probes, 0) * NS_PER_S / load.wall_ns;
    target->overhead_percent = fmin(100 * cost_ns / load.busy_ns, 100);
    bool frozen = !target->heap && context_is_tracing(context, KIND_HEAP);
    target_clear_warning(target, warning_codes[WARNING_HIGH_OVERHEAD]);
    if (100 * load.sampled_ns / load.busy_ns >= HIGH_OVERHEAD_PERCENT && !frozen &&
        load.sampled_ns >= MIN_WARNING_COST_NS &&
        !(target->heap && attachment_is_tunable(target->attachment)))
        target_add_warning(target, WARNING_WITH(target_get_overhead_remedy(target), WARNING_HIGH_OVERHEAD,
                                                target->overhead_percent));
    target->at_report = *now;
}

void target_stats_update(const struct context *context, struct target *target) {
    struct process_status status;
    struct usage_sample now;
    if (!target_stats_read_identity(context, target, &status) || !target_stats_read_usage(target, &now))
        return;
    (void)cgroup_get_available_memory(target->pid, &target->available_memory_bytes);
    const struct session_targets *targets = &context->options->targets;
    if (!targets->follow && !targets->all)
        count_untraced_children(context, target);
    if (!target->at_report.time_ns)
        target->at_report = target->at_tick = target->at_tuning = now;
    else if (now.time_ns - target->at_report.time_ns >= MIN_SPAN_NS || isnan(target->probes_per_s) ||
             now.cost.probes != target->at_report.cost.probes)
        update_cost(context, target, &now);
}
