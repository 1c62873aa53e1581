#include "cli/report_queue.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"

constexpr uint64_t PROGRESS_CHECK_NS = 50 * NS_PER_MS;

constexpr int MAX_REPORTS = 256;
constexpr int MAX_QUEUED_SITES = 20000;

struct report_queue {
    struct output *output;
    void (*on_failure)(void *context);
    void *context;
    pthread_t writer;
    int status;
    struct error error;

    pthread_mutex_t lock; /* protects the fields below */
    pthread_cond_t changed;
    struct snapshot *pending[MAX_REPORTS];
    size_t first, count, site_count, dropped_count;
    bool writing, stalled, stopping;
};

static size_t count_sites(const struct snapshot *snapshot) {
    size_t count = 0;
    for (size_t i = 0; i < snapshot->process_count; i++)
        count += snapshot->processes[i].site_count + 1;
    return count;
}

static struct snapshot *pop_oldest(struct report_queue *queue) {
    struct snapshot *snapshot = queue->pending[queue->first++ % MAX_REPORTS];
    queue->count--;
    queue->site_count -= count_sites(snapshot);
    return snapshot;
}

static void *write_reports(void *argument) {
    struct report_queue *queue = argument;
    pthread_mutex_lock(&queue->lock);
    while (queue->count || !queue->stopping) {
        if (!queue->count) {
            pthread_cond_wait(&queue->changed, &queue->lock);
            continue;
        }
        struct snapshot *snapshot = pop_oldest(queue);
        queue->writing = true;
        pthread_mutex_unlock(&queue->lock);
        if (queue->status == 0 &&
            (queue->status = output_write_report(queue->output, snapshot, &queue->error)) < 0)
            queue->on_failure(queue->context);
        snapshot_unref(snapshot);
        pthread_mutex_lock(&queue->lock);
        queue->writing = queue->stalled = false;
        pthread_cond_broadcast(&queue->changed);
    }
    pthread_mutex_unlock(&queue->lock);
    return nullptr;
}

int report_queue_new(struct output *output, void (*on_failure)(void *context), void *context,
                     struct report_queue **result, struct error *error) {
    auto_free struct report_queue *queue = mem_new(struct report_queue);
    *queue = (struct report_queue){.output = output,
                                   .on_failure = on_failure,
                                   .context = context,
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};
    int status = thread_start(&queue->writer, "unfreed-write", write_reports, queue);
    if (status < 0)
        return error_set(error, status, "cannot start a thread: %s; raise RLIMIT_NPROC or pids.max",
                         strerror(-status));
    *result = take_ptr(queue);
    return 0;
}

static struct timespec get_writer_cpu_time(const struct report_queue *queue) {
    clockid_t clock;
    struct timespec time = {0};
    if (pthread_getcpuclockid(queue->writer, &clock) == 0)
        (void)clock_gettime(clock, &time);
    return time;
}

/* Waits until the queue is drained, or the writer uses no CPU time, which means it is blocked on output. */
static void await_writer(struct report_queue *queue) {
    while ((queue->writing || queue->count) && !queue->stalled) {
        struct timespec before = get_writer_cpu_time(queue);
        const struct timespec deadline = ns_to_timespec(clock_now_ns() + PROGRESS_CHECK_NS);
        if (pthread_cond_clockwait(&queue->changed, &queue->lock, CLOCK_MONOTONIC, &deadline) != 0) {
            struct timespec after = get_writer_cpu_time(queue);
            queue->stalled =
                queue->writing && before.tv_sec == after.tv_sec && before.tv_nsec == after.tv_nsec;
        }
    }
}

void report_queue_add(struct report_queue *queue, struct snapshot *snapshot) {
    size_t site_count = count_sites(snapshot);
    pthread_mutex_lock(&queue->lock);
    for (; queue->count == MAX_REPORTS || (queue->count && queue->site_count + site_count > MAX_QUEUED_SITES);
         queue->dropped_count++)
        snapshot_unref(pop_oldest(queue));
    queue->pending[(queue->first + queue->count++) % MAX_REPORTS] = snapshot_ref(snapshot);
    queue->site_count += site_count;
    pthread_cond_broadcast(&queue->changed);
    await_writer(queue);
    pthread_mutex_unlock(&queue->lock);
}

int report_queue_finish(struct report_queue *queue, struct error *error) {
    if (!queue)
        return 0;
    pthread_mutex_lock(&queue->lock);
    queue->stopping = true;
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    pthread_join(queue->writer, nullptr);
    if (queue->dropped_count)
        log_warning("%zu reports were dropped because the output was blocked; --record stores every report",
                    queue->dropped_count);
    int status = queue->status < 0 ? error_set(error, queue->status, "%s", queue->error.message) : 0;
    free(queue);
    return status;
}
