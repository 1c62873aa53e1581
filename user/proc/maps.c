#include "proc/maps.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "base/sorted.h"
#include "base/text.h"
#include "proc/process.h"

/* Parses a number at *cursor and skips the one separator after it. */
static uint64_t parse_number(char **cursor, int base) {
    uint64_t number = strtoull(*cursor, cursor, base);
    *cursor += **cursor != '\0';
    return number;
}

static bool parse_line(char *line, struct arena *arena, struct mapping *mapping) {
    static const char deleted[] = " (deleted)";
    line[strcspn(line, "\n")] = '\0';
    mapping->start = parse_number(&line, 16);
    mapping->end = parse_number(&line, 16);
    if (strlen(line) < sizeof("rwxp"))
        return false;
    mapping->readable = line[0] == 'r';
    mapping->writable = line[1] == 'w';
    mapping->executable = line[2] == 'x';
    mapping->shared = line[3] == 's';
    line += sizeof("rwxp");
    mapping->offset = parse_number(&line, 16);
    unsigned major = (unsigned)parse_number(&line, 16);
    unsigned minor = (unsigned)parse_number(&line, 16);
    mapping->device = makedev(major, minor);
    mapping->inode = parse_number(&line, 10);
    line += strspn(line, " ");
    mapping->deleted = text_ends_with(line, deleted);
    if (mapping->deleted)
        line[strlen(line) - strlen(deleted)] = '\0';
    mapping->path = arena_strdup(arena, line);
    return true;
}

int maps_read(pid_t pid, struct maps **result) {
    pid_t task;
    int status = process_find_live_thread(pid, &task);
    if (status < 0)
        return status;
    auto_free char *path = mem_printf("/proc/%d/maps", task);
    auto_fclose FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? -ESRCH : -errno;

    scoped(maps_free) struct maps *maps = mem_new(struct maps);
    maps->arena = arena_new();
    maps->task = task;
    auto_free char *line = nullptr;
    size_t capacity = 0;
    while (getline(&line, &capacity, file) > 0) {
        struct mapping mapping = {0};
        if (parse_line(line, maps->arena, &mapping))
            array_push(&maps->list, mapping);
    }
    if (maps->list.count == 0)
        return -ESRCH;
    *result = take_ptr(maps);
    return 0;
}

void maps_free(struct maps *maps) {
    if (!maps)
        return;
    free(maps->list.items);
    arena_free(maps->arena);
    free(maps);
}

const struct mapping *maps_find(const struct maps *maps, uint64_t address) {
    size_t rank = array_upper_bound(&maps->list, start, address);
    return rank && address < maps->list.items[rank - 1].end ? &maps->list.items[rank - 1] : nullptr;
}

char *maps_format_file_path(pid_t task, const struct mapping *mapping) {
    return mem_printf("/proc/%d/map_files/%" PRIx64 "-%" PRIx64, task, mapping->start, mapping->end);
}
