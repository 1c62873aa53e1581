/* Builds synthetic snapshots for the tests of report formats and views. */
#pragma once

#include "report/format.h"

/* The snapshot's capacity is 8 processes. The trace starts at 2026-01-02 03:04:05 UTC. */
struct snapshot *builder_new_snapshot(double elapsed_s);
/* The process's capacity is site_count sites and 8 threads. */
struct process *builder_add_process(struct snapshot *snapshot, int32_t pid, const char *comm,
                                    size_t site_count);
void builder_add_thread(struct process *process, int32_t tid, const char *name);
/*
 * Adds a site to the most recently added process. stack has the form "outer|inner|malloc". Each function f is
 * in /usr/bin/server at f.c:7, or with "f#9" at f.c:9; "*f" is inlined into the preceding function, and
 * malloc is the probed function.
 */
struct site *builder_add_site(struct snapshot *snapshot, const char *stack);
/* Sets the stack and id of site from a string in the format of builder_add_site(). */
void builder_set_stack(struct arena *arena, struct site *site, const char *stack);
/* Adds thread tid's live blocks to site and its process; allocated is twice live. At most 8 per site. */
struct site *builder_add_blocks(struct snapshot *snapshot, struct site *site, int32_t tid, uint64_t bytes,
                                uint64_t blocks);

/*
 * Returns report n (report_number) of "server" (100), at 5n seconds. The main thread never allocates.
 *     main|serve|*remember|malloc   growing  worker-a (101): n x 30 KiB in n x 30 blocks
 *                                            worker-b (102): n x 10 KiB in n x 10 blocks
 *     main|serve|cache_fill|malloc  bounded  worker-b: 100 KiB in 2 blocks
 *     main|warm_up|malloc           unknown  worker-a: 60 KiB in 600 blocks, freed from report 4 on
 */
struct snapshot *builder_new_server(unsigned report_number);

/* Writes snapshots to a temporary file in output_format and returns its path. Takes ownership of them. */
const char *builder_write_file(const struct format *output_format, struct view view,
                               struct snapshot **snapshots, size_t count);
