#include "symbols/demangle.h"

#include <setjmp.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "base/text.h"

struct output {
    char text[TEXT_MAX_NAME + 1];
    size_t length;
    jmp_buf overflow;
};

/* A short symbol can expand to gigabytes, and longjmp() is the only way to abort libiberty. */
static void append_output(const char *fragment, size_t length, void *context) {
    struct output *output = context;
    size_t copied = MIN_OF(length, TEXT_MAX_NAME - output->length);
    if (copied)
        memcpy(output->text + output->length, fragment, copied);
    output->length += copied;
    output->text[output->length] = '\0';
    if (copied < length)
        longjmp(output->overflow, 1);
}

static bool run_demanglers(const char *symbol, struct output *output) {
    if (setjmp(output->overflow))
        return true;
    /* Rust's legacy mangling is a subset of C++'s, so try it first. */
    output->length = 0;
    if (rust_demangle_callback(symbol, 0, append_output, output) && output->length)
        return true;
    /* The default limit rejects template symbols over 1 KiB; TEXT_MAX_NAME bounds the stack instead. */
    output->length = 0;
    return symbol[1] == 'Z' &&
           cplus_demangle_v3_callback(symbol, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT, append_output,
                                      output) &&
           output->length;
}

static void drop_clone_suffix(char *symbol) {
    static const char *const suffixes[] = {".cold",     ".part", ".constprop", ".isra",
                                           ".lto_priv", ".llvm", ".__uniq",    ".localalias"};
    for (char *dot = strchr(symbol + (symbol[0] != '\0'), '.'); dot; dot = strchr(dot + 1, '.')) {
        for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
            size_t length = strlen(suffixes[i]);
            if (strncmp(dot, suffixes[i], length) == 0 && (dot[length] == '\0' || dot[length] == '.')) {
                *dot = '\0';
                return;
            }
        }
    }
}

const char *demangle_symbol(struct arena *arena, const char *symbol) {
    if (!symbol)
        return nullptr;
    char stripped[TEXT_MAX_NAME + 1];
    (void)snprintf(stripped, sizeof(stripped), "%.*s", TEXT_MAX_NAME, symbol);
    drop_clone_suffix(stripped);
    struct output output;
    bool mangled = text_starts_with(stripped, "_Z") || text_starts_with(stripped, "_R");
    return text_escape_copy(arena, mangled && run_demanglers(stripped, &output) ? output.text : stripped);
}
