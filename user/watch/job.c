#include "watch/job.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "proc/pause.h"
#include "session/session.h"
#include "store/recording.h"
#include "watch/breakdown_text.h"
#include "watch/outcome.h"

/* Verdicts need about 20 generations. */
constexpr int REPORTS_PER_TRACE = 24;
constexpr int GRACE_S = 600;

struct job {
    struct config *config;
    struct session_options options;
    pid_t pids[POLICY_MAX_WORKERS];
    char *recording;
    struct recorder *recorder;
    double bytes_per_s; /* of the first process, when the trace began */
    bool unexplained;   /* as of the last report */
    char *breakdown;
    int wake_fd;
    pthread_t thread;
    bool started;
    uint64_t deadline_ns; /* expected end time; 0 for none */

    pthread_mutex_t lock; /* protects the fields below */
    struct session *session;
    struct snapshot *latest;
    bool stop_requested, ended;
    int status;
    struct error error;
};

uint64_t job_get_recording_limit(const struct config *config) {
    return config->state_limit / 2 / (config->rules.max_traces + 1);
}

static bool is_always_traced(const void *settings, pid_t pid) {
    const struct config *config = settings;
    return matcher_match_pid(config->always, pid) && !matcher_may_match_pid(config->exclude, pid);
}

/* A write error, such as a full disk, closes the recording; the trace continues. */
static void record_snapshot(struct job *job, const struct snapshot *snapshot) {
    struct error error;
    if (!job->recorder || recorder_append(job->recorder, snapshot, &error) == 0)
        return;
    log_warning("recording stopped: %s", error.message);
    recorder_free(take_ptr(job->recorder));
}

static int on_report(void *context, struct snapshot *snapshot, struct error *error) {
    struct job *job = context;
    (void)error;
    (void)pthread_mutex_lock(&job->lock);
    snapshot_unref(job->latest);
    job->latest = snapshot_ref(snapshot);
    (void)pthread_mutex_unlock(&job->lock);
    (void)eventfd_write(job->wake_fd, 1);
    job->unexplained = false;
    for (const struct process *process = snapshot->processes;
         process < snapshot->processes + snapshot->process_count; process++)
        job->unexplained |= process->pid == job->pids[0] && process->state == STATE_RUNNING &&
                            !is_growth_explained(process, job->bytes_per_s);
    record_snapshot(job, snapshot);
    return 0;
}

static void set_session(struct job *job, struct session *session) {
    (void)pthread_mutex_lock(&job->lock);
    job->session = session;
    if (session && job->stop_requested)
        session_request_stop(session);
    (void)pthread_mutex_unlock(&job->lock);
}

static int run_session(struct job *job, struct error *error) {
    scoped(session_free) struct session *session = nullptr;
    int status = session_new(&job->options, &session, error);
    if (status < 0)
        return status;
    struct session_outcome outcome;
    set_session(job, session);
    status = session_run(session, &outcome, error);
    set_session(job, nullptr);
    return status;
}

static void *run_job(void *context) {
    struct job *job = context;
    struct error error = {0};
    if (job->recording &&
        recorder_open(job->recording, job_get_recording_limit(job->config), &job->recorder, &error) < 0)
        log_warning("this trace is not recorded: %s", error.message);

    if (job->options.patch != PATCH_NEVER || job->options.scan)
        pause_prepare();
    int status = run_session(job, &error);
    recorder_free(take_ptr(job->recorder));

    (void)pthread_mutex_lock(&job->lock);
    bool stopped = job->stop_requested;
    (void)pthread_mutex_unlock(&job->lock);
    if (status == 0 && job->unexplained && !stopped)
        job->breakdown = breakdown_text_create(job->pids[0], job->config, job->options.max_memory);

    (void)pthread_mutex_lock(&job->lock);
    job->status = status;
    job->error = error;
    job->ended = true;
    (void)pthread_mutex_unlock(&job->lock);
    (void)eventfd_write(job->wake_fd, 1);
    return nullptr;
}

static struct session_options build_session_options(struct job *job) {
    const struct config *config = job->config;
    struct session_options options = session_get_defaults();
    options.sample_bytes = config->sample_bytes;
    options.patch = config->may_patch ? PATCH_AUTO : PATCH_NEVER;
    options.forbids_redirects = !config->may_patch;
    options.target_overhead = config->max_overhead_percent;
    options.max_overhead_percent = config->max_overhead_percent;
    options.faults_without_allocator = true;
    options.interval_ns = config->trace_ns / REPORTS_PER_TRACE;
    options.suppressions = config->suppressions;
    options.debug_dirs = config->debug_dirs.items;
    options.debug_dir_count = config->debug_dirs.count;
    options.on_report = on_report;
    options.context = job;

    /* The BPF ring buffer and address map are charged to the service, so they count against budget. */
    uint64_t budget =
        config->max_memory / MAX_OF(config->rules.max_traces + !matcher_is_empty(config->always), 1);
    options.ring_bytes = 2 * MIB;
    while (options.ring_bytes < 16 * MIB && options.ring_bytes * 16 <= budget)
        options.ring_bytes *= 2;
    options.max_blocks = MIN_OF(budget / 512, SESSION_DEFAULT_MAX_BLOCKS);
    options.max_memory = budget / 2;
    return options;
}

static void set_targets(struct job *job, const struct candidate_group *candidates) {
    const struct config *config = job->config;
    struct session_options *options = &job->options;
    if (!candidates) {
        options->targets.matches = is_always_traced;
        options->targets.matcher = config;
        options->targets.description = matcher_describe(config->always);
        options->interval_ns = MIN_OF(options->interval_ns, config->interval_ns);
        options->report_on_exit = true;
        return;
    }
    options->scan = config->max_pause_ns > 0;
    for (size_t i = 0; i < candidates->count; i++) {
        job->pids[i] = candidates->items[i].identity.pid;
        /* Never patch or pause an automatically selected PID 1: a crash of init panics the kernel. */
        if (job->pids[i] == 1) {
            options->patch = PATCH_NEVER;
            options->scan = false;
        }
    }
    job->deadline_ns = clock_now_ns() + config->trace_ns;
    options->targets.pids = job->pids;
    options->targets.pid_count = candidates->count;
    options->report_on_exit = candidates->count > 1;
    options->max_pause_ns = config->max_pause_ns;
    job->bytes_per_s = candidates->items[0].bytes_per_s;
    options->duration_ns = config->trace_ns;
    options->quiet = true;
    uint64_t evidence_ns = config->trace_ns;
    if (candidates->reason != REASON_GROWTH) {
        evidence_ns = MIN_OF(evidence_ns, config->rules.poll_ns);
        options->interval_ns = MIN_OF(options->interval_ns, 2 * rules_get_tick_ns(&config->rules));
    }
    options->sample_bytes =
        policy_get_sample_bytes(candidates->items[0].bytes_per_s, evidence_ns, config->sample_bytes);
}

int job_start(const struct job_options *options, struct job **result, struct error *error) {
    scoped(job_free) struct job *job = mem_new(struct job);
    (void)pthread_mutex_init(&job->lock, nullptr);
    job->config = config_ref(options->config);
    job->recording = options->recording ? mem_strdup(options->recording) : nullptr;
    job->wake_fd = options->wake_fd;
    job->options = build_session_options(job);
    set_targets(job, options->candidates);
    int code = thread_start(&job->thread, "unfreed-trace", run_job, job);
    if (code < 0)
        return error_set(error, code, "cannot start a thread: %s; raise TasksMax", strerror(-code));
    job->started = true;
    *result = take_ptr(job);
    return 0;
}

void job_free(struct job *job) {
    if (!job)
        return;
    if (job->started) {
        job_request_stop(job);
        (void)pthread_join(job->thread, nullptr);
    }
    (void)pthread_mutex_destroy(&job->lock);
    snapshot_unref(job->latest);
    config_unref(job->config);
    free(job->recording);
    free(job->breakdown);
    free(job);
}

void job_request_stop(struct job *job) {
    (void)pthread_mutex_lock(&job->lock);
    if (!job->stop_requested)
        job->deadline_ns = clock_now_ns();
    job->stop_requested = true;
    if (job->session)
        session_request_stop(job->session);
    (void)pthread_mutex_unlock(&job->lock);
}

struct job_update job_take_update(struct job *job) {
    (void)pthread_mutex_lock(&job->lock);
    struct job_update update = {take_ptr(job->latest), job->ended,
                                job->status < 0 ? job->error.message : nullptr,
                                job->ended ? job->breakdown : nullptr};
    (void)pthread_mutex_unlock(&job->lock);
    return update;
}

bool job_is_stuck(const struct job *job, uint64_t now_ns) {
    return job->deadline_ns && now_ns > job->deadline_ns + GRACE_S * NS_PER_S;
}
