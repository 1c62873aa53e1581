#include "model/function_name.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

/* Returns the length of the first of prefixes that text starts with, or 0. */
#define MATCH_PREFIX(text, ...) match_prefix(text, (const char *const[]){__VA_ARGS__, nullptr})

static size_t match_prefix(const char *text, const char *const *prefixes) {
    while (*prefixes && !text_starts_with(text, *prefixes))
        prefixes++;
    return *prefixes ? strlen(*prefixes) : 0;
}

/* Returns the length of the token at text: a C++ operator's name, an identifier, "->" or one character. */
static size_t measure_token(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    if (length != strlen("operator") || !text_starts_with(text, "operator"))
        return length ? length : 1U + text_starts_with(text, "->");
    const char *symbol = text + length;
    if (*symbol == ' ') /* new, delete or a conversion */
        return length + strcspn(symbol, "(<");
    size_t brackets =
        MATCH_PREFIX(symbol, "()", "[]", "<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">");
    return length + (brackets ? brackets : strspn(symbol, "+-*/%^&|~!=,"));
}

/* text starts with an opening bracket. Returns the position after the matching one, or nullptr. */
static const char *skip_brackets(const char *text) {
    for (size_t nesting = 0; *text; text += measure_token(text)) {
        nesting += strchr("<([", *text) != nullptr;
        if (strchr(">)]", *text) && --nesting == 0)
            return text + 1;
    }
    return nullptr;
}

struct function_name function_name_parse(const char *function) {
    struct function_name name = {0};
    size_t length = 0;
    for (const char *at = function; at && *at && !(*at == '(' && length);) {
        if (strchr("<([", *at)) {
            at = skip_brackets(at);
        } else if (MATCH_PREFIX(at, ".part.", ".isra.", ".constprop.", ".cold", ".lto_priv.")) {
            break;
        } else if (strchr(":.#/ ", *at)) {
            length = 0;
            at++;
        } else {
            if (!length && name.own[0]) {
                memcpy(name.scope, name.own, sizeof(name.scope));
                memset(name.own, 0, sizeof(name.own));
            }
            size_t token = measure_token(at);
            size_t copied = MIN_OF(token, sizeof(name.own) - 1 - length);
            memcpy(name.own + length, at, copied);
            length += copied;
            at += token;
        }
    }
    return name;
}

const char *function_name_shorten(const char *function, char *buffer, size_t size) {
    /* In Rust's <T as Trait>::method and Go's package.(*T).method, the brackets contain the type. */
    if (function[0] == '<' || strstr(function, ".(*"))
        return function;
    size_t length = 0;
    for (const char *at = function; *at;) {
        size_t ignored = MATCH_PREFIX(at, "(anonymous namespace)::", " const", " volatile", " &&", " &");
        /* The return type may precede a function whose name starts like a qualifier. */
        if (ignored && (*at == '(' || !(isalnum((unsigned char)at[ignored]) || at[ignored] == '_'))) {
            at += ignored;
        } else if (strchr("<([", *at)) {
            if (!(at = skip_brackets(at)))
                return function;
        } else if (*at == ' ') {
            at++;
            length = *at == '<' || *at == '[' ? length : 0; /* discards the return type */
        } else {
            size_t token = measure_token(at);
            if (length + token >= size || strchr(">)]", *at))
                return function;
            memcpy(buffer + length, at, token);
            length += token;
            at += token;
        }
    }
    buffer[length] = '\0';
    return length ? buffer : function;
}
