#include "backend/hooks/installed.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "proc/process.h"

constexpr uint64_t MAX_FILE_BYTES = MIB;

constexpr int MAX_FILES = 256;

static bool is_code_mapping(const struct mapping *mapping, const char *path) {
    return mapping->executable && !mapping->shared && mapping->offset == 0 &&
           strcmp(mapping->path, path) == 0;
}

bool mapping_is_image(const struct mapping *mapping) {
    return is_code_mapping(mapping, "/memfd:" HOOK_FILE_NAME);
}

static bool is_hook_file(const struct mapping *mapping) {
    return mapping_is_image(mapping) || is_code_mapping(mapping, "/memfd:" TRAMPOLINE_FILE_NAME);
}

bool installed_is_present(const struct maps *maps) {
    for (size_t i = 0; i < maps->list.count; i++)
        if (is_hook_file(&maps->list.items[i]))
            return true;
    return false;
}

static void list_patches(const struct installed_file *trampoline, struct installed_code *installed) {
    struct trampoline_header header;
    if (trampoline->size < sizeof(header))
        return;
    memcpy(&header, trampoline->bytes, sizeof(header));
    if (header.magic != TRAMPOLINE_MAGIC ||
        header.patch_count > (trampoline->size - sizeof(header)) / sizeof(struct patch))
        return;
    for (size_t i = 0; i < header.patch_count; i++) {
        struct patch patch;
        memcpy(&patch, trampoline->bytes + sizeof(header) + i * sizeof(patch), sizeof(patch));
        if (range_contains(trampoline->code, patch_get_target(&patch)))
            array_push(&installed->patches, patch);
    }
}

static int add_file(const struct maps *maps, const struct mapping *mapping,
                    struct installed_code *installed) {
    /* Only a memfd supports F_GET_SEALS, so another file with the same name is never opened for writing. */
    auto_close int readable = memory_open_mapping(maps, mapping, O_RDONLY);
    if (readable < 0)
        return readable;
    struct stat status;
    int seals = fcntl(readable, F_GET_SEALS);
    if (seals < 0 || fstat(readable, &status) < 0 || status.st_nlink != 0 ||
        (uint64_t)status.st_size > MAX_FILE_BYTES)
        return 0;

    auto_free char *path = mem_printf("/proc/self/fd/%d", readable);
    auto_close int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    auto_free uint8_t *bytes = mem_alloc((size_t)status.st_size + 1, 1);
    int result = memory_read(fd, 0, bytes, (size_t)status.st_size);
    if (result < 0)
        return result;

    struct installed_file file = {.code = {mapping->start, mapping->end},
                                  .is_image = mapping_is_image(mapping),
                                  .fd = take_fd(&fd),
                                  .bytes = take_ptr(bytes),
                                  .size = (size_t)status.st_size};
    if (file.is_image)
        file.has_layout = runtime_image_parse(file.bytes, file.size, file.code.start, &file.layout);
    else
        list_patches(&file, installed);
    array_push(&installed->list, file);
    return 0;
}

int installed_read(const struct maps *maps, struct installed_code *installed) {
    struct installed_code found = {0};
    int result = 0;
    for (size_t i = 0; i < maps->list.count && result == 0; i++)
        if (is_hook_file(&maps->list.items[i]))
            result = found.list.count < MAX_FILES ? add_file(maps, &maps->list.items[i], &found) : -E2BIG;
    if (result < 0)
        installed_clear(&found);
    else
        *installed = found;
    return result;
}

void installed_clear(struct installed_code *installed) {
    for (size_t i = 0; i < installed->list.count; i++) {
        close_scoped(&installed->list.items[i].fd);
        free(installed->list.items[i].bytes);
    }
    free(installed->list.items);
    free(installed->patches.items);
    *installed = (struct installed_code){0};
}

bool installed_file_equals(const struct installed_file *file, const void *bytes, size_t size) {
    return file->size == size && memcmp(file->bytes, bytes, size) == 0;
}

/* MADV_WIPEONFORK and MAP_GROWSDOWN keep the kernel from merging the hook's anonymous mappings with others.
 */
static bool is_hook_memory(const struct mapping *mapping, const struct hook_layout *layout, bool has_state) {
    if (mapping->inode)
        return mapping->end <= layout->end && (strcmp(mapping->path, "/memfd:" CHANNEL_FILE_NAME) == 0 ||
                                               (strcmp(mapping->path, "/memfd:" HOOK_FILE_NAME) == 0 &&
                                                mapping->start - mapping->offset == layout->image));
    if (mapping->start == layout->state.start)
        return has_state || mapping->end == mapping->start + get_page_bytes();
    for (size_t i = 0; has_state && i < GROWSDOWN_PAGE_COUNT; i++)
        if (mapping->end == layout->growsdown_pages[i] + get_page_bytes())
            return true;
    return false;
}

struct installed_memory installed_find_memory(const struct maps *maps, const struct hook_layout *layout) {
    const struct mapping *state = maps_find(maps, layout->state.start);
    struct installed_memory memory = {.has_state = state && !state->inode && state->end == layout->state.end};
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (mapping->end <= layout->state.start || mapping->start >= layout->end)
            continue;
        struct address_range range = {MAX_OF(mapping->start, layout->state.start + get_page_bytes()),
                                      mapping->end};
        size_t count = memory.ranges.count;
        if (!is_hook_memory(mapping, layout, memory.has_state))
            memory.has_foreign_mapping = true;
        else if (count && memory.ranges.items[count - 1].end == range.start)
            memory.ranges.items[count - 1].end = range.end;
        else if (range.start < range.end)
            array_push(&memory.ranges, range);
    }
    return memory;
}

int installed_file_lock(int fd, pid_t pid) {
    struct process_status status;
    int result = process_read_status(pid, &status);
    if (result < 0)
        return result;
    /* Forked children share the file, so each process locks a different byte. */
    struct flock lock = {.l_type = F_WRLCK,
                         .l_start =
                             (off_t)(hash_word(status.start_ticks << 22 | (uint64_t)status.inner_pid) >> 2),
                         .l_len = 1};
    if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
        return 0;
    return errno == EAGAIN || errno == EACCES ? -EBUSY : -errno;
}

bool installed_file_is_locked(int fd) {
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

bool patch_is_applied(const struct patch *patch, int memory) {
    uint8_t bytes[JUMP_BYTES];
    return memory_read(memory, patch->address, bytes, sizeof(bytes)) == 0 && patch_matches(patch, bytes);
}

int patch_apply(const struct patch *patch, int memory) {
    uint8_t bytes[JUMP_BYTES];
    int result = memory_read(memory, patch->address, bytes, sizeof(bytes));
    if (result < 0 || patch_matches(patch, bytes))
        return result;
    if (memcmp(bytes, patch->original, sizeof(bytes)) != 0)
        return -EBUSY;
    return memory_write(memory, patch->address, patch->jump, JUMP_BYTES);
}

int patch_revert(const struct patch *patch, int memory) {
    uint8_t bytes[JUMP_BYTES];
    /* The library may have been unloaded. */
    if (memory_read(memory, patch->address, bytes, sizeof(bytes)) < 0 || !patch_matches(patch, bytes))
        return 0;
    patch_undo(patch, bytes);
    return memory_write(memory, patch->address, bytes, sizeof(bytes));
}
