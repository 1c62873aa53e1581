#include "runtime/target.h"

#include <fcntl.h>

#include "base/text.h"
#include "proc/process.h"

constexpr uint64_t MAX_COPY_BYTES = 32 * MIB;

int target_open_memory(pid_t pid) {
    pid_t task = pid;
    (void)process_find_live_thread(pid, &task);
    auto_free char *path = mem_printf("/proc/%d/mem", task);
    return open(path, O_RDWR | O_CLOEXEC);
}

size_t target_read(const struct runtime *runtime, uint64_t address, void *buffer, size_t size) {
    ssize_t count = address >= MIN_PAGE_BYTES ? pread(runtime->memory_fd, buffer, size, (off_t)address) : 0;
    size_t done = count > 0 ? (size_t)count : 0;
    memset((char *)buffer + done, 0, size - done);
    return done;
}

uint64_t target_read_number(const struct runtime *runtime, uint64_t address, size_t size) {
    uint64_t number = 0;
    return target_read(runtime, address, &number, size) == size ? number : 0;
}

struct bytes target_read_bytes(const struct runtime *runtime, struct arena *arena, uint64_t address,
                               uint64_t size) {
    /* A corrupt size usually ends outside any mapping, so check the last byte before allocating. */
    uint8_t last;
    if (size > MAX_COPY_BYTES ||
        (size > MIN_PAGE_BYTES && !target_read(runtime, address + size - 1, &last, 1)))
        return (struct bytes){.failed = true};
    uint8_t *copy = arena_alloc(arena, size + 1, 1);
    return target_read(runtime, address, copy, size) == size ? (struct bytes){copy, copy + size, false}
                                                             : (struct bytes){.failed = true};
}

static char *append_utf8(char *to, uint32_t character) {
    int trailing_bytes = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    *to++ = (char)(trailing_bytes ? 0xff80 >> trailing_bytes | character >> 6 * trailing_bytes : character);
    while (trailing_bytes--)
        *to++ = (char)(0x80 | (character >> 6 * trailing_bytes & 0x3f));
    return to;
}

const char *text_convert_to_utf8(struct arena *arena, struct bytes characters, size_t width) {
    if (characters.failed || (width != 1 && width != 2 && width != 4))
        return nullptr;
    char text[TEXT_MAX_NAME + 4];
    char *end = text;
    while (bytes_has_more(&characters) && end < text + TEXT_MAX_NAME) {
        uint32_t character = (uint32_t)bytes_read_unsigned(&characters, width);
        if (width == 2 && character >> 10 == 0xd800 >> 10)
            character = 0x10000 + ((character & 0x3ff) << 10 |
                                   ((uint32_t)bytes_read_unsigned(&characters, width) & 0x3ff));
        end = append_utf8(end, character);
    }
    *end = '\0';
    return arena_strdup(arena, text);
}
