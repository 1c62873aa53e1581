#include "export/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "analysis/select.h"
#include "base/clock.h"
#include "base/idmap.h"
#include "base/text.h"
#include "base/version.h"
#include "model/finding.h"
#include "model/leaks.h"
#include "proc/process.h"
#include "report/label.h"

/* A metric family. Names that end in _total are counters; the others are gauges. */
struct family {
    const char *name, *help;
};

enum process_metric {
    PROCESS_LIVE_BYTES,
    PROCESS_LIVE_BLOCKS,
    PROCESS_MAPPED,
    PROCESS_ANONYMOUS,
    PROCESS_GROWTH,
    PROCESS_ANONYMOUS_GROWTH,
    PROCESS_LEAK_RATE,
    PROCESS_LEAKING_SITES,
    PROCESS_TIME_TO_LIMIT,
    PROCESS_PROBES,
    PROCESS_OVERHEAD,
    PROCESS_METRIC_COUNT
};

static const struct family process_families[PROCESS_METRIC_COUNT] = {
    {"unfreed_process_live_bytes", "Heap bytes allocated since the trace began and not freed."},
    {"unfreed_process_live_blocks", "Heap blocks allocated since the trace began and not freed."},
    {"unfreed_process_mapped_bytes", "Bytes in live anonymous mappings that the program created directly."},
    {"unfreed_process_anonymous_bytes", "Resident anonymous memory and swap."},
    {"unfreed_process_growth_bytes_per_second", "Growth rate of live heap bytes."},
    {"unfreed_process_anonymous_growth_bytes_per_second", "Growth rate of anonymous memory and swap."},
    {"unfreed_process_leak_bytes_per_second", "Total growth rate of the process's leaking sites."},
    {"unfreed_process_leaking_sites", "Sites with the verdict leak or growing that are not suppressed."},
    {"unfreed_process_time_to_limit_seconds",
     "Time until the memory limit is reached at the current growth rate."},
    {"unfreed_process_probes_per_second", "Probe hits."},
    {"unfreed_process_overhead_ratio", "Estimated time in probes, as a fraction of the process's CPU time."},
};

enum site_metric {
    SITE_LIVE_BYTES,
    SITE_GROWTH,
    SITE_LEAKING,
    SITE_METRIC_COUNT
};

static const struct family site_families[SITE_METRIC_COUNT] = {
    {"unfreed_site_live_bytes", "Bytes that a call stack allocated and that were not freed."},
    {"unfreed_site_growth_bytes_per_second", "Growth rate of a call stack's live bytes."},
    {"unfreed_site_leaking", "1 if the verdict is leak or growing and the site is not suppressed."},
};

enum finding_metric {
    FINDING_GROWTH,
    FINDING_BYTES,
    FINDING_PROCESSES,
    FINDING_KILLED,
    FINDING_METRIC_COUNT
};

static const struct family finding_families[FINDING_METRIC_COUNT] = {
    {"unfreed_finding_growth_bytes_per_second", "Growth rate of a leaking finding."},
    {"unfreed_finding_bytes", "Live bytes of a leaking finding, allocated since its trace began."},
    {"unfreed_finding_processes", "Running processes in which the finding was detected."},
    {"unfreed_finding_killed_processes", "Processes with the finding that were OOM-killed."},
};

/* One label set, with a value for each family of its table. */
struct row {
    const char *labels;
    double values[PROCESS_METRIC_COUNT]; /* the process table has the most families */
    const struct process *process;       /* for a finding, the killed process that supplies values, if any */
};

static void write_family(FILE *file, struct family family) {
    (void)fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", family.name, family.help, family.name,
                  text_ends_with(family.name, "_total") ? "counter" : "gauge");
}

/* Omits the series if value was not measured (not finite). */
static void write_series(FILE *file, const char *name, const char *labels, double value) {
    if (!isfinite(value))
        return;
    if (labels)
        (void)fprintf(file, "%s{%s} %.15g\n", name, labels, value);
    else
        (void)fprintf(file, "%s %.15g\n", name, value);
}

static void write_scalar(FILE *file, const char *name, const char *help, double value) {
    write_family(file, (struct family){name, help});
    write_series(file, name, nullptr, value);
}

static void write_table(FILE *file, const struct family *families, size_t family_count,
                        const struct row *rows, size_t row_count) {
    for (size_t metric = 0; metric < family_count; metric++) {
        write_family(file, families[metric]);
        for (size_t i = 0; i < row_count; i++)
            write_series(file, families[metric].name, rows[i].labels, rows[i].values[metric]);
    }
}

static const char *escape_label(struct arena *arena, const char *text) {
    char truncated[METRICS_MAX_LABEL + 1];
    text_escape(truncated, sizeof(truncated), text ? text : "");
    char *escaped = arena_alloc(arena, 2 * strlen(truncated) + 1, 1);
    char *out = escaped;
    for (const char *in = truncated; *in; in++) {
        if (*in == '"' || *in == '\\')
            *out++ = '\\';
        *out++ = *in;
    }
    return escaped;
}

static const char *format_pod_labels(struct arena *arena, const struct process *process) {
    return !process->pod
               ? ""
               : arena_printf(arena, ",namespace=\"%s\",pod=\"%s\",container_name=\"%s\"",
                              escape_label(arena, process->namespace), escape_label(arena, process->pod),
                              escape_label(arena, process->container_name));
}

/* Omits the PID, so that a finding's series survives restarts. */
static const char *format_finding_labels(struct arena *arena, const struct finding *finding,
                                         const struct process *process) {
    struct label_buffer buffer;
    const struct frame *culprit = finding->culprit;
    const char *location =
        culprit && culprit->file
            ? arena_printf(arena, "%s:%" PRIu32, text_basename(culprit->file), culprit->line)
        : culprit && culprit->module ? text_basename(culprit->module)
                                     : nullptr;
    /* A container's unit is named by its id, which each restart changes. */
    const char *deployment_labels =
        process->pod ? format_pod_labels(arena, process)
        : process->container
            ? arena_printf(arena, ",container=\"%s\"", escape_label(arena, process->container))
            : arena_printf(arena, ",unit=\"%s\"", escape_label(arena, process->unit));
    return arena_printf(
        arena, "finding=\"%016" PRIx64 "\",kind=\"%s\",function=\"%s\",location=\"%s\",comm=\"%s\"%s",
        finding->id, site_kind_names[finding->kind],
        escape_label(arena, culprit ? label_format_short(culprit, &buffer) : nullptr),
        escape_label(arena, location), escape_label(arena, process->comm), deployment_labels);
}

struct finding_rows {
    struct row items[METRICS_MAX_FINDINGS];
    size_t count;
};

/* Finds or adds the row with labels. Returns nullptr if rows is full. */
static struct row *get_finding_row(struct finding_rows *rows, const char *labels) {
    for (size_t i = 0; i < rows->count; i++)
        if (strcmp(rows->items[i].labels, labels) == 0)
            return &rows->items[i];
    if (rows->count == METRICS_MAX_FINDINGS)
        return nullptr;
    rows->items[rows->count] = (struct row){.labels = labels};
    return &rows->items[rows->count++];
}

/* A killed process's values are used only if no running process has the same labels. */
static void add_members(struct finding_rows *rows, struct arena *arena, const struct finding *finding,
                        enum finding_metric counted) {
    struct idmap seen = {0}; /* process -> its row */
    for (const struct member *member = finding->members; member < finding->members + finding->member_count;
         member++) {
        const struct process *process = member->process;
        if (counted == FINDING_PROCESSES ? process->state != STATE_RUNNING
                                         : !warnings_contain(&process->warnings, WARNING_OOM_KILLED))
            continue;
        struct row *row = idmap_get(&seen, process->instance);
        if (!row) {
            if (!(row = get_finding_row(rows, format_finding_labels(arena, finding, process))))
                continue;
            idmap_put(&seen, process->instance, row);
            row->values[counted]++;
            if (!row->process && row->values[FINDING_PROCESSES] == 0)
                row->process = process;
        }
        if (counted == FINDING_KILLED && row->process != process)
            continue;
        row->values[FINDING_GROWTH] +=
            isfinite(member->site->finding.growth) ? member->site->finding.growth : 0;
        row->values[FINDING_BYTES] += (double)site_get_retained_bytes(member->site);
    }
    idmap_clear(&seen);
}

static void write_findings(FILE *file, struct arena *arena, const struct snapshot *snapshot) {
    struct finding_rows rows = {0};
    for (size_t i = 0, count = findings_count_leaking(snapshot);
         i < count && rows.count < METRICS_MAX_FINDINGS; i++) {
        add_members(&rows, arena, &snapshot->findings[i], FINDING_PROCESSES);
        add_members(&rows, arena, &snapshot->findings[i], FINDING_KILLED);
    }
    write_table(file, finding_families, FINDING_METRIC_COUNT, rows.items, rows.count);
}

static struct row make_process_row(const struct process *process, double generation_s) {
    struct row row = {
        .process = process,
        .values = {[PROCESS_LIVE_BYTES] = (double)process->live.bytes,
                   [PROCESS_LIVE_BLOCKS] = (double)process->live.blocks,
                   [PROCESS_MAPPED] = (double)process->mapped_bytes,
                   [PROCESS_ANONYMOUS] = (double)process->anonymous_bytes,
                   [PROCESS_GROWTH] = process->growth,
                   [PROCESS_ANONYMOUS_GROWTH] =
                       process->recent.anonymous_bytes / (process->recent.span * generation_s),
                   [PROCESS_TIME_TO_LIMIT] = process->state == STATE_RUNNING ? process->time_to_limit_s : NAN,
                   [PROCESS_PROBES] = process->probes_per_s,
                   [PROCESS_OVERHEAD] = process->overhead_percent / 100},
    };
    struct leaks leaks = leaks_sum_process(process);
    row.values[PROCESS_LEAKING_SITES] = (double)leaks.site_count;
    row.values[PROCESS_LEAK_RATE] = leaks.growth;
    return row;
}

/* Sorts running processes first, then by leak rate, leaking sites and live bytes, descending. */
static int compare_rows(const void *left, const void *right) {
    const struct row *a = left;
    const struct row *b = right;
    static const enum process_metric keys[] = {PROCESS_LEAK_RATE, PROCESS_LEAKING_SITES, PROCESS_LIVE_BYTES};
    int order = (b->process->state == STATE_RUNNING) - (a->process->state == STATE_RUNNING);
    for (size_t i = 0; !order && i < COUNT_OF(keys); i++)
        order = (b->values[keys[i]] > a->values[keys[i]]) - (b->values[keys[i]] < a->values[keys[i]]);
    return order ? order
                 : (b->process->instance > a->process->instance) -
                       (b->process->instance < a->process->instance);
}

/* One row per PID: after an exec two images share it, and duplicate labels would fail the scrape. */
static size_t choose_processes(struct snapshot *selected, struct row *chosen) {
    struct row *rows = arena_array(selected->arena, struct row, selected->process_count);
    for (size_t i = 0; i < selected->process_count; i++)
        rows[i] = make_process_row(&selected->processes[i], selected->generation_s);
    qsort(rows, selected->process_count, sizeof(rows[0]), compare_rows);

    struct idmap seen = {0};
    size_t count = 0;
    for (size_t i = 0; i < selected->process_count && count < METRICS_MAX_PROCESSES; i++) {
        const struct process *process = rows[i].process;
        if (idmap_get(&seen, (uint64_t)process->pid))
            continue;
        idmap_put(&seen, (uint64_t)process->pid, &rows[i]);
        rows[i].labels = arena_printf(selected->arena, "pid=\"%d\",comm=\"%s\"", process->pid,
                                      escape_label(selected->arena, process->comm));
        chosen[count++] = rows[i];
    }
    idmap_clear(&seen);
    return count;
}

static void write_processes(FILE *file, struct arena *arena, const struct row *rows, size_t count) {
    const struct family info = {"unfreed_process_info",
                                "Unit, container, trace mode and state of a traced process."};
    write_family(file, info);
    for (size_t i = 0; i < count; i++) {
        const struct process *process = rows[i].process;
        write_series(file, info.name,
                     arena_printf(arena, "%s,unit=\"%s\",container=\"%s\",mode=\"%s\",state=\"%s\"%s",
                                  rows[i].labels, escape_label(arena, process->unit),
                                  escape_label(arena, process->container), trace_mode_names[process->mode],
                                  process_state_names[process->state], format_pod_labels(arena, process)),
                     1);
    }
    write_table(file, process_families, PROCESS_METRIC_COUNT, rows, count);
}

static struct row make_site_row(struct arena *arena, const char *process_labels, const struct site *site) {
    struct label_buffer buffer;
    const char *function =
        site->stack.depth ? label_format_frame(site->stack.frames[site->finding.caller], &buffer) : nullptr;
    return (struct row){
        .labels =
            arena_printf(arena, "%s,site=\"%016" PRIx64 "\",kind=\"%s\",function=\"%s\"", process_labels,
                         site->id, site_kind_names[site->kind], escape_label(arena, function)),
        .values = {[SITE_LIVE_BYTES] = kind_has_live(site->kind) ? (double)site->usage.live.bytes : NAN,
                   [SITE_GROWTH] = site->analysis.growth,
                   [SITE_LEAKING] = site_is_leaking(site)},
    };
}

static void write_sites(FILE *file, struct arena *arena, const struct row *processes, size_t count) {
    struct row rows[METRICS_MAX_PROCESSES * METRICS_MAX_SITES];
    size_t row_count = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < MIN_OF(processes[i].process->site_count, METRICS_MAX_SITES); j++)
            rows[row_count++] = make_site_row(arena, processes[i].labels, &processes[i].process->sites[j]);
    write_table(file, site_families, SITE_METRIC_COUNT, rows, row_count);
}

static void write_tracer_metrics(FILE *file, const struct snapshot *snapshot,
                                 const struct service_metrics *service) {
    const struct family info = {"unfreed_build_info", "The version of unfreed."};
    write_family(file, info);
    write_series(file, info.name, "version=\"" UNFREED_VERSION "\"", 1);
    write_scalar(file, "unfreed_dropped_events_total", "Dropped events.",
                 (double)(service ? service->dropped_events : snapshot->dropped.events));
    write_scalar(file, "unfreed_dropped_stacks_total", "Dropped or truncated stacks.",
                 (double)(service ? service->dropped_stacks : snapshot->dropped.stacks));
    write_scalar(file, "unfreed_last_report_timestamp_seconds", "Unix time of the latest report.",
                 snapshot->time_ms ? (double)snapshot->time_ms / 1000 : NAN);

    struct timespec cpu;
    struct process_status self;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu) == 0)
        write_scalar(file, "process_cpu_seconds_total", "CPU time of unfreed itself.",
                     (double)cpu.tv_sec + ns_to_s((uint64_t)cpu.tv_nsec));
    if (process_read_status(getpid(), &self) == 0)
        write_scalar(file, "process_resident_memory_bytes", "Resident memory of unfreed itself.",
                     (double)self.rss_bytes);
}

static void write_service_metrics(FILE *file, const struct service_metrics *service) {
    write_scalar(file, "unfreed_watch_processes", "Processes whose memory usage is polled.",
                 (double)service->processes);
    write_scalar(file, "unfreed_watch_growing_processes", "Processes with steady memory growth.",
                 (double)service->growing);
    write_scalar(file, "unfreed_watch_traced_processes", "Processes that are being traced.",
                 (double)service->tracing);
    write_scalar(file, "unfreed_watch_traces_total", "Traces that were started.", (double)service->traces);
    write_scalar(file, "unfreed_watch_failed_traces_total", "Traces that ended in an error.",
                 (double)service->failed_traces);
    write_scalar(file, "unfreed_watch_findings_total", "Findings that were reported.",
                 (double)service->findings);
    write_scalar(file, "unfreed_watch_config_ok", "0 if the last config reload failed.", service->config_ok);
}

void metrics_write(FILE *file, struct snapshot *snapshot, const struct service_metrics *service) {
    scoped(snapshot_unref) struct snapshot *selected = select_sites(snapshot, &(struct selection){0});
    struct row rows[METRICS_MAX_PROCESSES];
    size_t count = choose_processes(selected, rows);

    write_findings(file, selected->arena, snapshot);
    write_tracer_metrics(file, snapshot, service);
    if (service)
        write_service_metrics(file, service);
    write_scalar(file, "unfreed_unlisted_processes", "Processes in the report that have no series.",
                 (double)(snapshot->process_count - count + snapshot->omitted.processes));
    write_processes(file, selected->arena, rows, count);
    write_sites(file, selected->arena, rows, count);
}
