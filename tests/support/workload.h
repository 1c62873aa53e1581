/* Starts a program from tests/workloads and sends it steps. tests/workloads/workload.h is the server. */
#pragma once

#include <sys/types.h>

#include "support/child.h"

struct workload {
    const char *const *argv; /* a test may change argv and environment before the start */
    const char *const *environment;
    pid_t pid;
    struct child *child; /* nullptr if the tracer started the workload */
    int control_fd, peer_fd;
};

/*
 * A variant is glibc (also nullptr), glibc_static, musl, musl_static, jemalloc, jemalloc_preload,
 * jemalloc_static, jemalloc_je, jemalloc_rjem, tcmalloc or mimalloc. The name "libNAME.so" is a library.
 */
const char *workload_get_path(const char *name, const char *variant);
/* Returns the name that reports use for the variant's allocator. */
const char *get_variant_allocator(const char *variant);

/* Returns once the program waits for its first step. */
struct workload *workload_start(const char *name, const char *variant);
/*
 * Starts the workload at nice -20. Overhead is measured as a fraction of a core, so tests of it need a
 * workload that gets a full core on a loaded machine.
 */
struct workload *workload_start_high_priority(const char *name, const char *variant);
/* The two halves of workload_start(). Modify the workload in between, or use tracer_launch() to spawn it. */
struct workload *workload_new(const char *name, const char *variant);
void workload_spawn(struct workload *workload);
/* For a workload spawned elsewhere with peer_fd as its control fd: waits until it is ready, sets pid. */
void workload_read_handshake(struct workload *workload);

/* Runs one STEP, as in workload_run_step(w, "leak %d %d", 10, 300), and returns its result. */
long workload_run_step(struct workload *workload, const char *pattern, ...)
    __attribute__((format(printf, 2, 3)));
/* The two halves of workload_run_step(), for steps that run concurrently with the test. */
void workload_send(struct workload *workload, const char *line);
long workload_receive(struct workload *workload);
/* Makes workload_serve() return. If the test started the program, it must then exit with 0. */
void workload_finish(struct workload *workload);
