#include "cli/option_values.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/value.h"
#include "export/server.h"

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FIELD(type) (*(type *)((char *)options + spec->field_offset))

/* Defines a setter. All setters share one signature, so some parameters are unused. */
#define SETTER(name)                                                                                         \
    int name(struct options *options, [[maybe_unused]] const struct option_spec *spec,                       \
             [[maybe_unused]] const char *value, [[maybe_unused]] struct error *error)

#define QUANTITY_SETTER(name, ...)                                                                           \
    SETTER(name) {                                                                                           \
        return value_parse_quantity(&(struct quantity){__VA_ARGS__}, value, &FIELD(uint64_t), error);        \
    }

QUANTITY_SETTER(set_size, .type = QUANTITY_SIZE)
QUANTITY_SETTER(set_positive_size, .type = QUANTITY_SIZE, .is_nonzero = true)
QUANTITY_SETTER(set_record_limit, .type = QUANTITY_SIZE, .min = "128K", .zero_keyword = "none")
QUANTITY_SETTER(set_time, .type = QUANTITY_TIME)
QUANTITY_SETTER(set_positive_time, .type = QUANTITY_TIME, .is_nonzero = true)
QUANTITY_SETTER(set_interval, .type = QUANTITY_TIME, .min = "10ms")
QUANTITY_SETTER(set_time_or_none, .type = QUANTITY_TIME, .is_nonzero = true, .zero_keyword = "none")
QUANTITY_SETTER(set_positive_count, .type = QUANTITY_COUNT, .is_nonzero = true)
QUANTITY_SETTER(set_top, .type = QUANTITY_COUNT, .zero_keyword = "all")

SETTER(set_true) {
    FIELD(bool) = true;
    return 0;
}

SETTER(set_false) {
    FIELD(bool) = false;
    return 0;
}

SETTER(set_text) {
    FIELD(const char *) = value;
    return 0;
}

/* Rejects a repeated option, where the user may expect both values to apply rather than the last. */
SETTER(set_text_once) {
    if (FIELD(const char *))
        return error_set(error, -EINVAL, "already set to \"%s\"; the option cannot be repeated",
                         FIELD(const char *));
    return set_text(options, spec, value, error);
}

SETTER(add_text) {
    array_push(&FIELD(text_list), value);
    return 0;
}

SETTER(add_match) {
    enum match_kind kind = MATCH_COMM;
    if (spec->field_offset != offsetof(struct options, comm))
        kind = spec->field_offset == offsetof(struct options, unit) ? MATCH_UNIT : MATCH_CGROUP;
    if (!options->matcher)
        options->matcher = matcher_new();
    int code = matcher_add(options->matcher, kind, value, error);
    return code < 0 ? code : set_text(options, spec, value, error);
}

SETTER(add_only) {
    if (!options->only)
        options->only = matcher_new();
    /* Accepts a path too: the kernel sets comm to the executable's basename. */
    return matcher_add(options->only, MATCH_COMM, text_basename(value), error);
}

SETTER(set_listen) {
    int code = server_check_address(value, error);
    return code < 0 ? code : set_text_once(options, spec, value, error);
}

SETTER(set_seconds) {
    uint64_t ns = 0;
    int code = value_parse_quantity(&(struct quantity){.type = QUANTITY_TIME}, value, &ns, error);
    if (code == 0)
        FIELD(double) = ns_to_s(ns);
    return code;
}

/* Includes whitespace, so that -p "$(pidof nginx)" works. */
static const char list_separators[] = ", \t\n";

SETTER(add_pids) {
    auto_free char *list = mem_strdup(value);
    char *rest = nullptr;
    const char *word = strtok_r(list, list_separators, &rest);
    do {
        pid_t pid = 0;
        if (value_parse_pid(word ? word : value, &pid, error) < 0)
            return error_set(error, -EINVAL, "%s (use --comm for a name)", error->message);
        bool is_duplicate = false;
        for (size_t i = 0; i < options->pids.count; i++)
            is_duplicate |= options->pids.items[i] == pid;
        if (!is_duplicate)
            array_push(&options->pids, pid);
    } while ((word = strtok_r(nullptr, list_separators, &rest)));
    return 0;
}

SETTER(add_allocator) {
    /* A prefix is part of a symbol, so a colon before a slash or a dot belongs to the path. */
    const char *colon = strrchr(value, ':');
    if (colon && strpbrk(colon, "/."))
        colon = nullptr;
    if (colon == value)
        return error_set(error, -EINVAL,
                         "missing path in \"%s\"; expected PATH[:PREFIX], such as /opt/lib/liballoc.so:my_",
                         value);
    struct allocator_hint hint = {value, ""};
    if (colon)
        hint = (struct allocator_hint){arena_printf(options->arena, "%.*s", (int)(colon - value), value),
                                       colon + 1};
    array_push(&options->allocators, hint);
    return 0;
}

SETTER(set_events) {
    auto_free char *list = mem_strdup(value);
    char *rest = nullptr;
    const char *word = strtok_r(list, list_separators, &rest);
    unsigned events = 0;
    do {
        int kind = value_parse_choice(word ? word : "", site_kind_names, KIND_FAULTS + 1, error);
        if (kind < 0)
            return error_set(error, kind, "%s, or a comma-separated list of them", error->message);
        events |= 1U << kind;
    } while ((word = strtok_r(nullptr, list_separators, &rest)));
    options->session.events = events;
    return 0;
}

SETTER(set_overhead) {
    return value_parse_percent(value, &options->session.max_overhead_percent, error);
}

SETTER(set_format) {
#define STRINGIFY_NAME(name) #name,
    static const char *const names[] = {EACH_FORMAT(STRINGIFY_NAME)};
    int index = value_parse_choice(value, names, COUNT_OF(names), error);
    if (index < 0)
        return index;
    options->format = formats[index];
    return 0;
}

SETTER(set_view) {
    int index = value_parse_choice(value, view_scope_names, COUNT_OF(view_scope_names), error);
    if (index < 0)
        return index;
    options->selection.view.scope = (enum view_scope)index;
    return 0;
}

SETTER(set_weight) {
    int index = value_parse_choice(value, view_weight_names, COUNT_OF(view_weight_names), error);
    if (index < 0)
        return index;
    options->selection.view.weight = (enum view_weight)index;
    return 0;
}

SETTER(set_patch) {
    static const char *const names[] = {
        [PATCH_NEVER] = "never", [PATCH_AUTO] = "auto", [PATCH_ALWAYS] = "always"};
    int index = value_parse_choice(value, names, COUNT_OF(names), error);
    if (index < 0)
        return index;
    options->session.patch = (enum patch_policy)index;
    return 0;
}
