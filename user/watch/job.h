/* One trace of the service and its recording, run on a separate thread. Call only from the main thread. */
#pragma once

#include "watch/config.h"

struct job;

struct job_options {
    struct config *config;
    /* nullptr traces the processes that match the always_* settings, until stopped. */
    const struct candidate_group *candidates;
    const char *recording; /* nullptr for none */
    int wake_fd;           /* an eventfd, signalled after each report and on completion */
};

/* Returns the maximum size in bytes of one job's recording. */
uint64_t job_get_recording_limit(const struct config *config);

[[nodiscard]] int job_start(const struct job_options *options, struct job **job, struct error *error);
/* Stops the job, joins its thread and frees it. */
void job_free(struct job *job);
DEFINE_SCOPED(struct job *, job_free)

void job_request_stop(struct job *job);

struct job_update {
    struct snapshot *snapshot; /* the latest, or nullptr if none is new; the caller owns the reference */
    bool ended;                /* probes are removed and the recording is closed */
    const char *failure;       /* once ended, nullptr or the error message; valid until job_free() */
    /* Same lifetime; the first process's memory breakdown, if no leak explains its growth. */
    const char *breakdown;
};

struct job_update job_take_update(struct job *job);
/* Whether the job is more than GRACE_S past its deadline. */
bool job_is_stuck(const struct job *job, uint64_t now_ns);
