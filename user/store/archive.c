#include "store/archive.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "base/cleanup.h"
#include "base/log.h"

#define TWO_DIGITS "[0-9][0-9]"
#define DATE TWO_DIGITS TWO_DIGITS TWO_DIGITS TWO_DIGITS
#define RECORDING_NAME DATE "T" TWO_DIGITS TWO_DIGITS TWO_DIGITS "Z-*.db"

/* A recording, and the auxiliary files that SQLite leaves when its writer is killed. */
static const char *const suffixes[] = {"", "-wal", "-shm", "-journal"};

int archive_new_path(const char *directory, const char *name, char **path, struct error *error) {
    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return error_set(error, -errno, "cannot create %s: %m; set state_directory, or state_limit = 0",
                         directory);

    char timestamp[32];
    struct tm now;
    (void)strftime(timestamp, sizeof(timestamp), "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){time(nullptr)}, &now));
    auto_free char *sanitized = mem_strdup(name);
    for (char *cursor = sanitized; *cursor; cursor++)
        if (!isalnum((unsigned char)*cursor) && *cursor != '-')
            *cursor = '_';

    char *candidate = mem_printf("%s/%s-%s.db", directory, timestamp, sanitized);
    for (unsigned attempt = 2; access(candidate, F_OK) == 0; attempt++) {
        free(candidate);
        candidate = mem_printf("%s/%s-%s_%u.db", directory, timestamp, sanitized, attempt);
    }
    *path = candidate;
    return 0;
}

static int is_recording(const struct dirent *entry) {
    return fnmatch(RECORDING_NAME, entry->d_name, 0) == 0;
}

static uint64_t get_recording_size(const char *path) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        auto_free char *file_path = mem_printf("%s%s", path, suffixes[i]);
        struct stat status;
        if (lstat(file_path, &status) == 0)
            bytes += (uint64_t)status.st_size;
    }
    return bytes;
}

static void remove_recording(const char *path) {
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        auto_free char *file_path = mem_printf("%s%s", path, suffixes[i]);
        if (unlink(file_path) < 0 && errno != ENOENT)
            log_warning("cannot remove the old recording %s: %m", file_path);
    }
}

void archive_prune(const char *directory, uint64_t limit_bytes, const char *const *in_use, size_t count) {
    auto_free struct dirent **entries = nullptr;
    uint64_t total = 0;
    for (int i = scandir(directory, &entries, is_recording, alphasort) - 1; i >= 0; i--) {
        auto_free char *path = mem_printf("%s/%s", directory, entries[i]->d_name);
        free(entries[i]);
        size_t index = 0;
        while (index < count && strcmp(in_use[index], path) != 0)
            index++;
        if (index < count)
            continue;
        total += get_recording_size(path);
        if (total > limit_bytes)
            remove_recording(path);
    }
}
