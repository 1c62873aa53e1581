#include "heap/core_zstd.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>
#include <zstd.h>

#include "base/units.h"
#include "heap/memory_private.h"

constexpr size_t BUFFER_BYTES = 128 * KIB;

DEFINE_SCOPED(ZSTD_DCtx *, ZSTD_freeDCtx)

struct sparse_file {
    int fd;
    const char *directory;
    uint64_t size, stored_bytes, max_stored_bytes;
};

bool core_is_zstd(int fd) {
    uint32_t magic = 0;
    return pread(fd, &magic, sizeof(magic), 0) == sizeof(magic) &&
           (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START);
}

/* The default is /var/tmp, because /tmp is often in memory. */
static int sparse_file_open(struct sparse_file *file) {
    const char *directory = getenv("TMPDIR");
    file->directory = directory && *directory ? directory : "/var/tmp";
    auto_free char *path = mem_printf("%s/unfreed-core-XXXXXX", file->directory);
    auto_close int fd = mkostemp(path, O_CLOEXEC);
    struct statvfs space;
    if (fd < 0 || unlink(path) < 0 || fstatvfs(fd, &space) < 0)
        return -errno;
    /* A tmpfs without a size limit reports no blocks. */
    file->max_stored_bytes = space.f_blocks ? space.f_bavail * space.f_frsize / 2 : UINT64_MAX;
    return take_fd(&fd);
}

/* bytes has BUFFER_BYTES, and is zero after size. */
static int sparse_file_append(struct sparse_file *file, const uint8_t *bytes, size_t size) {
    for (size_t start = 0, end; start < size; start = end + GRANULE) {
        for (end = start; end < size && !granule_is_zero(bytes + end);)
            end += GRANULE;
        file->stored_bytes += end - start;
        if (file->stored_bytes > file->max_stored_bytes)
            return -EDQUOT;
        for (ssize_t written; start < end; start += (size_t)written) {
            written = pwrite(file->fd, bytes + start, end - start, (off_t)(file->size + start));
            if (written < 0)
                return -errno;
        }
    }
    file->size += size;
    return 0;
}

static int set_write_error(const struct sparse_file *file, int status, const char *path,
                           struct error *error) {
    auto_free char *cause = file->stored_bytes > file->max_stored_bytes
                                ? mem_printf("it needs more than %s, half of the free space",
                                             units_format_size((double)file->max_stored_bytes).text)
                                : mem_strdup(strerror(-status));
    return error_set(error, status,
                     "cannot decompress %s into %s: %s; set TMPDIR to a directory with free space", path,
                     file->directory, cause);
}

struct decoder {
    ZSTD_DCtx *context; /* rejects a window above 128 MiB, which bounds its memory */
    int fd;
    uint64_t offset; /* of the next read */
    uint8_t *buffer;
    ZSTD_inBuffer input;
    bool in_frame;
};

/* Fills output, except at the end of the file. Returns nullptr, or the cause of the failure. */
static const char *decode_next(struct decoder *decoder, ZSTD_outBuffer *output) {
    ZSTD_inBuffer *input = &decoder->input;
    while (output->pos < output->size) {
        if (input->pos == input->size) {
            ssize_t bytes_read = pread(decoder->fd, decoder->buffer, BUFFER_BYTES, (off_t)decoder->offset);
            if (bytes_read < 0)
                return strerror(errno);
            *input = (ZSTD_inBuffer){decoder->buffer, (size_t)bytes_read, 0};
            decoder->offset += input->size;
        }
        if (!input->size && !decoder->in_frame)
            break;
        size_t previous_size = output->pos;
        size_t result = ZSTD_decompressStream(decoder->context, output, input);
        if (ZSTD_isError(result))
            return ZSTD_getErrorName(result);
        decoder->in_frame = result != 0;
        if (!input->size && decoder->in_frame && output->pos == previous_size)
            return "the file is truncated";
    }
    return nullptr;
}

int core_decompress_zstd(int fd, const char *path, core_header_check *check_header, struct error *error) {
    scoped(ZSTD_freeDCtx) ZSTD_DCtx *context = ZSTD_createDCtx();
    if (!context)
        return error_set(error, -ENOMEM, "cannot decompress %s: out of memory", path);
    struct sparse_file file = {};
    auto_close int output_fd = file.fd = sparse_file_open(&file);
    if (output_fd < 0)
        return set_write_error(&file, output_fd, path, error);
    auto_free uint8_t *compressed = mem_alloc(BUFFER_BYTES, 1);
    auto_free uint8_t *bytes = mem_alloc(BUFFER_BYTES, 1);
    struct decoder decoder = {.context = context, .fd = fd, .buffer = compressed};
    for (size_t size = BUFFER_BYTES; size == BUFFER_BYTES;) {
        ZSTD_outBuffer output = {bytes, BUFFER_BYTES, 0};
        const char *cause = decode_next(&decoder, &output);
        if (cause)
            return error_set(error, -EBADMSG,
                             "cannot decompress %s: invalid zstd data in its first %" PRIu64 " bytes: %s",
                             path, decoder.offset, cause);
        size = output.pos;
        memset(bytes + size, 0, BUFFER_BYTES - size);
        int status = file.size ? 0 : check_header(bytes, size, path, error);
        if (status < 0)
            return status;
        status = sparse_file_append(&file, bytes, size);
        if (status < 0)
            return set_write_error(&file, status, path, error);
    }
    if (ftruncate(output_fd, (off_t)file.size) < 0)
        return set_write_error(&file, -errno, path, error);
    return take_fd(&output_fd);
}
