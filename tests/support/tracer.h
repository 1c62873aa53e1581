/*
 * Runs the unfreed binary. tracer_attach() and tracer_launch() pass `-f json -i 1h --max-overhead none`, then
 * the arguments in $UNFREED_TEST_OPTIONS, then options; for a repeated option the last value applies. They
 * add `--patch never`, unless --patch or --fast is among them.
 */
#pragma once

#include <jansson.h>

#include "support/child.h"
#include "support/workload.h"

/* Both return after all probes are attached; tracer_launch() also waits for the workload's handshake. */
struct child *tracer_attach(pid_t pid, const char *const *options);
struct child *tracer_launch(struct workload *workload, const char *const *options);
/* Returns the argv prefix that tracer_attach() and tracer_launch() use. */
const char *const *tracer_build_command(const char *const *options);
/* Returns true if $UNFREED_TEST_OPTIONS contains --fast. */
bool tracer_is_fast(void);

/* These add no default options. tracer_start() waits for the `tracing` line, unfreed_run() for exit. */
struct child *tracer_start(const char *const *arguments);
struct child *unfreed_run(const char *const *arguments);
void tracer_wait_until_ready(struct child *tracer);

/* Sends SIGUSR1 and returns the report, which includes all target events before the call. */
json_t *tracer_request_report(struct child *tracer);
/* Returns the next report, whether periodic, requested or final. */
json_t *tracer_read_report(struct child *tracer);
/* Waits for the tracer to exit and returns its final report. Sets tracer->status. */
json_t *tracer_read_final_report(struct child *tracer);
/* Sends SIGINT, requires status 0 and returns the final report. Not for a COMMAND, which gets the signal. */
json_t *tracer_stop(struct child *tracer);

/* The common fixture: one started workload and a tracer attached to it. */
struct fixture {
    struct workload *workload;
    struct child *tracer;
};

struct fixture fixture_attach(const char *name, const char *variant, const char *const *options);
/* Requests a report and returns the workload's process object. Fails if any event was dropped. */
json_t *fixture_get_process(struct fixture fixture);
/* Stops the workload. Both the workload and the tracer must exit with status 0. */
void fixture_finish(struct fixture fixture);

/* Run `unfreed report PATH`, which must succeed. Return its stdout, or the first process of its JSON. */
const char *run_report_command(const char *path, const char *const *options);
json_t *load_reported_process(const char *path, const char *const *options);
