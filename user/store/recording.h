/* Recordings: a trace's reports in one SQLite database. docs/recordings.md has the schema. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "model/snapshot.h"

/* Neither object is thread-safe. */
struct recorder;
struct recording;

/*
 * Creates the file with mode 0600. The first report replaces an earlier recording at path; any other file, or
 * a recording still being written, is an error. Above limit_bytes (0 for none), old reports are downsampled.
 */
[[nodiscard]] int recorder_open(const char *path, uint64_t limit_bytes, struct recorder **recorder,
                                struct error *error);
void recorder_free(struct recorder *recorder);
DEFINE_SCOPED(struct recorder *, recorder_free)

/* Changes the file's owner, if the recorder created it and has permission. */
void recorder_set_owner(struct recorder *recorder, uid_t user, gid_t group);
/*
 * Takes complete, unfiltered snapshots in order, and stores all fields except cohorts, history and old. Each
 * is stored atomically, and later ones may succeed after a failure. -EBUSY if a reader kept the file locked.
 */
[[nodiscard]] int recorder_append(struct recorder *recorder, const struct snapshot *snapshot,
                                  struct error *error);

/* Reads only the reports present at this call. -EMEDIUMTYPE if the file is not a recording. */
[[nodiscard]] int recording_open(const char *path, struct recording **recording, struct error *error);
void recording_free(struct recording *recording);
DEFINE_SCOPED(struct recording *, recording_free)

/* At least 1. Reports are numbered from 0, oldest first. */
size_t recording_count_reports(const struct recording *recording);
double recording_get_elapsed_s(const struct recording *recording, size_t report);
/*
 * The caller owns the snapshot, which may outlive the recording. Call findings_add() for its findings, after
 * any symbolization and suppressions. Reading in ascending order is fastest.
 */
[[nodiscard]] int recording_read(struct recording *recording, size_t report, struct snapshot **snapshot,
                                 struct error *error);
