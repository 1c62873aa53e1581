#include "base/text.h"

#include <stdint.h>
#include <string.h>

static bool is_printable(uint32_t code) {
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool reorders_or_breaks = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return !control && !reorders_or_breaks && !surrogate && code <= 0x10ffff;
}

/* Returns the byte length of the first character, or 0 if it is not printable. */
static size_t get_printable_length(const unsigned char *bytes) {
    static const uint32_t min_code_points[] = {0, 0, 0x80, 0x800, 0x10000};
    if (bytes[0] < 0x80)
        return is_printable(bytes[0]);
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    return code >= min_code_points[length] && is_printable(code) ? length : 0;
}

void text_escape(char *buffer, size_t size, const char *text) {
    size_t used = 0;
    for (const unsigned char *cursor = (const unsigned char *)text; *cursor;) {
        size_t length = get_printable_length(cursor);
        size_t written = length ? length : 4;
        if (used + written >= size)
            break;
        if (length)
            memcpy(buffer + used, cursor, length);
        else
            (void)snprintf(buffer + used, 5, "\\x%02x", *cursor);
        used += written;
        cursor += length ? length : 1;
    }
    buffer[used] = '\0';
}

const char *text_escape_copy(struct arena *arena, const char *text) {
    if (!text)
        return nullptr;
    char printable[TEXT_MAX_NAME + 1];
    text_escape(printable, sizeof(printable), text);
    return arena_strdup(arena, printable);
}

bool text_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    size_t suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

const char *text_basename(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool text_starts_with_any(const char *text, const char *const *prefixes) {
    for (; text && *prefixes; prefixes++)
        if (text_starts_with(text, *prefixes))
            return true;
    return false;
}

bool text_contains_any(const char *text, const char *const *parts) {
    for (; text && *parts; parts++)
        if (strstr(text, *parts))
            return true;
    return false;
}
