#include "report/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/memory.h"
#include "base/text.h"

constexpr int BUFFER_SIZE = 64 * 1024;

struct sink {
    char *name;
    char *replace_path; /* the file's real path, when each report replaces it */
    int fd;
    struct stat status;
    bool own_file; /* a regular file, not an inherited descriptor */
    bool created, written;
};

struct stream {
    int fd;
    int code;
};

static int set_write_error(const struct sink *sink, int code, struct error *error) {
    const char *advice = "pass a writable file to -o";
    if (code == -ENOSPC || code == -EDQUOT)
        advice = "free disk space, or pass -o a file on another file system";
    else if (code == -EPIPE)
        advice = "the reader closed the pipe; use -o FILE, or a reader that consumes all output";
    else if (code == -ENOENT)
        advice = "create the parent directory";
    else if (code == -EFBIG)
        advice = "raise ulimit -f, or reduce the output with --top";
    return error_set(error, code, "cannot write to %s: %s; %s", sink->name, strerror(-code), advice);
}

static bool is_descriptor_path(const char *path) {
    return text_starts_with(path, "/dev/fd/") || text_starts_with(path, "/dev/std") ||
           text_starts_with(path, "/proc/");
}

static int open_file(struct sink *sink, const char *path) {
    int flags = O_WRONLY | O_CREAT | O_NOCTTY | O_CLOEXEC;
    sink->fd = path ? open(path, flags | O_EXCL, 0666) : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    sink->created = path && sink->fd >= 0;
    /* O_APPEND avoids overwriting what other users of the descriptor wrote. */
    if (path && sink->fd < 0 && errno == EEXIST)
        sink->fd = open(path, flags | (is_descriptor_path(path) ? O_APPEND : 0), 0666);
    if (sink->fd < 0 || fstat(sink->fd, &sink->status) < 0)
        return -errno;
    sink->own_file = path && S_ISREG(sink->status.st_mode) && !is_descriptor_path(path);
    return 0;
}

/* Detects write errors without writing data, so that a trace fails before it starts. */
static int check_writable(const struct sink *sink) {
    if ((fcntl(sink->fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return -EBADF;
    struct pollfd pipe_end = {.fd = sink->fd, .events = POLLOUT};
    if (S_ISFIFO(sink->status.st_mode) && poll(&pipe_end, 1, 0) > 0 && pipe_end.revents & POLLERR)
        return -EPIPE;
    if (S_ISCHR(sink->status.st_mode) && !isatty(sink->fd) && write(sink->fd, "", 0) < 0)
        return -errno;
    struct statvfs disk;
    bool full = S_ISREG(sink->status.st_mode) && sink->status.st_size == 0 &&
                fstatvfs(sink->fd, &disk) == 0 && disk.f_blocks > 0 && disk.f_bfree == 0;
    return full ? -ENOSPC : 0;
}

/* Creates a temporary file next to the file to replace. Returns its descriptor or a negative errno. */
static int create_temporary_file(const struct sink *sink, char **path) {
    int directory_length = (int)(text_basename(sink->replace_path) - sink->replace_path);
    auto_free char *temporary_path = mem_printf("%.*s.unfreed-XXXXXX", directory_length, sink->replace_path);
    int fd = mkostemp(temporary_path, O_CLOEXEC);
    if (fd < 0)
        return -errno;
    *path = take_ptr(temporary_path);
    return fd;
}

static int prepare_to_replace(struct sink *sink) {
    sink->replace_path = realpath(sink->name, nullptr); /* preserves a symbolic link */
    if (!sink->replace_path)
        return -errno;
    auto_free char *temporary_path = nullptr;
    auto_close int fd = create_temporary_file(sink, &temporary_path);
    if (!temporary_path)
        return fd;
    (void)unlink(temporary_path);
    if (sink->created) /* so that a reader waiting for the file never finds it empty */
        (void)unlink(sink->name);
    sink->created = false;
    return 0;
}

int sink_open(const char *path, bool replace, struct sink **result, struct error *error) {
    scoped(sink_free) struct sink *sink = mem_new(struct sink);
    sink->name = mem_strdup(path ? path : "stdout");
    int code = open_file(sink, path);
    if (code == 0)
        code = check_writable(sink);
    if (code < 0)
        return set_write_error(sink, code, error);
    if (replace && sink->own_file && (code = prepare_to_replace(sink)) < 0)
        return error_set(error, code, "cannot replace %s: %s; pass -o a file in a writable directory", path,
                         strerror(-code));
    *result = take_ptr(sink);
    return 0;
}

void sink_free(struct sink *sink) {
    if (!sink)
        return;
    if (sink->created && !sink->written)
        (void)unlink(sink->name);
    close_scoped(&sink->fd);
    free(sink->replace_path);
    free(sink->name);
    free(sink);
}

bool sink_is_replacing(const struct sink *sink) {
    return sink->replace_path != nullptr;
}

bool sink_is_terminal(const struct sink *sink) {
    return isatty(sink->fd);
}

/* A COMMAND shares our stdout and may make it non-blocking, as Node does; stdio would then lose output. */
static ssize_t write_all(void *cookie, const char *bytes, size_t size) {
    struct stream *stream = cookie;
    for (size_t done = 0; done < size && stream->code == 0;) {
        ssize_t written = write(stream->fd, bytes + done, size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            (void)poll(&(struct pollfd){.fd = stream->fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            stream->code = -errno;
    }
    return stream->code == 0 ? (ssize_t)size : 0;
}

static int write_to_fd(int fd, int (*write_report)(FILE *, void *), void *context) {
    struct stream stream = {.fd = fd};
    auto_free char *buffer = mem_alloc(BUFFER_SIZE, 1);
    FILE *file = fopencookie(&stream, "w", (cookie_io_functions_t){.write = write_all});
    if (!file)
        return -errno;
    (void)setvbuf(file, buffer, _IOFBF, BUFFER_SIZE);
    int code = write_report(file, context);
    (void)fclose(file);
    return stream.code < 0 ? stream.code : code;
}

static int replace_file(const struct sink *sink, int (*write_report)(FILE *, void *), void *context) {
    auto_free char *temporary_path = nullptr;
    auto_close int fd = create_temporary_file(sink, &temporary_path);
    if (!temporary_path)
        return fd;
    /*
     * Errors are ignored: only root can preserve another user's ownership, and some file systems have no
     * owners or modes.
     */
    (void)!fchown(fd, sink->status.st_uid, sink->status.st_gid);
    (void)fchmod(fd, sink->status.st_mode & ACCESSPERMS);
    int code = write_to_fd(fd, write_report, context);
    if (code == 0 && (close(take_fd(&fd)) < 0 || rename(temporary_path, sink->replace_path) < 0))
        code = -errno;
    if (code < 0)
        (void)unlink(temporary_path);
    return code;
}

static int append_report(const struct sink *sink, int (*write_report)(FILE *, void *), void *context) {
    if (!sink->own_file)
        return write_to_fd(sink->fd, write_report, context);
    if (!sink->written && ftruncate(sink->fd, 0) < 0)
        return -errno;
    off_t start = lseek(sink->fd, 0, SEEK_END); /* log rotation may have truncated the file */
    int code = write_to_fd(sink->fd, write_report, context);
    if (code < 0 && start >= 0)
        (void)!ftruncate(sink->fd, start);
    return code;
}

int sink_write(struct sink *sink, int (*write_report)(FILE *, void *), void *context, struct error *error) {
    int code = sink->replace_path ? replace_file(sink, write_report, context)
                                  : append_report(sink, write_report, context);
    if (code < 0)
        return set_write_error(sink, code, error);
    sink->written = true;
    return 0;
}
