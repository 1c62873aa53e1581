/* Bounds-checked little-endian reader. A read past end returns 0 and sets failed, so callers check once. */
#pragma once

#include <stdint.h>
#include <string.h>

struct bytes {
    const uint8_t *cursor, *end;
    bool failed;
};

static inline bool bytes_has_more(const struct bytes *bytes) {
    return !bytes->failed && bytes->cursor < bytes->end;
}

static inline struct bytes bytes_read_slice(struct bytes *bytes, uint64_t size) {
    bytes->failed |= bytes->cursor > bytes->end || size > (uint64_t)(bytes->end - bytes->cursor);
    if (bytes->failed)
        return (struct bytes){.failed = true};
    bytes->cursor += size;
    return (struct bytes){bytes->cursor - size, bytes->cursor, false};
}

/* size is 1 to 8. */
static inline uint64_t bytes_read_unsigned(struct bytes *bytes, size_t size) {
    struct bytes slice = bytes_read_slice(bytes, size);
    uint64_t value = 0;
    if (!slice.failed)
        memcpy(&value, slice.cursor, size);
    return value;
}

/* Returns the sign-extended value in two's complement, for wrapping arithmetic. */
static inline uint64_t bytes_read_signed(struct bytes *bytes, size_t size) {
    uint64_t sign = 1ULL << (8 * size - 1);
    return (bytes_read_unsigned(bytes, size) ^ sign) - sign;
}

static inline uint64_t bytes_read_leb128(struct bytes *bytes, bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = bytes_read_unsigned(bytes, 1);
        value |= (byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return is_signed && byte & 0x40 && shift < 57 ? value | UINT64_MAX << (shift + 7) : value;
    }
    bytes->failed = true;
    return 0;
}

static inline uint64_t bytes_read_uleb(struct bytes *bytes) {
    return bytes_read_leb128(bytes, false);
}

static inline uint64_t bytes_read_sleb(struct bytes *bytes) {
    return bytes_read_leb128(bytes, true);
}
