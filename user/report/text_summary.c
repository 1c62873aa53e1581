/* The summary lines at the start of each process's section of the text report. */
#include <math.h>
#include <string.h>

#include "model/finding.h"
#include "report/text_page.h"
#include "report/warning_text.h"

constexpr int LABEL_WIDTH = 11;
constexpr int NAMED_THREADS = 8;
constexpr int SHORT_CONTAINER_ID = 12;
constexpr int HIGH_OVERHEAD_PERCENT = 10;

static void write_label(const struct page *page, const char *label) {
    page_print(page, TEXT_DIM, "  %-*s", LABEL_WIDTH, label);
}

static void end_line(const struct page *page) {
    page_print(page, TEXT_PLAIN, "\n");
}

static void write_title(const struct page *page, const struct process *process) {
    page_print(page, TEXT_BOLD, "%s", page_get_process_title(page, process));
    if (process->pid > 0)
        page_print(page, TEXT_PLAIN, "  pid %d", process->pid);
    if (process->inner_pid > 0 && process->inner_pid != process->pid)
        page_print(page, TEXT_PLAIN, " (%d in its namespace)", process->inner_pid);
    for (size_t i = 0; page->timed && i < process->allocator_count; i++)
        page_print(page, TEXT_PLAIN, "%s%s", i ? " + " : "  ", process->allocators[i]);
    for (size_t i = 0; i < process->runtime_count; i++)
        page_print(page, TEXT_PLAIN, "  %s", process->runtimes[i]);
    if (process->state != STATE_RUNNING && page->timed)
        page_print(page, TEXT_WARNING, "  %s", process_state_names[process->state]);
    end_line(page);
}

static void write_container_info(const struct page *page, const struct process *process) {
    bool in_cgroup = process->cgroup && *process->cgroup && strcmp(process->cgroup, "/") != 0;
    if (process->pod) {
        write_label(page, "pod");
        page_print(page, TEXT_PLAIN, "%s/%s, container %s\n", process->namespace ? process->namespace : "?",
                   process->pod, process->container_name ? process->container_name : "?");
    } else if (process->container && *process->container) {
        bool is_hash = strspn(process->container, "0123456789abcdef") == 64;
        write_label(page, "container");
        page_print(page, TEXT_PLAIN, "%.*s\n", is_hash ? SHORT_CONTAINER_ID : -1, process->container);
    } else if (process->unit && *process->unit) {
        write_label(page, "unit");
        page_print(page, TEXT_PLAIN, "%s\n", process->unit);
    }
    if (in_cgroup && page->view.sites) {
        write_label(page, "cgroup");
        page_print(page, TEXT_PLAIN, "%s\n", process->cgroup);
    }
}

static bool should_show_rate(const struct process *process, double growth) {
    return !isnan(growth) && (process->state == STATE_RUNNING || growth != 0);
}

static bool has_heap_totals(const struct process *process) {
    return process->mode != MODE_FAULTS || process->live.blocks > 0;
}

static void write_heap_totals(const struct page *page, const struct process *process) {
    bool estimate = process_was_sampled(process);
    write_label(page, "heap");
    page_print(page, TEXT_BOLD, "%s", text_format_totals(page, process->live, estimate).text);
    struct sampling_error error = process_get_sampling_error(process);
    if (sampling_error_get_margin(error) > 0)
        page_print(page, TEXT_PLAIN, " (%s)", text_format_error(error, process->live.bytes).text);
    if (page->snapshot->difference)
        page_print(page, TEXT_PLAIN, ", a change of %s",
                   text_format_change((double)process->change_bytes).text);
    else if (should_show_rate(process, process->growth))
        page_print(page, TEXT_PLAIN, ", %s", text_format_growth(page, process->growth).text);
    if (process->mode == MODE_FAULTS)
        page_print(page, TEXT_WARNING, "  (when heap tracing stopped)");
    else if (page->timed)
        page_print(page, TEXT_DIM, "  (allocated while tracing)");
    end_line(page);
    if (process->suppressed.blocks) {
        write_label(page, "suppressed");
        page_print(page, TEXT_PLAIN, "%s of the heap\n",
                   text_format_totals(page, process->suppressed, estimate).text);
    }
}

static void write_mapped_bytes(const struct page *page, const struct process *process) {
    if (process->mapped_bytes && page->view.sites) {
        write_label(page, "mapped");
        page_print(page, TEXT_PLAIN, "%s by its own mmap calls, thread stacks included\n",
                   units_format_size((double)process->mapped_bytes).text);
    }
    if (process->shared_mapped_bytes && page->view.sites) {
        write_label(page, "shared");
        page_print(page, TEXT_PLAIN, "%s in shared mappings\n",
                   units_format_size((double)process->shared_mapped_bytes).text);
    }
}

/* The time is based on the leak rate when RSS does not reflect it yet, or excludes file-backed pages. */
static void write_time_to_limit(const struct page *page, const struct process *process) {
    double rate = (double)process->available_bytes / process->time_to_limit_s;
    bool same = process->available_bytes == UINT64_MAX || !isfinite(rate) ||
                fabs(rate / process->rss_growth - 1) < 0.2;
    bool distant = process->time_to_limit_s > 365 * 24 * 3600;
    if (!same && distant)
        return;
    page_print(page, TEXT_PLAIN, "; ");
    page_print(page, process->time_to_limit_s < 24 * 3600 ? TEXT_LEAK : TEXT_PLAIN,
               "at %s it reaches its memory limit in %s",
               same ? "this rate" : text_format_growth(page, rate).text,
               distant ? "over a year" : units_format_time(process->time_to_limit_s).text);
}

static void write_rss(const struct page *page, const struct process *process) {
    if (!process->rss_bytes)
        return;
    write_label(page, "RSS");
    page_print(page, TEXT_PLAIN, "%s", units_format_size((double)process->rss_bytes).text);
    if (should_show_rate(process, process->rss_growth))
        page_print(page, TEXT_PLAIN, ", %s", text_format_growth(page, process->rss_growth).text);
    if (isfinite(process->time_to_limit_s) && process->state == STATE_RUNNING)
        write_time_to_limit(page, process);
    end_line(page);
}

static void write_trace_mode(const struct page *page, const struct process *process) {
    write_label(page, "tracing");
    page_print(page, TEXT_PLAIN, "%s", trace_mode_names[process->mode]);
    if (process->backend == BACKEND_HOOK && process->mode == MODE_EXACT)
        page_print(page, TEXT_PLAIN, ", inline hooks");
    if (process->sample_bytes && process->mode != MODE_FAULTS)
        page_print(page, TEXT_PLAIN, ", one sample per %s",
                   units_format_size((double)process->sample_bytes).text);
    if (process->probes_per_s >= (process->backend == BACKEND_HOOK ? 1 : 0))
        page_print(page, TEXT_PLAIN, ", %s probes/s",
                   units_format_count((uint64_t)fmin(process->probes_per_s + 0.5, 1e18)).text);
    bool is_high_overhead = process->overhead_percent >= HIGH_OVERHEAD_PERCENT;
    if (process->overhead_percent >= 0) {
        page_print(page, TEXT_PLAIN, ", ");
        if (process->overhead_percent < 0.1)
            page_print(page, TEXT_PLAIN, "slowdown under 0.1%%");
        else
            page_print(page, is_high_overhead ? TEXT_WARNING : TEXT_PLAIN, "slowdown about %.*f%%",
                       is_high_overhead ? 0 : 1, process->overhead_percent);
    }
    if (process->untraced_s > 0)
        page_print(page, TEXT_PLAIN, ", untraced for %s", units_format_time(process->untraced_s).text);
    end_line(page);
    if (!isnan(process->scan_pause_s)) {
        write_label(page, "scan");
        page_print(page, TEXT_PLAIN, "paused the process for %s\n",
                   units_format_time(process->scan_pause_s).text);
    }
}

/* Writes the threads with live blocks: one per line in the sites view, else the largest on one line. */
static void write_threads(const struct page *page, const struct process *process) {
    size_t count = 0;
    while (count < process->thread_count && process->threads[count].live.blocks)
        count++;
    bool column = page->view.sites;
    size_t max_named = column ? NAMED_THREADS : 2;
    size_t named = count > max_named + column ? max_named : count;
    struct allocation_totals rest = {0};
    for (size_t i = 0; i < count; i++) {
        const struct thread *thread = &process->threads[i];
        if (i >= named) {
            allocation_totals_add(&rest, thread->live);
            continue;
        }
        if (column || i == 0)
            write_label(page, i ? "" : count == 1 ? "thread" : "threads");
        if (column)
            page_print(page, TEXT_PLAIN, "%-26s %s\n", text_format_thread(process, thread).text,
                       text_format_totals(page, thread->live, process_was_sampled(process)).text);
        else
            page_print(page, TEXT_PLAIN, "%s%s %s", i ? ", " : "", text_format_thread(process, thread).text,
                       units_format_size((double)thread->live.bytes).text);
    }
    if (column && named < count)
        write_label(page, "");
    if (named < count)
        page_print(page, TEXT_PLAIN, "%s%s more with %s", column ? "" : ", ",
                   units_format_count(count - named).text, units_format_size((double)rest.bytes).text);
    if (column ? named < count : count > 0)
        end_line(page);
}

/* A warning about unexplained growth is redundant once a finding or the conclusion reports it. */
static bool is_already_reported(const struct page *page, const struct warning *warning) {
    const struct finding *first = page->snapshot->findings;
    if (!page->view.sites && strcmp(warning->code, warning_codes[WARNING_RUBY_HEAP]) == 0)
        return findings_count_leaking(page->snapshot) && first->collected_heap;
    if (page->view.sites || strcmp(warning->code, warning_codes[WARNING_RSS_UNEXPLAINED]) != 0)
        return false;
    return warning == page->snapshot->diagnosis.unexplained ||
           (findings_count_leaking(page->snapshot) && first->kind != KIND_HEAP &&
            page->snapshot->process_count == 1);
}

void text_write_warnings(const struct page *page, const struct warnings *warnings, int indent) {
    static const char label[] = "warning:";
    int width = indent ? LABEL_WIDTH : (int)sizeof(label);
    for (size_t i = 0; i < warnings->count; i++) {
        if (is_already_reported(page, &warnings->items[i]))
            continue;
        page_print(page, TEXT_WARNING, "%*s%-*s", indent, "", width, label);
        auto_free char *message = warning_format(&warnings->items[i]);
        page_print_wrapped(page, TEXT_WARNING, indent + width, message);
    }
}

void text_write_summary(const struct page *page, const struct process *process) {
    write_title(page, process);
    write_container_info(page, process);
    if (has_heap_totals(process))
        write_heap_totals(page, process);
    write_mapped_bytes(page, process);
    write_rss(page, process);
    if (page->timed)
        write_trace_mode(page, process);
    if (has_heap_totals(process) && (process->thread_count > 1 || page->view.sites))
        write_threads(page, process);
    text_write_warnings(page, &process->warnings, 2);
}

void text_write_process_briefly(const struct page *page, const struct process *process) {
    const char *title = page_get_process_title(page, process);
    page_print(page, TEXT_PLAIN, "  %s%*s pid %-7d heap %s", title, MAX_OF(16 - page_measure_width(title), 0),
               "", process->pid, text_format_totals(page, process->live, process_was_sampled(process)).text);
    if (process->state != STATE_RUNNING)
        page_print(page, TEXT_PLAIN, ", %s", process_state_names[process->state]);
    else if (process->rss_bytes)
        page_print(page, TEXT_PLAIN, ", RSS %s", units_format_size((double)process->rss_bytes).text);
    if (process->state == STATE_RUNNING && process->rss_bytes && !isnan(process->rss_growth))
        page_print(page, TEXT_PLAIN, ", %s", text_format_growth(page, process->rss_growth).text);
    for (size_t i = 0; i < process->warnings.count; i++)
        page_print(page, TEXT_WARNING, "%s%s", i ? ", " : "  warning: ", process->warnings.items[i].code);
    end_line(page);
}
