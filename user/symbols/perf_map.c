#include "symbols/perf_map.h"

#include <ctype.h>
#include <errno.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cleanup.h"
#include "base/sorted.h"
#include "base/text.h"

constexpr int CHUNK_BYTES = 64 * 1024;

struct entry {
    uint64_t start, end;
    const char *name;
};

/*
 * A segment tree over addresses whose nodes hold a line's file offset plus one. An address's line is the
 * maximum on the path from its leaf to the root, so adding a line costs O(log count).
 */
struct line_tree {
    const uint64_t *addresses;
    size_t count;
    uint64_t *nodes;
};

static bool parse_number(char **cursor, uint64_t *number) {
    if (!isxdigit((unsigned char)**cursor))
        return false;
    errno = 0;
    *number = strtoull(*cursor, cursor, 16);
    size_t blanks = strspn(*cursor, " \t");
    *cursor += blanks;
    return blanks > 0 && errno == 0;
}

static bool parse_line(char *line, struct entry *entry) {
    uint64_t size;
    line[strcspn(line, "\r\n")] = '\0';
    if (!parse_number(&line, &entry->start) || !parse_number(&line, &size) || !line[0])
        return false;
    entry->name = line;
    return !ckd_add(&entry->end, entry->start, size);
}

static size_t count_below(const struct line_tree *tree, uint64_t address) {
    return address ? sorted_upper_bound(tree->addresses, tree->count, sizeof(address), 0, address - 1) : 0;
}

static void mark_line(struct line_tree *tree, const struct entry *entry, uint64_t offset) {
    size_t low = tree->count + count_below(tree, entry->start);
    size_t high = tree->count + count_below(tree, entry->end);
    for (; low < high; low /= 2, high /= 2) {
        if (low % 2)
            tree->nodes[low++] = offset + 1;
        if (high % 2)
            tree->nodes[--high] = offset + 1;
    }
}

static bool find_line(const struct line_tree *tree, size_t index, uint64_t *offset) {
    uint64_t latest = 0;
    for (size_t node = tree->count + index; node > 0; node /= 2)
        latest = MAX_OF(latest, tree->nodes[node]);
    *offset = latest - 1;
    return latest > 0;
}

/* Returns the number of malformed lines. A last line without its newline is still being written. */
static uint64_t scan_lines(int fd, uint64_t from, uint64_t to, struct line_tree *tree, char *chunk) {
    uint64_t malformed = 0;
    bool mid_line = from > 0;
    for (uint64_t offset = from; offset < to;) {
        ssize_t size = pread(fd, chunk, MIN_OF(to - offset, CHUNK_BYTES), (off_t)offset);
        char *line = chunk;
        for (char *end; size > 0 && (end = memchr(line, '\n', (size_t)(chunk + size - line)));
             line = end + 1) {
            *end = '\0';
            struct entry entry;
            if (!mid_line && parse_line(line, &entry))
                mark_line(tree, &entry, offset + (uint64_t)(line - chunk));
            else if (!mid_line && end > line)
                malformed++;
            mid_line = false;
        }
        if (line == chunk && size < CHUNK_BYTES)
            break;
        if (line == chunk) {
            malformed += !mid_line;
            mid_line = true;
            line += size;
        }
        offset += (uint64_t)(line - chunk);
    }
    return malformed;
}

struct perf_map_errors perf_map_read(int fd, const uint64_t *addresses, size_t count,
                                     void (*on_name)(void *context, size_t index, const char *name),
                                     void *context) {
    struct stat status;
    uint64_t size = fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    auto_free char *chunk = mem_alloc(CHUNK_BYTES, 1);
    auto_free uint64_t *nodes = mem_alloc(2 * count + 1, sizeof(*nodes));
    struct line_tree tree = {addresses, count, nodes};
    struct perf_map_errors errors = {.unread_bytes = size - MIN_OF(size, PERF_MAP_MAX_BYTES)};
    errors.malformed_lines = scan_lines(fd, errors.unread_bytes, size, &tree, chunk);

    for (size_t i = 0; i < count; i++) {
        uint64_t offset;
        ssize_t length = find_line(&tree, i, &offset) ? pread(fd, chunk, TEXT_MAX_NAME, (off_t)offset) : 0;
        chunk[MAX_OF(length, 0)] = '\0';
        /* The runtime may have rewritten the file since the scan. */
        struct entry entry;
        if (parse_line(chunk, &entry) && addresses[i] >= entry.start && addresses[i] < entry.end)
            on_name(context, i, entry.name);
    }
    return errors;
}
