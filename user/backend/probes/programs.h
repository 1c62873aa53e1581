/* The loaded BPF programs and maps. Nothing is pinned, so all are freed on exit. Thread-safe. */
#pragma once

#include "backend/event_source.h"
#include "backend/kernel.h"
#include "backend/probes/block_set.h"
#include "backend/probes/ring.h"

struct programs;

/* Probes the kernel's features, loads the programs and attaches the tracepoints. */
[[nodiscard]] int programs_new(const struct event_source_options *options, struct programs **programs,
                               struct error *error);
void programs_free(struct programs *programs);
DEFINE_SCOPED(struct programs *, programs_free)

const struct features *programs_get_features(const struct programs *programs);
/* Call only while no process is traced. */
void programs_reset_losses(struct programs *programs);

void programs_set_epoch(struct programs *programs, pid_t pid, uint8_t epoch);

struct block_set *programs_get_blocks(const struct programs *programs);
struct copy_guard *programs_get_copy_guard(const struct programs *programs);

/* For links.c. */
/* Call before the first use of the perf program. Not thread-safe. */
[[nodiscard]] int programs_load_perf(struct programs *programs, struct error *error);
int programs_get_call_fd(const struct programs *programs, bool perf);
/* Returns the file's link counter, from which BPF estimates the overhead of other processes' links. */
uint32_t *programs_get_link_count(const struct programs *programs, uint32_t module_id);
/* Opens a reader of the event ring buffer. */
[[nodiscard]] int programs_open_ring(struct programs *programs, struct ring **ring, struct error *error);
