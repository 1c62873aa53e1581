#include "import/ruby_lines.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdckdint.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

constexpr int BUFFER_SIZE = 256 * KIB;
constexpr int LOOKAHEAD = 16;
constexpr int MAX_DEPTH = 16;
constexpr int GARBAGE_BYTES = 6;
constexpr int END = -1;

struct ruby_lines {
    const char *path;
    gzFile file;
    uint64_t file_size, number;
    bool at_eof, recognised, truncated;
    bool garbled;         /* for the current line */
    const char *expected; /* the token expected at the cursor, after a parse error */
    unsigned char *cursor, *end;
    unsigned char buffer[BUFFER_SIZE + 1]; /* a NUL sentinel at end terminates the scanning loops */
};

/* Moves the unread bytes to the start of the buffer, and fills the rest. */
static void refill_buffer(struct ruby_lines *lines) {
    size_t left = (size_t)(lines->end - lines->cursor);
    if (lines->at_eof)
        return;
    memmove(lines->buffer, lines->cursor, left);
    int bytes_read = gzread(lines->file, lines->buffer + left, (unsigned)(BUFFER_SIZE - left));
    lines->at_eof = bytes_read <= 0;
    lines->cursor = lines->buffer;
    lines->end = lines->buffer + left + MAX_OF(bytes_read, 0);
    *lines->end = '\0';
}

static inline int peek_byte(struct ruby_lines *lines) {
    if (lines->end - lines->cursor < LOOKAHEAD)
        refill_buffer(lines);
    return lines->cursor < lines->end ? *lines->cursor : END;
}

static bool accept_text(struct ruby_lines *lines, const char *text) {
    if (peek_byte(lines) != (unsigned char)text[0] || !text_starts_with((const char *)lines->cursor, text))
        return false;
    lines->cursor += strlen(text);
    return true;
}

static inline int peek_token(struct ruby_lines *lines) {
    int next;
    while ((next = peek_byte(lines)) == ' ' || next == '\t')
        lines->cursor++;
    return next;
}

static inline bool accept_token(struct ruby_lines *lines, int token) {
    if (peek_token(lines) != token)
        return false;
    lines->cursor++;
    return true;
}

static bool set_expected(struct ruby_lines *lines, const char *description) {
    lines->expected = description;
    return false;
}

static bool is_line_end(int byte) {
    return byte == '\n' || byte == '\r' || byte == END;
}

/* An output string that is truncated to size. A size of 0 discards the text. */
struct sink {
    char *text;
    size_t size, length;
};

static inline void append_bytes(struct sink *sink, const void *bytes, size_t count) {
    if (!sink->size)
        return;
    count = MIN_OF(count, sink->size - 1 - sink->length);
    memcpy(sink->text + sink->length, bytes, count);
    sink->length += count;
    sink->text[sink->length] = '\0';
}

static bool read_code_unit(struct ruby_lines *lines, uint32_t *unit) {
    if (peek_byte(lines) != '\\' || lines->cursor[1] != 'u' ||
        strspn((const char *)lines->cursor + 2, "0123456789abcdefABCDEF") < 4)
        return false;
    char digits[5] = {0};
    memcpy(digits, lines->cursor + 2, 4);
    *unit = (uint32_t)strtoul(digits, nullptr, 16);
    lines->cursor += 6;
    return true;
}

static void append_utf8(struct sink *sink, uint32_t code) {
    static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
    size_t more = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    unsigned char bytes[4];
    for (size_t i = more; i > 0; i--, code >>= 6)
        bytes[i] = (unsigned char)(0x80 | (code & 0x3f));
    bytes[0] = (unsigned char)(leads[more] | code);
    append_bytes(sink, bytes, more + 1);
}

/*
 * Ruby 3.1 formats a byte above 0x7f as twelve characters into a six-byte buffer. \u00ff is then followed by
 * a NUL and five stale buffer bytes, which may include quotes and newlines. The original character is lost.
 */
static void skip_garbage(struct ruby_lines *lines, struct sink *sink) {
    static const char replacement[] = "\ufffd";
    for (int i = 0; i < GARBAGE_BYTES && peek_byte(lines) != END; i++)
        lines->number += *lines->cursor++ == '\n';
    if (sink->size && !(sink->length && text_ends_with(sink->text, replacement)))
        append_bytes(sink, replacement, strlen(replacement));
    lines->garbled = true;
}

/* A backslash that starts no valid escape is literal, as in a file name. */
static void read_escape(struct ruby_lines *lines, struct sink *sink) {
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    uint32_t code;
    uint32_t low;
    if (read_code_unit(lines, &code)) {
        if ((code & 0xfc00) == 0xd800 && read_code_unit(lines, &low))
            code = 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff);
        if (code == 0xff &&
            (peek_byte(lines) == '\0' || text_starts_with((const char *)lines->cursor, "      ")))
            skip_garbage(lines, sink);
        else
            append_utf8(sink, code);
        return;
    }
    const char *letter = lines->cursor[1] ? strchr(letters, lines->cursor[1]) : nullptr;
    append_bytes(sink, letter ? &meanings[letter - letters] : "\\", 1);
    lines->cursor += letter ? 2 : 1;
}

static bool is_field_end(struct ruby_lines *lines) {
    (void)peek_byte(lines);
    const unsigned char *cursor = lines->cursor + (*lines->cursor == ' ');
    if (*cursor == ',')
        cursor += 1 + (cursor[1] == ' ');
    else if (*cursor == '}')
        return true;
    else
        return cursor >= lines->end || is_line_end(*cursor);
    return *cursor == '"' || cursor >= lines->end;
}

/* If is_name is set, a quote that does not end the field is literal. */
static bool read_string(struct ruby_lines *lines, struct sink sink, bool is_name) {
    static const bool stops[256] = {['\0'] = true, ['\n'] = true, ['\r'] = true, ['"'] = true, ['\\'] = true};
    if (!accept_token(lines, '"'))
        return set_expected(lines, "a string");
    for (;;) {
        unsigned char *stop = lines->cursor;
        while (!stops[*stop])
            stop++;
        append_bytes(&sink, lines->cursor, (size_t)(stop - lines->cursor));
        lines->cursor = stop;

        int next = peek_byte(lines);
        if (next == '"') {
            lines->cursor++;
            if (!is_name || is_field_end(lines))
                return true;
            append_bytes(&sink, "\"", 1);
        } else if (next == '\\') {
            read_escape(lines, &sink);
        } else if (next == '\0' || is_line_end(next)) {
            return set_expected(lines, "a closing quote");
        }
    }
}

static bool read_count(struct ruby_lines *lines, uint64_t *count, uint64_t max_value) {
    int next = peek_token(lines);
    if (next < '0' || next > '9')
        return set_expected(lines, "a non-negative integer");
    for (*count = 0; next >= '0' && next <= '9'; lines->cursor++, next = peek_byte(lines))
        if (ckd_mul(count, *count, 10) || ckd_add(count, *count, next - '0') || *count > max_value)
            return set_expected(lines, "a smaller number");
    return true;
}

static bool read_address(struct ruby_lines *lines, uint64_t *address) {
    char text[24];
    if (!read_string(lines, (struct sink){text, sizeof(text), 0}, false))
        return false;
    char *end;
    *address = strtoull(text, &end, 16);
    return (end > text && !*end) || set_expected(lines, "an address");
}

static bool skip_value(struct ruby_lines *lines, unsigned depth);

static bool skip_members(struct ruby_lines *lines, int closing_token, unsigned depth) {
    if (depth == MAX_DEPTH)
        return set_expected(lines, "less nesting");
    if (accept_token(lines, closing_token))
        return true;
    do {
        if (closing_token == '}' &&
            (!read_string(lines, (struct sink){0}, false) || !accept_token(lines, ':')))
            return set_expected(lines, "a field");
        if (!skip_value(lines, depth + 1))
            return false;
    } while (accept_token(lines, ','));
    return accept_token(lines, closing_token) || set_expected(lines, "a comma or a closing bracket");
}

static bool skip_value(struct ruby_lines *lines, unsigned depth) {
    int next = peek_token(lines);
    if (next == '"')
        return read_string(lines, (struct sink){0}, false);
    if (next == '[' || next == '{') {
        lines->cursor++;
        return skip_members(lines, next == '[' ? ']' : '}', depth);
    }
    /* Skips a number, true, false or null without validating it. */
    size_t length = 0;
    for (; (next >= 'a' && next <= 'z') || (next >= '0' && next <= '9') || (next > 0 && strchr("+-.E", next));
         lines->cursor++, next = peek_byte(lines))
        length++;
    return length || set_expected(lines, "a value");
}

#define SINK(field) ((struct sink){field, sizeof(field), 0})
#define IS_KEY(word) (memcmp(key, word, sizeof(word)) == 0)

static bool read_field(struct ruby_lines *lines, struct ruby_line *line) {
    char key[24] = {0};
    if (!read_string(lines, SINK(key), false) || !accept_token(lines, ':'))
        return set_expected(lines, "a field");
    if (peek_token(lines) == 'n' && !IS_KEY("memsize"))
        return skip_value(lines, 0);
    if (IS_KEY("address"))
        return read_address(lines, &line->address);
    if (IS_KEY("type"))
        return read_string(lines, SINK(line->type), false);
    if (IS_KEY("class"))
        return read_address(lines, &line->class_address);
    if (IS_KEY("memsize"))
        return read_count(lines, &line->memsize, 1ULL << 47);
    if (IS_KEY("file"))
        return read_string(lines, SINK(line->file), true);
    if (IS_KEY("line"))
        return accept_token(lines, '-') ? skip_value(lines, 0) : read_count(lines, &line->line, UINT64_MAX);
    if (IS_KEY("method"))
        return read_string(lines, SINK(line->method), true);
    if (IS_KEY("generation"))
        return line->traced = read_count(lines, &line->generation, UINT32_MAX - 1);
    if (IS_KEY("superclass"))
        return read_address(lines, &line->superclass);
    if (IS_KEY("name") || IS_KEY("real_class_name"))
        return read_string(lines, SINK(line->name), true);
    if (IS_KEY("imemo_type"))
        return read_string(lines, SINK(line->imemo_type), false);
    if (IS_KEY("root"))
        return read_string(lines, SINK(line->root), false);
    return skip_value(lines, 0);
}

static bool read_line(struct ruby_lines *lines, struct ruby_line *line) {
    memset(line, 0, offsetof(struct ruby_line, name));
    line->name[0] = line->file[0] = line->method[0] = '\0';
    if (!accept_token(lines, '{'))
        return set_expected(lines, "a JSON object");
    do {
        if (!read_field(lines, line))
            return false;
    } while (accept_token(lines, ','));
    if (!accept_token(lines, '}'))
        return set_expected(lines, "a comma or a closing brace");
    return is_line_end(peek_token(lines)) || set_expected(lines, "the end of the line");
}

static void skip_blank_lines(struct ruby_lines *lines) {
    for (;;) {
        (void)peek_token(lines);
        if (accept_text(lines, "\r\n") || accept_text(lines, "\n") || accept_text(lines, "\r"))
            lines->number++;
        else if (!accept_text(lines, "\xef\xbb\xbf"))
            return;
    }
}

static int handle_eof(struct ruby_lines *lines, struct error *error) {
    int code;
    const char *message = gzerror(lines->file, &code);
    /* zlib prefixes its messages with the descriptor's name. */
    const char *reason = strstr(message, ": ") ? strstr(message, ": ") + 2 : message;
    if (code != Z_OK && code != Z_BUF_ERROR)
        return error_set(error, -EIO, "cannot read %s: %s; copy or dump it again", lines->path, reason);
    lines->truncated |= code == Z_BUF_ERROR;
    return lines->recognised ? 0 : -EMEDIUMTYPE;
}

static int reject_line(struct ruby_lines *lines, struct error *error) {
    uint64_t number = lines->number;
    if (is_line_end(peek_byte(lines))) {
        skip_blank_lines(lines);
        lines->number = number;
        lines->truncated = peek_byte(lines) == END;
        if (lines->truncated)
            return handle_eof(lines, error);
    }
    if (!lines->recognised)
        return -EMEDIUMTYPE;
    return error_set(
        error, -EINVAL,
        "%s, line %lu: expected %s; remove the line, or have ObjectSpace.dump_all write to a file "
        "that nothing else writes to",
        lines->path, number, lines->expected);
}

int ruby_lines_read_next(struct ruby_lines *lines, struct ruby_line *line, struct error *error) {
    skip_blank_lines(lines);
    if (peek_byte(lines) == END)
        return handle_eof(lines, error);
    lines->garbled = false;
    bool parsed = read_line(lines, line);
    line->garbled = lines->garbled;
    bool known = line->type[0] && (line->address || line->root[0]);
    lines->recognised |= known;
    if (!parsed)
        return reject_line(lines, error);
    if (known)
        return 1;
    if (!lines->recognised)
        return -EMEDIUMTYPE;
    return error_set(error, -EINVAL,
                     "%s, line %lu: not a heap dump object: missing field %s; remove the line", lines->path,
                     lines->number, line->type[0] ? "address" : "type");
}

int ruby_lines_open(const char *path, struct ruby_lines **result, struct error *error) {
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_set(error, -errno, "cannot read %s: %s", path, strerror(errno));

    scoped(ruby_lines_free) struct ruby_lines *lines = mem_new(struct ruby_lines);
    lines->file = gzdopen(fd, "r");
    if (!lines->file)
        return error_set(error, -ENOMEM, "cannot read %s: %s", path, strerror(ENOMEM));
    (void)take_fd(&fd);
    (void)gzbuffer(lines->file, BUFFER_SIZE / 4);
    lines->path = path;
    lines->file_size = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    lines->number = 1;
    lines->cursor = lines->end = lines->buffer;

    /* Output redirection in Windows PowerShell writes UTF-16. */
    if (peek_byte(lines) != END &&
        (memcmp(lines->cursor, "\xff\xfe{\0", 4) == 0 || memcmp(lines->cursor, "\xfe\xff\0{", 4) == 0))
        return error_set(error, -EILSEQ, "%s is UTF-16; convert it with: iconv -f UTF-16 -t UTF-8", path);
    *result = take_ptr(lines);
    return 0;
}

void ruby_lines_free(struct ruby_lines *lines) {
    if (!lines)
        return;
    if (lines->file)
        (void)gzclose(lines->file);
    free(lines);
}

uint64_t ruby_lines_get_number(const struct ruby_lines *lines) {
    return lines->number;
}

bool ruby_lines_is_truncated(const struct ruby_lines *lines) {
    return lines->truncated;
}

double ruby_lines_get_progress(const struct ruby_lines *lines) {
    return lines->file_size ? fmin((double)gzoffset(lines->file) / (double)lines->file_size, 1) : NAN;
}
