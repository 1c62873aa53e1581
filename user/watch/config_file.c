#include "watch/config_file.h"

#include <ctype.h>
#include <errno.h>
#include <ini.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/textfile.h"

constexpr int MAX_FILE_SIZE = 1 << 20;

struct parser {
    struct arena *arena;
    char *unread_text;
    unsigned line;
    config_entry_handler *handle_entry;
    void *context;
    struct error cause; /* empty until an error occurs */
};

/* Normalizes in place the whitespace, quotes and line endings that editors and web pages introduce. */
static void normalize_text(char *text) {
    static const char *const replacements[][2] = {
        {"\ufeff", ""},  {"\u200b", ""},   {"\r\n", "\n"},   {"\r", "\n"},
        {"\t", " "},     {"\u00a0", " "},  {"\u202f", " "},  {"\u2018", "'"},
        {"\u2019", "'"}, {"\u201c", "\""}, {"\u201d", "\""}, {"\x1a", ""},
    };
    char *out = text;
    for (const char *in = text; *in;) {
        size_t i = 0;
        while (i < COUNT_OF(replacements) && !text_starts_with(in, replacements[i][0]))
            i++;
        if (i == COUNT_OF(replacements)) {
            *out++ = *in++;
            continue;
        }
        in += strlen(replacements[i][0]);
        out = mempcpy(out, replacements[i][1], strlen(replacements[i][1]));
    }
    *out = '\0';
}

static char *trim_spaces(char *text) {
    text += strspn(text, " ");
    for (size_t length = strlen(text); length > 0 && text[length - 1] == ' ';)
        text[--length] = '\0';
    return text;
}

static bool is_quote(char character) {
    return character == '"' || character == '\'';
}

char *config_file_unquote(char *value) {
    size_t length = strlen(value);
    if (length < 2 || !is_quote(value[0]) || strchr(value + 1, value[0]) != value + length - 1)
        return value;
    value[length - 1] = '\0';
    return trim_spaces(value + 1);
}

/* An ini_reader. Removes comments itself, because inih would also truncate a quoted value at # or ;. */
static char *read_line(char *buffer, int size, void *stream) {
    struct parser *parser = stream;
    const char *line = strsep(&parser->unread_text, "\n");
    if (!line)
        return nullptr;
    parser->line++;
    const char *end = line;
    for (; *end && !(strchr("#;", *end) && (end == line || end[-1] == ' ')); end++) {
        if (is_quote(*end) && !(end = strchr(end + 1, *end))) {
            error_format(&parser->cause, "unterminated quote");
            return nullptr;
        }
    }
    (void)snprintf(buffer, (size_t)size, "%.*s", (int)(end - line), line);
    return buffer;
}

/* An ini_handler: returns 0 on error. */
static int dispatch_entry(void *user, const char *section, const char *name, const char *value) {
    struct parser *parser = user;
    if (*section && strcasecmp(section, "watch") != 0 && strcasecmp(section, "unfreed") != 0)
        return error_set(&parser->cause, 0, "unsupported section [%s]; remove its header", section);
    struct config_entry entry = {parser->line,
                                 config_file_unquote(arena_copy(parser->arena, name, strlen(name) + 1, 1)),
                                 arena_copy(parser->arena, value, strlen(value) + 1, 1)};
    char *out = entry.key;
    for (const char *in = entry.key; *in; in++) {
        if (!strchr(" -_", *in))
            *out++ = (char)tolower((unsigned char)*in);
        else if (out > entry.key && out[-1] != '_')
            *out++ = '_';
    }
    *out = '\0';
    return *name && parser->handle_entry(parser->context, &entry, &parser->cause) == 0;
}

int config_file_read(const char *path, struct arena *arena, config_entry_handler *handle_entry, void *context,
                     struct error *error) {
    struct textfile file = {0};
    int status = textfile_read(path, MAX_FILE_SIZE, &file);
    auto_free char *text = file.text;
    if (status < 0 && status != -EILSEQ)
        return error_set(error, status, "cannot read %s: %s", path,
                         status == -EFBIG ? "file size exceeds 1 MiB" : strerror(-status));
    if (!text || strlen(text) != file.size)
        return error_set(error, -EINVAL, "%s is not a text file; expected UTF-8 or UTF-16", path);
    normalize_text(text);

    /* Debian's inih takes its options at run time. The line buffer fits the whole file. */
    ini_allow_multiline = ini_allow_inline_comments = ini_use_stack = false;
    ini_stop_on_first_error = true;
    ini_initial_alloc = (int)file.size + 3;
    struct parser parser = {arena, text, .handle_entry = handle_entry, .context = context};
    if (ini_parse_stream(read_line, &parser, dispatch_entry, &parser) == 0 && !*parser.cause.message)
        return 0;
    return error_set(error, -EINVAL, "%s:%u: %s", path, parser.line,
                     *parser.cause.message ? parser.cause.message
                                           : "syntax error; expected key = value or a # comment");
}

const char **config_file_split_list(struct arena *arena, char *value, enum list_spaces spaces) {
    static const char delimiters[] = " ,;'\"[]";
    size_t length = strlen(value);
    if (value[0] == '[' && strchr(value, ']') == value + length - 1) {
        value[length - 1] = '\0';
        value++;
    }
    const char **items = arena_array(arena, const char *, length / 2 + 2);
    size_t count = 0;
    char *item = value;
    char *out = value;
    for (char quote = 0, previous = ' ', current = ' '; current; previous = current) {
        current = *value++;
        if (current == ' ' && !quote && spaces == SPACES_NEVER_SEPARATE && !strchr(delimiters, previous) &&
            !strchr(delimiters, value[strspn(value, " ")]))
            return nullptr;
        if (quote ? current == quote : is_quote(current)) {
            quote = quote ? '\0' : current;
        } else if (strchr(quote && spaces != SPACES_SEPARATE ? ",;" : ",; ", current)) {
            *out++ = '\0';
            if (*(item = trim_spaces(item)))
                items[count++] = item;
            item = out;
        } else {
            *out++ = current;
        }
    }
    return items;
}
