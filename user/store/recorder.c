/*
 * Writes a recording. It uses a rollback journal, not a write-ahead log, so that the single file is complete
 * after every report, and can be copied from a full disk or read from a read-only one.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/units.h"
#include "store/changes.h"
#include "store/downsample.h"
#include "store/recording.h"

struct recorder {
    char *path;
    int fd; /* holds the flock() that excludes other writers */
    sqlite3 *db;
    struct changes *changes;
    uint64_t limit_bytes;
    bool created, has_reports, warned_of_size;
};

static int set_errno_error(const struct recorder *recorder, int code, struct error *error) {
    const char *advice = "pass a writable path to --record";
    if (code == -ENOSPC || code == -EDQUOT || code == -EFBIG)
        advice = "free disk space, or lower --record-limit";
    else if (code == -ENOENT)
        advice = "create the parent directory";
    return error_set(error, code, "cannot record to %s: %s; %s%s", recorder->path, strerror(-code),
                     recorder->has_reports ? "the earlier reports are intact; " : "", advice);
}

static int set_sqlite_error(const struct recorder *recorder, int status, struct error *error) {
    if (status == SQLITE_BUSY)
        return error_set(error, -EBUSY,
                         "a report is missing from %s, because another process held its lock; end "
                         "long-running queries, or run them on a copy",
                         recorder->path);
    if (status == SQLITE_FULL)
        return set_errno_error(recorder, -ENOSPC, error);
    int cause = sqlite3_system_errno(recorder->db);
    if ((status == SQLITE_IOERR || status == SQLITE_CANTOPEN) && cause > 0)
        return set_errno_error(recorder, -cause, error);
    return error_set(error, -EIO, "cannot record to %s: %s; remove it, or pass a different path to --record",
                     recorder->path, sqlite3_errstr(status));
}

static int open_and_lock_file(struct recorder *recorder, struct error *error) {
    const char *path = recorder->path;
    int flags = O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    recorder->fd = open(path, flags | O_CREAT | O_EXCL, 0600);
    recorder->created = recorder->fd >= 0;
    struct stat status;
    if (!recorder->created && errno == EEXIST && lstat(path, &status) == 0) {
        if (!S_ISREG(status.st_mode))
            return error_set(error, -EEXIST, "%s is not a regular file; pass a different path to --record",
                             path);
        recorder->fd = open(path, flags);
    }
    if (recorder->fd < 0 || fstat(recorder->fd, &status) < 0)
        return set_errno_error(recorder, -errno, error);
    if (flock(recorder->fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        recorder->created = false;
        return error_set(error, -EBUSY, "another trace is recording to %s; pass a different path to --record",
                         path);
    }
    int64_t version = status.st_size > 0 ? schema_read_version(recorder->fd) : RECORDING_VERSION;
    if (version < 0 || version > RECORDING_VERSION)
        return error_set(error, -EEXIST,
                         "%s exists and is not a recording in a supported format, so it is not overwritten; "
                         "remove it, or pass a different path to --record",
                         path);
    (void)fchmod(recorder->fd, 0600); /* some file systems do not support modes */
    return 0;
}

/* Replaces the tables of an earlier recording, which may have an older version. */
static int create_tables(sqlite3 *db) {
    int status = sql_execute(db, "PRAGMA application_id = %d; PRAGMA user_version = %d",
                             RECORDING_APPLICATION_ID, RECORDING_VERSION);
    for (int i = -1; i < TABLE_COUNT && status == SQLITE_OK; i++) {
        const struct table *table = i < 0 ? &schema_reports : &schema_tables[i];
        auto_free char *sql = table_format_create(table);
        status = sql_execute(db, "DROP TABLE IF EXISTS %s; %s", table->name, sql);
    }
    return status;
}

static int open_database(struct recorder *recorder) {
    int status = schema_open(recorder->path, &recorder->db);
    int64_t tables = 0;
    if (status == SQLITE_OK)
        status = sql_execute(recorder->db, "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF");
    if (status == SQLITE_OK)
        status = sql_query_integer(recorder->db, "SELECT count(*) FROM sqlite_schema", &tables);
    if (status != SQLITE_OK || tables > 0)
        return status;
    status = sql_execute(recorder->db, "PRAGMA auto_vacuum = FULL; BEGIN");
    if (status == SQLITE_OK)
        status = create_tables(recorder->db);
    return status == SQLITE_OK ? sql_execute(recorder->db, "COMMIT") : status;
}

int recorder_open(const char *path, uint64_t limit_bytes, struct recorder **result, struct error *error) {
    scoped(recorder_free) struct recorder *recorder = mem_new(struct recorder);
    recorder->path = mem_strdup(path);
    recorder->limit_bytes = limit_bytes;
    int code = open_and_lock_file(recorder, error);
    if (code < 0)
        return code;
    int status = open_database(recorder);
    if (status != SQLITE_OK)
        return set_sqlite_error(recorder, status, error);
    *result = take_ptr(recorder);
    return 0;
}

void recorder_free(struct recorder *recorder) {
    if (!recorder)
        return;
    changes_free(recorder->changes);
    sqlite3_close(recorder->db);
    if (recorder->created && !recorder->has_reports)
        (void)unlink(recorder->path);
    close_scoped(&recorder->fd); /* last, because closing any descriptor drops SQLite's locks */
    free(recorder->path);
    free(recorder);
}

void recorder_set_owner(struct recorder *recorder, uid_t user, gid_t group) {
    if (recorder->created)
        (void)!fchown(recorder->fd, user, group);
}

static int store_report(struct recorder *recorder, const struct snapshot *snapshot, bool *fits) {
    sqlite3 *db = recorder->db;
    int status = sql_execute(db, "BEGIN EXCLUSIVE");
    if (status == SQLITE_OK && !recorder->has_reports)
        status = create_tables(db);
    if (status == SQLITE_OK && !recorder->changes)
        status = changes_new(db, &recorder->changes);
    if (status == SQLITE_OK)
        status = changes_insert(recorder->changes, snapshot);
    if (status == SQLITE_OK && recorder->limit_bytes)
        status = downsample_reports(db, recorder->limit_bytes, fits);
    return status == SQLITE_OK ? sql_execute(db, "COMMIT") : status;
}

int recorder_append(struct recorder *recorder, const struct snapshot *snapshot, struct error *error) {
    bool fits = true;
    int status = store_report(recorder, snapshot, &fits);
    if (status != SQLITE_OK) {
        int code = set_sqlite_error(recorder, status, error);
        /* After some errors SQLite rolls back only at the next read, so trigger that now. */
        (void)sql_execute(recorder->db, "ROLLBACK");
        (void)sql_execute(recorder->db, "SELECT count(*) FROM sqlite_schema");
        return code;
    }
    changes_commit(recorder->changes);
    recorder->has_reports = true;
    if (!fits && !recorder->warned_of_size)
        log_warning("one report exceeds %s, so %s keeps only the latest; raise --record-limit",
                    units_format_size((double)recorder->limit_bytes).text, recorder->path);
    recorder->warned_of_size |= !fits;
    return 0;
}
