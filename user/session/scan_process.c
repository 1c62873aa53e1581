#include "session/scan_process.h"

#include <errno.h>
#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "heap/scan.h"
#include "session/context_private.h"
#include "session/unsampled.h"

constexpr int TERMINAL_PROGRESS_NS = 200 * NS_PER_MS;
constexpr uint64_t LOG_PROGRESS_NS = 5 * NS_PER_S;
/* A site gets a path only above 1/MAX_PATH_COUNT of the traced bytes, which bounds the path count. */
constexpr int MAX_PATH_COUNT = 20000;
/* Lets the threads that were paused inside the allocator return from it. */
constexpr int RESCAN_DELAY_US = 50000;

struct site_summary {
    uint64_t bytes;
    bool is_estimate;
};

struct job {
    const struct context *context;
    const struct target *target;
    struct scan *scan;                    /* nullptr if there is no block to check */
    ARRAY(struct site_summary) summaries; /* by site, from 0 */
    uint64_t total_bytes;
    struct process sites; /* symbolized after the pause */
    uint64_t deadline_ns;
    bool on_terminal, line_drawn;
    uint64_t next_progress_ns;
};

static uint64_t get_progress_period_ns(const struct job *job) {
    return job->on_terminal ? TERMINAL_PROGRESS_NS : LOG_PROGRESS_NS;
}

static void show_progress(void *context, uint64_t done_bytes, uint64_t total_bytes) {
    struct job *job = context;
    uint64_t now_ns = clock_now_ns();
    if (now_ns < job->next_progress_ns)
        return;
    job->next_progress_ns = now_ns + get_progress_period_ns(job);
    auto_free char *line =
        mem_printf("%sunfreed: scanning process %d: %s of %s%s", job->on_terminal ? "\r" : "",
                   job->target->pid, units_format_size((double)done_bytes).text,
                   units_format_size((double)total_bytes).text, job->on_terminal ? "\033[K" : "\n");
    log_write_raw(line);
    job->line_drawn = job->on_terminal;
}

static int copy_blocks(void *context, const struct extent *blocks, size_t count) {
    struct job *job = context;
    if (job->deadline_ns && clock_now_ns() >= job->deadline_ns)
        return -ETIMEDOUT;
    if (count && !job->scan)
        job->scan = scan_new();
    for (size_t i = 0; i < count; i++) {
        scan_add_block(job->scan, blocks[i].address, blocks[i].size, blocks[i].site);
        while (job->summaries.count < blocks[i].site)
            array_push(&job->summaries, (struct site_summary){0});
        job->summaries.items[blocks[i].site - 1].bytes += blocks[i].size;
        job->summaries.items[blocks[i].site - 1].is_estimate = blocks[i].is_estimate;
        job->total_bytes += blocks[i].size;
    }
    return 0;
}

static int read_while_paused(void *context, struct pause *pause, struct error *error) {
    struct job *job = context;
    job->deadline_ns = pause_get_deadline_ns(pause);
    int status = collector_copy_blocks(job->context->collector, job->target->image, copy_blocks, job);
    if (status < 0)
        return error_set(error, status,
                         status == -ESTALE ? "the process has exited"
                                           : "the block list was still being copied");
    if (!job->scan)
        return 0;
    scoped(arena_free) struct arena *arena = arena_new();
    struct process process = process_make_empty();
    target_describe(job->target, arena, &process);
    const struct session_options *options = job->context->options;
    kernel_root_list roots = {0};
    root_reader_read(job->context->root_reader, job->target->pid, &roots);
    struct scan_request scan = {.pause = pause,
                                .allocators = process.allocators,
                                .allocator_count = process.allocator_count,
                                .kernel_roots = roots,
                                .debug_dirs = options->debug_dirs,
                                .debug_dir_count = options->debug_dir_count,
                                .max_memory = job->context->budget.scan_bytes,
                                .deadline_ns = job->deadline_ns,
                                .on_progress = show_progress,
                                .context = job};
    status = scan_read(job->scan, &scan, error);
    free(roots.items);
    return status;
}

static bool is_suppressed(void *context, uint32_t site) {
    const struct job *job = context;
    const struct suppressions *suppressions = job->context->options->suppressions;
    return suppressions && site <= job->sites.site_count &&
           suppressions_match(suppressions, &job->sites.sites[site - 1]);
}

static bool is_estimate(void *context, uint32_t site) {
    const struct job *job = context;
    return site - 1 < job->summaries.count && job->summaries.items[site - 1].is_estimate;
}

static uint64_t get_site_id(void *context, uint32_t site) {
    const struct job *job = context;
    return site <= job->sites.site_count ? job->sites.sites[site - 1].id : 0;
}

/* Runs after the process has resumed, unless it is held at its exit. */
static struct scan_result finish_scan(struct job *job, struct reachability *reachability) {
    scoped(arena_free) struct arena *arena = arena_new();
    job->sites = collector_list_sites(job->context->collector, job->target->image, arena);
    if (job->sites.site_count)
        names_resolve_process(job->context->names, &job->sites, arena);
    const struct scan_sites callbacks = {
        is_suppressed, unsampled_needs_check(job->context, job->target) ? is_estimate : nullptr, job};
    struct scan_result found = scan_finish(job->scan, &callbacks);
    reachability->unreachable = found.unreachable;
    reachability->count = found.count;

    reachability->arena = arena_new();
    struct path *paths = arena_array(reachability->arena, struct path, job->summaries.count);
    for (uint32_t i = 0; i < job->summaries.count; i++)
        if (job->summaries.items[i].bytes > job->total_bytes / MAX_PATH_COUNT)
            paths[i] = scan_get_holder_path(job->scan, i + 1, reachability->arena, get_site_id, job);
    reachability->paths = paths;
    reachability->path_count = job->summaries.count;
    return found;
}

/* Returns false if another scan must confirm the result. */
static bool run_scan(const struct context *context, struct target *target, struct unsampled_check *check) {
    struct job job = {.context = context, .target = target, .on_terminal = isatty(STDERR_FILENO)};
    uint64_t start_ns = clock_now_ns();
    uint64_t max_pause_ns = context->options->max_pause_ns;
    job.next_progress_ns = start_ns + get_progress_period_ns(&job);

    job.scan = unsampled_needs_check(context, target) ? scan_new() : nullptr;

    struct error cause = {0};
    uint64_t pause_ns = 0;
    int status = command_run_paused(context->command, target->pid,
                                    (struct pause_options){PAUSE_TO_READ, max_pause_ns, &pause_ns},
                                    read_while_paused, &job, &cause);
    double pause_s = ns_to_s(pause_ns);
    scoped(scan_free) struct scan *scan = job.scan;
    if (job.line_drawn)
        log_write_raw("\r\033[K");
    struct reachability reachability = {.time_ns = clock_now_ns(), .at_exit = target->exiting};
    struct scan_result found =
        scan && status == 0 ? finish_scan(&job, &reachability) : (struct scan_result){0};
    bool is_final =
        status < 0 || unsampled_check_scan(check, context, target, &found, &reachability.unsampled);
    if (status == 0 && !collector_set_reachability(context->collector, target->image, &reachability))
        status = error_set(&cause, -ESTALE, "the process has exited");
    free(found.unreachable);
    free(job.summaries.items);
    if (status < 0) {
        target_set_scan_result(target, NAN,
                               status == -ETIMEDOUT
                                   ? WARNING(WARNING_SCAN_TIMEOUT, ns_to_s(max_pause_ns), cause.message)
                                   : WARNING(WARNING_SCAN_FAILED, cause.message));
        return true;
    }
    log_debug("scanned %s of process %d in a pause of %.3f s",
              units_format_size((double)found.bytes_read).text, target->pid, pause_s);
    target_set_scan_result(target, pause_s, found.warning);
    return is_final;
}

void scan_process(const struct context *context, struct target *target) {
    if (!context->options->scan || !target->instance || !target->heap)
        return;
    struct unsampled_check check = {0};
    while (!run_scan(context, target, &check))
        (void)usleep(RESCAN_DELAY_US);
    free(check.candidates.items);
}

void scan_all_processes(const struct context *context) {
    struct target *target;
    idmap_foreach (&context->running, target)
        scan_process(context, target);
}
