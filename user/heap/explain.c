#include "heap/explain.h"

#include <errno.h>
#include <semaphore.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "base/units.h"
#include "heap/breakdown.h"
#include "heap/capture.h"
#include "heap/reach.h"
#include "heap/summary.h"
#include "proc/thread_trap.h"

/* The part of --max-pause that is left for resuming the threads. */
constexpr double RESUME_FRACTION = 0.15;

/* The reader runs on its own thread, so that the pause can end at its deadline while reading continues. */
struct job {
    const struct explain_options *options;
    struct capture capture;
    struct explanation *explanation;
    pthread_t reader;
    bool reader_started;
    sem_t finished;
    bool consistent; /* everything was read in one pause */
    int status;
    struct error error;
};

#define add_warning(job, ...)                                                                                \
    warnings_add(&(job)->explanation->warnings, (job)->explanation->arena, WARNING(__VA_ARGS__))

static void reset_capture(struct job *job) {
    const struct explain_options *options = job->options;
    capture_clear(&job->capture);
    job->capture = (struct capture){.images_options = {options->debug_dirs, options->debug_dir_count},
                                    .needs_heap = true,
                                    .max_memory = options->max_memory};
}

static void open_process(struct job *job) {
    job->status = memory_open_process(job->options->pid, &job->capture.memory);
    if (job->status < 0)
        error_format(&job->error, "%s",
                     job->status == -ESRCH ? "the process has exited" : strerror(-job->status));
}

static void *open_and_read_process(void *context) {
    struct job *job = context;
    open_process(job);
    if (job->status == 0) {
        thread_list_copy_stacks(&job->capture.threads, job->capture.memory);
        job->status = capture_read(&job->capture, &job->error);
    }
    (void)sem_post(&job->finished);
    return nullptr;
}

static bool wait_semaphore(sem_t *semaphore, uint64_t deadline_ns) {
    struct timespec deadline = ns_to_timespec(deadline_ns);
    int status;
    do
        status = deadline_ns ? sem_clockwait(semaphore, CLOCK_MONOTONIC, &deadline) : sem_wait(semaphore);
    while (status < 0 && errno == EINTR);
    return status == 0;
}

static int read_registers(struct job *job, const struct pause *pause, struct error *error) {
    int status = thread_list_read(&job->capture.threads, pause);
    if (status == 0)
        return 0;
    thread_list_clear(&job->capture.threads);
    return error_set(error, status, "cannot read the registers: %s%s", strerror(-status),
                     status == -EPERM ? "; a thread that is blocked in a system call requires root" : "");
}

static int read_threads_while_paused(void *context, struct pause *pause, struct error *error) {
    struct job *job = context;
    int status = read_registers(job, pause, error);
    thread_list_copy_stacks(&job->capture.threads, job->capture.memory);
    return status;
}

static int format_pause_limit_error(const struct job *job, struct error *error) {
    return error_set(error, -ETIMEDOUT,
                     "reading the process takes longer than the pause limit of %s; raise --max-pause, or set "
                     "it to none",
                     units_format_time(ns_to_s(job->options->max_pause_ns)).text);
}

static int read_all_while_paused(void *context, struct pause *pause, struct error *error) {
    struct job *job = context;
    int status = read_registers(job, pause, error);
    if (status < 0)
        return status;
    status = thread_start(&job->reader, "unfreed-read", open_and_read_process, job);
    if (status < 0)
        return error_set(error, status, "cannot create a thread: %s", strerror(-status));
    job->reader_started = true;
    if (!wait_semaphore(&job->finished, pause_get_deadline_ns(pause)))
        return format_pause_limit_error(job, error);
    return pause_check_consistency(pause, error);
}

static uint64_t get_pause_timeout_ns(const struct job *job) {
    return job->options->max_pause_ns - (uint64_t)((double)job->options->max_pause_ns * RESUME_FRACTION);
}

static int run_paused(struct job *job, pause_job *read, struct error *cause) {
    uint64_t pause_ns = 0;
    int status = pause_run_job(job->options->pid,
                               (struct pause_options){PAUSE_TO_READ, get_pause_timeout_ns(job), &pause_ns},
                               read, job, cause);
    if (status == 0 || job->reader_started)
        job->explanation->pause_s = ns_to_s(pause_ns);
    return status;
}

/*
 * Pauses the process only to copy its stacks. Returns true if the heap is recognised and was read fast enough
 * to be read again within a pause; otherwise sets cause.
 */
static bool read_running_process(struct job *job, struct error *cause) {
    traps_prepare(); /* first, or the list of pages would be stale by the time of the read */
    uint64_t start_ns = clock_now_ns();
    open_process(job);
    if (job->status < 0)
        return false;
    uint64_t read_ns = clock_now_ns() - start_ns;
    int pause_status = run_paused(job, read_threads_while_paused, cause);
    start_ns = clock_now_ns();
    job->status = capture_read(&job->capture, &job->error);
    read_ns += clock_now_ns() - start_ns;
    if (pause_status < 0)
        return false;
    if (!capture_has_heap(&job->capture))
        error_format(cause, "a pause would add nothing, because the heap's blocks cannot be listed");
    else if (read_ns >= get_pause_timeout_ns(job))
        (void)format_pause_limit_error(job, cause);
    else
        return true;
    return false;
}

static void read_paused_process(struct job *job, struct error *cause) {
    reset_capture(job);
    job->consistent = run_paused(job, read_all_while_paused, cause) == 0;
    if (job->reader_started)
        (void)pthread_join(job->reader, nullptr);
    else
        (void)open_and_read_process(job);
}

static int check_process(pid_t pid, struct process_status *process, struct error *error) {
    if (process_read_status(pid, process) < 0)
        return error_set(error, -ESRCH, "process %d does not exist", pid);
    if (process->tgid != pid)
        return error_set(error, -ESRCH, "%d is a thread ID; specify its process ID, %d", pid, process->tgid);
    if (process->kernel_thread)
        return error_set(error, -ESRCH, "%d is a kernel thread, which has no address space", pid);
    pid_t task = pid;
    (void)process_find_live_thread(pid, &task);
    auto_free char *path = mem_printf("/proc/%d/mem", task);
    auto_fclose FILE *file = fopen(path, "re");
    if (!file && (errno == EACCES || errno == EPERM))
        return error_set(error, -EACCES, "no permission to read the memory of process %d; run with sudo",
                         pid);
    return 0;
}

static int read_process(struct job *job, struct error *error) {
    const struct explain_options *options = job->options;
    struct process_status process;
    int status = check_process(options->pid, &process, error);
    if (status < 0)
        return status;
    struct error cause = {0};
    if (!options->max_pause_ns || read_running_process(job, &cause))
        read_paused_process(job, &cause);
    if (job->status < 0 && (job->status != -EIO || !job->capture.memory))
        return error_set(error, job->status, "cannot read process %d: %s", options->pid, job->error.message);
    if (!job->consistent)
        add_warning(job, WARNING_NOT_PAUSED, cause.message);
    return 0;
}

static int read_core(struct job *job, struct error *error) {
    const struct explain_options *options = job->options;
    struct capture *capture = &job->capture;
    int status = memory_open_core(options->core, options->exe, thread_list_add, &capture->threads,
                                  &capture->memory, error);
    if (status < 0)
        return status;
    thread_list_copy_stacks(&capture->threads, capture->memory);
    job->status = capture_read(capture, &job->error);
    const struct memory_info *info = memory_get_info(capture->memory);
    job->consistent = !info->missing_bytes && capture->threads.count;
    if (!job->consistent)
        add_warning(job, capture->threads.count ? WARNING_CORE_TRUNCATED : WARNING_CORE_NOTES_MISSING,
                    info->missing_bytes);
    add_warning(job, info->zeros_are_ambiguous ? WARNING_CORE_RESIDENCY_UNKNOWN : WARNING_CORE_ESTIMATE);
    if (images_get_missing_path(capture->images))
        add_warning(job, WARNING_CORE_FILE_MISSING, images_get_missing_path(capture->images));
    return 0;
}

/* Returns whether the heap walk is complete enough to classify blocks as lost. */
static bool check_heap(struct job *job, const char *unknown_allocator) {
    const struct heap *heap = &job->capture.heap;
    const struct memory_breakdown *breakdown = &job->explanation->breakdown;
    if (unknown_allocator || !breakdown->allocator)
        add_warning(job, unknown_allocator ? WARNING_ALLOCATOR_UNSUPPORTED : WARNING_ALLOCATOR_UNRECOGNISED,
                    unknown_allocator);
    /* In a running process, a few small inconsistencies are expected. */
    bool is_corrupt =
        heap->timed_out ||
        (heap->corrupt_address && (job->consistent || heap->skipped_bytes > breakdown->rss_bytes / 100));
    if (is_corrupt)
        add_warning(job, WARNING_HEAP_DAMAGED, heap->corrupt_address);
    if (heap->truncated)
        add_warning(job, WARNING_GRAPH_MEMORY_LIMIT, job->options->max_memory);
    if (job->status < 0 && job->consistent)
        add_warning(job, WARNING_SCAN_FAILED, job->error.message);
    return !is_corrupt && job->status == 0;
}

static int compare_by_bytes(const void *left, const void *right) {
    const struct block_type *a = left;
    const struct block_type *b = right;
    if (a->all.bytes != b->all.bytes)
        return a->all.bytes < b->all.bytes ? 1 : -1;
    return (a->all.blocks < b->all.blocks) - (a->all.blocks > b->all.blocks);
}

static void list_types(struct job *job, struct block_type *types, size_t count) {
    struct explanation *explanation = job->explanation;
    qsort(types, count, sizeof(*types), compare_by_bytes);
    explanation->types = types;
    while (explanation->type_count < MIN_OF(count, job->options->top) &&
           types[explanation->type_count].all.blocks)
        explanation->type_count++;
}

static void count_blocks(struct job *job) {
    const struct capture *capture = &job->capture;
    const struct graph *graph = &capture->graph;
    struct explanation *explanation = job->explanation;
    size_t count = types_count_classes(capture->types);
    struct block_type *types = arena_array(explanation->arena, struct block_type, count);
    for (unsigned class = SIZE_CLASSES; class < count; class++)
        types[class].name = arena_strdup(explanation->arena, types_get_name(capture->types, class));
    for (uint32_t node = 0; node < graph->block_count; node++) {
        struct allocation_totals block = {block_list_get(&graph->blocks, node).size, 1};
        enum reach level = capture->levels[node];
        if (!graph->classes[node])
            continue;
        struct block_type *type =
            &types[graph->classes[node] < SIZE_CLASSES ? get_size_class(block.bytes) : graph->classes[node]];
        block_type_add_block(type, block.bytes);
        if (level == REACH_LOST || level == REACH_LOST_CYCLE) {
            allocation_totals_add(&type->unreachable, block);
            allocation_totals_add(&explanation->lost[level == REACH_LOST ? LOSS_INDIRECT : LOSS_CYCLES],
                                  block);
        }
    }
    for (uint32_t root = graph->block_count; root < graph_count_nodes(graph); root++) {
        if (capture->levels[root] != REACH_LOST)
            continue;
        graph_foreach_edge (graph, root, edge)
            allocation_totals_add(
                &explanation->lost[LOSS_DIRECT],
                (struct allocation_totals){block_list_get(&graph->blocks, edge_get_target(*edge)).size, 1});
    }
    explanation->lost[LOSS_INDIRECT].bytes -= explanation->lost[LOSS_DIRECT].bytes;
    explanation->lost[LOSS_INDIRECT].blocks -= explanation->lost[LOSS_DIRECT].blocks;
    list_types(job, types, count);
}

static void analyze_capture(struct job *job) {
    struct capture *capture = &job->capture;
    struct explanation *explanation = job->explanation;
    const struct memory_info *info = memory_get_info(capture->memory);
    explanation->pid = info->pid;
    explanation->comm = info->comm[0] ? text_escape_copy(explanation->arena, info->comm) : nullptr;
    explanation->from_core = info->is_core;
    explanation->breakdown = memory_breakdown_compute(&capture->heap);
    const char *unknown_allocator = heap_find_unknown_allocator(&capture->heap);
    bool is_valid = check_heap(job, unknown_allocator);
    if (capture_has_heap(capture)) {
        explanation->reachability_known = is_valid && job->consistent;
        capture_compute_reachability(capture, explanation->reachability_known);
        if (capture->graph.partial)
            add_warning(job, WARNING_SCAN_PARTIAL);
        count_blocks(job);
        capture_find_holders(capture, nullptr);
        holders_list_largest(capture->holders, job->options->top, explanation);
    } else if (capture->heap.truncated) {
        list_types(
            job, arena_copy(explanation->arena, capture->heap.sizes, SIZE_CLASSES, sizeof(struct block_type)),
            SIZE_CLASSES);
    }
    summary_write(&explanation->breakdown, info->is_core ? 0 : info->pid, unknown_allocator, explanation);
}

int explain_memory(const struct explain_options *options, struct explanation **result, struct error *error) {
    scoped(explanation_free) struct explanation *explanation = explanation_new();
    struct job job = {.options = options, .explanation = explanation};
    reset_capture(&job);
    (void)sem_init(&job.finished, 0, 0);
    int status = options->core ? read_core(&job, error) : read_process(&job, error);
    if (status == 0) {
        analyze_capture(&job);
        *result = take_ptr(explanation);
    }
    capture_clear(&job.capture);
    return status;
}
