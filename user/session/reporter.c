#include "session/reporter.h"

#include <errno.h>
#include <semaphore.h>
#include <string.h>
#include <sys/eventfd.h>

#include "analysis/findings.h"
#include "analysis/growth.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "proc/process.h"
#include "session/memory_budget.h"
#include "session/rss_breakdown.h"

/* While a snapshot is being processed, the reporter thread owns every field except busy. */
struct reporter {
    const struct session_options *options;
    struct names *names;
    struct growth *growth;
    struct rss_breakdowns breakdowns;
    pthread_t thread;
    sem_t posted;
    int done_fd;

    bool busy;
    struct snapshot *snapshot; /* nullptr ends the thread */
    bool for_report;
    uint64_t sample_delay_ns;
    int status;
    struct error error;
};

/* A thread may have been renamed since it last allocated. */
static void refresh_thread_names(struct arena *arena, struct process *process) {
    for (size_t i = 0; process->state == STATE_RUNNING && i < process->thread_count; i++) {
        struct thread *thread = &process->threads[i];
        char name[COMM_SIZE];
        if (!thread->ended && process_read_thread_name(process->pid, thread->tid, name) == 0 &&
            (!thread->name ||
             /* Keeps a longer name that came from the runtime. */
             strncmp(thread->name, name, COMM_SIZE - 1) != 0))
            thread->name = text_escape_copy(arena, name);
    }
}

static void classify_snapshot(struct reporter *reporter, struct snapshot *snapshot) {
    names_resolve(reporter->names, snapshot);
    /* Excludes symbolization from the cost: debug information is read only once. */
    uint64_t start_ns = clock_thread_cpu_ns();
    growth_classify(reporter->growth, snapshot);
    reporter->sample_delay_ns = MAX_OF((uint64_t)(growth_get_sample_delay_s(snapshot) * NS_PER_S),
                                       SAMPLE_IDLE_FACTOR * (clock_thread_cpu_ns() - start_ns));
}

static void deliver_report(struct reporter *reporter, struct snapshot *snapshot) {
    const struct session_options *options = reporter->options;
    for (size_t i = 0; i < snapshot->process_count; i++)
        refresh_thread_names(snapshot->arena, &snapshot->processes[i]);
    rss_breakdowns_extend_warnings(&reporter->breakdowns, snapshot);
    if (options->suppressions)
        suppressions_apply(options->suppressions, snapshot);
    findings_add(snapshot);
    if (reporter->status == 0)
        reporter->status = options->on_report(options->context, snapshot, &reporter->error);
}

/* One thread serves all reports: new threads would spread retained memory over more glibc arenas. */
static void *run_reporter(void *argument) {
    struct reporter *reporter = argument;
    while (TEMP_FAILURE_RETRY(sem_wait(&reporter->posted)) == 0 && reporter->snapshot) {
        classify_snapshot(reporter, reporter->snapshot);
        if (reporter->for_report)
            deliver_report(reporter, reporter->snapshot);
        snapshot_unref(take_ptr(reporter->snapshot));
        mem_trim();
        (void)eventfd_write(reporter->done_fd, 1);
    }
    return nullptr;
}

int reporter_new(const struct session_options *options, struct names *names, struct reporter **result,
                 struct error *error) {
    auto_close int done_fd = eventfd(0, EFD_CLOEXEC);
    if (done_fd < 0)
        return error_set(error, -errno, "cannot create an eventfd: %s; raise the open file limit",
                         strerror(errno));
    auto_free struct reporter *reporter = mem_new(struct reporter);
    (void)sem_init(&reporter->posted, 0, 0);
    int status = thread_start(&reporter->thread, "unfreed-report", run_reporter, reporter);
    if (status < 0)
        return error_set(error, status, "cannot start the reporter thread: %s; raise the task limit",
                         strerror(-status));
    reporter->options = options;
    reporter->names = names;
    reporter->growth = growth_new();
    growth_limit_memory(reporter->growth, memory_budget_compute(options).history_bytes);
    reporter->done_fd = take_fd(&done_fd);
    *result = take_ptr(reporter);
    return 0;
}

void reporter_free(struct reporter *reporter) {
    if (!reporter)
        return;
    (void)reporter_wait(reporter, nullptr);
    (void)sem_post(&reporter->posted);
    (void)pthread_join(reporter->thread, nullptr);
    (void)sem_destroy(&reporter->posted);
    rss_breakdowns_clear(&reporter->breakdowns);
    growth_free(reporter->growth);
    (void)close(reporter->done_fd);
    free(reporter);
}

void reporter_submit_snapshot(struct reporter *reporter, struct snapshot *snapshot, bool for_report) {
    reporter->snapshot = snapshot;
    reporter->for_report = for_report;
    reporter->busy = true;
    (void)sem_post(&reporter->posted);
}

bool reporter_is_busy(const struct reporter *reporter) {
    return reporter->busy;
}

int reporter_get_fd(const struct reporter *reporter) {
    return reporter->done_fd;
}

int reporter_wait(struct reporter *reporter, struct error *error) {
    if (reporter->busy) {
        eventfd_t ignored;
        (void)TEMP_FAILURE_RETRY(eventfd_read(reporter->done_fd, &ignored));
        reporter->busy = false;
    }
    if (reporter->status < 0 && error)
        *error = reporter->error;
    return reporter->status;
}

uint64_t reporter_get_sample_delay_ns(const struct reporter *reporter) {
    return reporter->sample_delay_ns;
}
