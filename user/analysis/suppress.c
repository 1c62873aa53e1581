#include "analysis/suppress.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#include "analysis/suppress_runtime.h"
#include "base/idmap.h"
#include "base/libc.h"
#include "base/text.h"
#include "base/textfile.h"

constexpr int MAX_FILE_BYTES = 16 * MIB;

struct suppressions {
    struct arena *arena;
    ARRAY(const char *) patterns;
};

struct suppressions *suppressions_new(void) {
    struct suppressions *suppressions = mem_new(struct suppressions);
    suppressions->arena = arena_new();
    return suppressions;
}

void suppressions_free(struct suppressions *suppressions) {
    if (!suppressions)
        return;
    arena_free(suppressions->arena);
    free(suppressions->patterns.items);
    free(suppressions);
}

/* Whitespace, including the invisible Unicode characters that editors and web pages insert. */
static const char *const whitespace[] = {" ", "\t", "\f", "\v", "\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};

static char *trim_whitespace(char *text) {
    for (size_t i = 0; i < COUNT_OF(whitespace);) {
        size_t length = strlen(whitespace[i]);
        if (text_starts_with(text, whitespace[i])) {
            text += length;
            i = 0;
        } else if (text_ends_with(text, whitespace[i])) {
            text[strlen(text) - length] = '\0';
            i = 0;
        } else {
            i++;
        }
    }
    return text;
}

/* A # within a word is part of a name, as in {lambda()#1}. */
static void strip_comment(char *line) {
    for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
        if (mark == line || mark[-1] == ' ' || mark[-1] == '\t') {
            *mark = '\0';
            return;
        }
    }
}

/* Returns an error message, or nullptr on success. */
static const char *parse_line(struct suppressions *suppressions, char *line) {
    line = trim_whitespace(line);
    strip_comment(line);
    if (!line[0])
        return nullptr;
    if (line[0] == '{')
        return "this looks like a Valgrind suppression; write leak:PATTERN, one to a line";
    char *colon = strchr(line, ':');
    if (colon)
        *colon = '\0';
    if (!colon || strcasecmp(trim_whitespace(line), "leak") != 0)
        return "not a rule; write leak:PATTERN, or start a comment with #";

    const char *pattern = trim_whitespace(colon + 1);
    if (!pattern[strspn(pattern, "^$")])
        return "the rule has no pattern; name a function, a source file or a library after leak:";
    if (pattern[0] == '"' || pattern[0] == '\'')
        return "quotes would be part of the pattern; leave them out";
    /* Snapshot names are converted to printable form, so patterns need the same conversion. */
    array_push(&suppressions->patterns, text_escape_copy(suppressions->arena, pattern));
    return nullptr;
}

static int parse_file(struct suppressions *suppressions, const char *path, struct textfile contents,
                      struct error *error) {
    const char *end = contents.text + contents.size;
    size_t line_number = 1;
    for (char *line = contents.text; line < end; line_number++) {
        size_t length = strcspn(line, "\r\n");
        char *next = line + length + (text_starts_with(line + length, "\r\n") ? 2 : 1);
        if (!line[length] && line + length < end)
            return error_set(error, -EINVAL, "%s, line %zu: this is not text; save the file as UTF-8", path,
                             line_number);
        line[length] = '\0';

        char printable[80];
        text_escape(printable, sizeof(printable), line);
        const char *message = parse_line(suppressions, line);
        if (message)
            return error_set(error, -EINVAL, "%s, line %zu: \"%s\": %s", path, line_number, printable,
                             message);
        line = next;
    }
    return 0;
}

int suppressions_load(struct suppressions *suppressions, const char *path, struct error *error) {
    struct textfile contents = {0};
    int result = textfile_read(path, MAX_FILE_BYTES, &contents);
    if (result == -EILSEQ)
        return error_set(error, result, "%s is not valid UTF-16; save it as UTF-8", path);
    if (result < 0)
        return error_set(error, result, "cannot read %s: %s; give --suppress a file of leak:PATTERN lines",
                         path, strerror(-result));

    size_t previous_count = suppressions->patterns.count;
    result = parse_file(suppressions, path, contents, error);
    if (result < 0)
        suppressions->patterns.count = previous_count;
    free(contents.text);
    return result;
}

/* LeakSanitizer semantics: a substring match unless anchored by ^ or $; * matches any sequence. */
static bool matches_pattern(const char *pattern, const char *name) {
    if (!name || !name[0])
        return false;
    bool anchored = pattern[0] == '^';
    pattern += anchored;
    for (;; pattern++, anchored = false) {
        size_t length = strcspn(pattern, "*$");
        size_t left = strlen(name);
        if (left < length)
            return false;
        if (pattern[length] == '$')
            return (!anchored || left == length) && memcmp(name + left - length, pattern, length) == 0;
        const char *found = memmem(name, anchored ? length : left, pattern, length);
        if (!found || !pattern[length])
            return found != nullptr;
        name = found + length;
        pattern += length;
    }
}

static bool matches_alias(const char *pattern, const char *aliases) {
    auto_free char *copy = aliases ? mem_strdup(aliases) : nullptr;
    for (char *rest = copy, *alias; (alias = strsep(&rest, ";"));)
        if (matches_pattern(pattern, alias))
            return true;
    return false;
}

/* Sanitizers name their C library interceptors __interceptor_NAME, so patterns may use that form. */
static bool matches_interceptor(const char *pattern, const struct frame *frame) {
    char name[64];
    (void)snprintf(name, sizeof(name), "__interceptor_%s", frame->function);
    return matches_pattern(pattern, name);
}

/*
 * A sanitizer replaces the allocator, so its stacks begin with the function that the program called, and show
 * neither that function's file nor its callees. Otherwise leak:libstdc++ would suppress every new, and
 * leak:alloc.c every malloc.
 */
enum role {
    ROLE_CALLER,
    ROLE_ALLOCATOR,
    ROLE_CALLEE, /* matches the frame's callee, which left no frame of its own */
};

static bool is_operator_new(const struct frame *frame) {
    return frame->function && text_starts_with(frame->function, "operator new");
}

static bool matches_frame(const char *pattern, const struct frame *frame, enum role role) {
    if (role == ROLE_CALLEE)
        return matches_pattern(pattern, frame->callee);
    /* An allocator may have one function for new, new[] and malloc. */
    if (role == ROLE_ALLOCATOR && is_operator_new(frame))
        return matches_pattern(pattern, frame->function);
    if (matches_pattern(pattern, frame->function) || matches_alias(pattern, frame->aliases))
        return true;
    if (role == ROLE_ALLOCATOR)
        return frame->function && matches_interceptor(pattern, frame);
    return matches_pattern(pattern, frame->file) || matches_pattern(pattern, frame->module) ||
           (frame->function && libc_is_glibc(frame->module) && matches_interceptor(pattern, frame));
}

/* Caches results in matched, since sites share most frames. A frame with no match maps to "". */
static const char *find_frame_pattern(const struct suppressions *suppressions, const struct frame *frame,
                                      enum role role, struct idmap *matched) {
    uint64_t key = (uintptr_t)frame + role;
    const char *pattern = idmap_get(matched, key);
    for (size_t i = 0; !pattern && i < suppressions->patterns.count; i++)
        if (matches_frame(suppressions->patterns.items[i], frame, role))
            pattern = suppressions->patterns.items[i];
    idmap_put(matched, key, (void *)(pattern ? pattern : ""));
    return pattern && pattern[0] ? pattern : nullptr;
}

/* Returns the index of the C++ library's outermost operator new above the allocator, or 0. */
static size_t find_allocator_frame(const struct site *site) {
    size_t found = 0;
    for (size_t i = 1; i < site->stack.depth; i++) {
        const struct frame *frame = site->stack.frames[i];
        const char *library = frame->module ? text_basename(frame->module) : "";
        if (!text_starts_with(library, "libstdc++.") && !text_starts_with(library, "libc++"))
            break;
        if (is_operator_new(frame))
            found = i;
        else if (!frame->inlined)
            break;
    }
    return found;
}

static const char *find_site_pattern(const struct suppressions *suppressions, const struct site *site,
                                     struct idmap *matched) {
    const char *pattern = nullptr;
    size_t first = site->kind == KIND_HEAP ? find_allocator_frame(site) : 0;
    for (size_t i = first; !pattern && suppressions->patterns.count && i < site->stack.depth; i++) {
        bool is_allocator = site->kind == KIND_HEAP && i == first;
        const char *callee = i + 1 < site->stack.depth ? site->stack.frames[i + 1]->callee : nullptr;
        if (callee)
            pattern = find_frame_pattern(suppressions, site->stack.frames[i + 1], ROLE_CALLEE, matched);
        /* A callee of operator new[] replaces the operator new frame. */
        if (!pattern && !(callee && text_starts_with(callee, "operator new[]")))
            pattern = find_frame_pattern(suppressions, site->stack.frames[i],
                                         is_allocator ? ROLE_ALLOCATOR : ROLE_CALLER, matched);
    }
    return pattern;
}

bool suppressions_match(const struct suppressions *suppressions, const struct site *site) {
    struct idmap matched = {0};
    bool found = find_site_pattern(suppressions, site, &matched) != nullptr;
    idmap_clear(&matched);
    return found;
}

size_t suppressions_count_patterns(const struct suppressions *suppressions) {
    return suppressions->patterns.count;
}

void suppressions_apply(const struct suppressions *suppressions, struct snapshot *snapshot) {
    struct idmap matched = {0};
    for (size_t i = 0; i < snapshot->process_count; i++) {
        struct process *process = &snapshot->processes[i];
        process->suppressed = (struct allocation_totals){0};
        for (size_t j = 0; j < process->site_count; j++) {
            struct site *site = &process->sites[j];
            if (!site->analysis.suppressed_by)
                site->analysis.suppressed_by =
                    arena_strdup(snapshot->arena, find_site_pattern(suppressions, site, &matched));
            if (!site->analysis.suppressed_by)
                site->analysis.suppressed_by = suppress_find_builtin_rule(site);
            if (site->analysis.suppressed_by && site->kind == KIND_HEAP)
                allocation_totals_add(&process->suppressed, site->usage.live);
        }
    }
    idmap_clear(&matched);
}
