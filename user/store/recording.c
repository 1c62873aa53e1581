/* Reads a recording through a private copy, so that a writer is blocked only briefly. */
#include "store/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/units.h"
#include "store/replay.h"
#include "store/upgrade.h"

constexpr int DOWNSAMPLE_TIMEOUT_MS = 60000; /* downsampling a large file locks it for seconds */

struct listed_report {
    int64_t number;
    double elapsed_s;
};

struct recording {
    char *path;
    sqlite3 *copy;
    int64_t version;
    ARRAY(struct listed_report) reports;
    struct replay *replay;
};

static int check_header(const char *path, struct error *error) {
    /* Open only a regular file, so as not to consume pipe data that another reader needs. */
    struct stat status;
    bool regular = stat(path, &status) < 0 || S_ISREG(status.st_mode);
    auto_close int fd = regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (regular && fd < 0)
        return error_set(error, -errno, "cannot read %s: %s; %s", path, strerror(errno),
                         errno == EACCES ? "a recording is readable only by its owner; chown it or use sudo"
                                         : "expected a file written by --record");
    int64_t version = regular ? schema_read_version(fd) : -EMEDIUMTYPE;
    if (version < 1)
        return error_set(error, -EMEDIUMTYPE, "%s is not a recording; expected a file written by --record",
                         path);
    if (version > RECORDING_VERSION)
        return error_set(error, -ENOTSUP,
                         "%s is from a newer release (format %" PRId64
                         "; this release supports up to %d); upgrade unfreed",
                         path, version, RECORDING_VERSION);
    return 0;
}

static int set_sqlite_error(const char *path, int status, struct error *error) {
    switch (status) {
    case SQLITE_BUSY:
        return error_set(error, -EBUSY, "%s is locked by another process; retry after the lock is released",
                         path);
    case SQLITE_READONLY:
    case SQLITE_CANTOPEN:
        return error_set(error, -EROFS,
                         "%s has an interrupted transaction that cannot be rolled back here; copy it and "
                         "%s-journal to a writable directory",
                         path, path);
    case SQLITE_FULL:
    case SQLITE_IOERR:
    case SQLITE_NOMEM:
        return error_set(error, -EIO,
                         "cannot make a temporary copy of %s: %s; set TMPDIR to a directory with free space",
                         path, sqlite3_errstr(status));
    default:
        return error_set(error, -EBADMSG,
                         "%s is corrupt or truncated; copy it again from the host that recorded it", path);
    }
}

static int copy_database(struct recording *recording) {
    scoped(sqlite3_close) sqlite3 *original = nullptr;
    int status = schema_open(recording->path, &original);
    if (status == SQLITE_OK)
        status = schema_open(nullptr, &recording->copy);
    if (status != SQLITE_OK)
        return status;
    sqlite3_busy_timeout(original, DOWNSAMPLE_TIMEOUT_MS);
    sqlite3_backup *backup = sqlite3_backup_init(recording->copy, "main", original, "main");
    if (!backup)
        return sqlite3_errcode(recording->copy);
    status = sqlite3_backup_step(backup, -1);
    sqlite3_backup_finish(backup);
    return status == SQLITE_DONE ? SQLITE_OK : status & 0xff;
}

static int list_reports(struct recording *recording) {
    /* A report's checksum covers its rows; quick_check detects corruption that hides whole reports. */
    int64_t error_count = 0;
    int status = sql_query_integer(
        recording->copy, "SELECT count(*) FROM pragma_quick_check('reports') WHERE quick_check != 'ok'",
        &error_count);
    if (status != SQLITE_OK || error_count)
        return error_count ? SQLITE_CORRUPT : status;
    scoped(sqlite3_finalize) sqlite3_stmt *query = nullptr;
    status = sqlite3_prepare_v2(recording->copy,
                                "SELECT report, elapsed_s FROM reports WHERE report > 0 ORDER BY report", -1,
                                &query, nullptr);
    if (status != SQLITE_OK)
        return status;
    while (sqlite3_step(query) == SQLITE_ROW)
        array_push(&recording->reports,
                   (struct listed_report){sqlite3_column_int64(query, 0), sqlite3_column_double(query, 1)});
    return sqlite3_reset(query);
}

int recording_open(const char *path, struct recording **result, struct error *error) {
    int code = check_header(path, error);
    if (code < 0)
        return code;
    scoped(recording_free) struct recording *recording = mem_new(struct recording);
    recording->path = mem_strdup(path);
    int status = copy_database(recording);
    /* Read the copy's version, because a writer may have replaced the file since check_header(). */
    if (status == SQLITE_OK)
        status = sql_query_integer(recording->copy, "PRAGMA user_version", &recording->version);
    if (status == SQLITE_OK)
        status = list_reports(recording);
    if (status != SQLITE_OK)
        return set_sqlite_error(path, status, error);
    if (recording->reports.count == 0)
        return error_set(error, -ENODATA,
                         "%s contains no report yet; wait for one, or send its tracer SIGUSR1", path);
    *result = take_ptr(recording);
    return 0;
}

void recording_free(struct recording *recording) {
    if (!recording)
        return;
    replay_free(recording->replay);
    sqlite3_close(recording->copy);
    free(recording->reports.items);
    free(recording->path);
    free(recording);
}

size_t recording_count_reports(const struct recording *recording) {
    return recording->reports.count;
}

double recording_get_elapsed_s(const struct recording *recording, size_t report) {
    return recording->reports.items[report].elapsed_s;
}

int recording_read(struct recording *recording, size_t report, struct snapshot **result,
                   struct error *error) {
    int64_t number = recording->reports.items[report].number;
    if (recording->replay && replay_get_position(recording->replay) > number)
        replay_free(take_ptr(recording->replay));
    if (!recording->replay)
        recording->replay = replay_new(recording->copy, recording->version);
    struct snapshot *snapshot = replay_build_snapshot(recording->replay, number);
    if (!snapshot) {
        replay_free(take_ptr(recording->replay));
        return error_set(error, -EBADMSG,
                         "%s is corrupt: its report at %s does not match its checksum; copy it again, or try "
                         "an earlier one with --to",
                         recording->path, units_format_time(recording_get_elapsed_s(recording, report)).text);
    }
    upgrade_snapshot(snapshot, recording->version);
    *result = snapshot;
    return 0;
}
