#include "watch/config.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/units.h"
#include "base/value.h"
#include "export/server.h"
#include "watch/config_file.h"

enum value_type {
    TYPE_TIME = QUANTITY_TIME,
    TYPE_SIZE = QUANTITY_SIZE,
    TYPE_COUNT = QUANTITY_COUNT,
    TYPE_PERCENT,
    TYPE_PATCH,
    TYPE_FORMAT,
    TYPE_ADDRESS,
    TYPE_DIRECTORY,
    /* The remaining types are lists, whose keys may repeat. */
    TYPE_MATCHES,
    TYPE_SUPPRESSIONS,
    TYPE_DIRECTORIES
};

struct key {
    const char *name;
    size_t offset; /* in struct config */
    enum value_type type;
    enum match_kind match;
    const char *default_value;
    const char *min, *max; /* inclusive bounds of a quantity; nullptr for no bound */
};

#define FIELD(name) offsetof(struct config, name)
static const struct key keys[] = {
    {"include_names", FIELD(include), TYPE_MATCHES, .match = MATCH_COMM},
    {"include_units", FIELD(include), TYPE_MATCHES, .match = MATCH_UNIT},
    {"include_cgroups", FIELD(include), TYPE_MATCHES, .match = MATCH_CGROUP},
    {"include_namespaces", FIELD(include), TYPE_MATCHES, .match = MATCH_NAMESPACE},
    {"include_pods", FIELD(include), TYPE_MATCHES, .match = MATCH_POD},
    {"exclude_names", FIELD(exclude), TYPE_MATCHES, .match = MATCH_COMM},
    {"exclude_units", FIELD(exclude), TYPE_MATCHES, .match = MATCH_UNIT},
    {"exclude_cgroups", FIELD(exclude), TYPE_MATCHES, .match = MATCH_CGROUP},
    {"exclude_namespaces", FIELD(exclude), TYPE_MATCHES, .match = MATCH_NAMESPACE},
    {"exclude_pods", FIELD(exclude), TYPE_MATCHES, .match = MATCH_POD},
    {"always_pids", FIELD(always), TYPE_MATCHES, .match = MATCH_PID},
    {"always_units", FIELD(always), TYPE_MATCHES, .match = MATCH_UNIT},
    {"poll_interval", FIELD(rules.poll_ns), TYPE_TIME, .default_value = "20s", .min = "100ms", .max = "1d"},
    {"growth_window", FIELD(rules.window_ns), TYPE_TIME, .default_value = "5m", .max = "30d"},
    {"min_growth", FIELD(rules.min_growth), TYPE_SIZE, .default_value = "8M", .min = "4K"},
    {"min_memory", FIELD(rules.min_memory), TYPE_SIZE, .default_value = "32M"},
    {"max_traces", FIELD(rules.max_traces), TYPE_COUNT, .default_value = "2", .max = "16"},
    {"trace_duration", FIELD(trace_ns), TYPE_TIME, .default_value = "10m", .min = "2s", .max = "30d"},
    {"cooldown", FIELD(rules.cooldown_ns), TYPE_TIME, .default_value = "1h", .min = "1s", .max = "365d"},
    {"sample", FIELD(sample_bytes), TYPE_SIZE, .default_value = "512K", .max = "1G"},
    {"max_overhead", FIELD(max_overhead_percent), TYPE_PERCENT, .default_value = "5"},
    {"patch", FIELD(may_patch), TYPE_PATCH, .default_value = "never"},
    {"max_pause", FIELD(max_pause_ns), TYPE_TIME, .default_value = "0", .max = "1m"},
    {"max_memory", FIELD(max_memory), TYPE_SIZE, .default_value = "768M", .min = "64M"},
    {"suppress", FIELD(suppressions), TYPE_SUPPRESSIONS, .default_value = nullptr},
    {"debug_dirs", FIELD(debug_dirs), TYPE_DIRECTORIES, .default_value = nullptr},
    {"interval", FIELD(interval_ns), TYPE_TIME, .default_value = "1h", .min = "100ms", .max = "365d"},
    {"format", FIELD(format), TYPE_FORMAT, .default_value = "text"},
    {"top", FIELD(top), TYPE_COUNT, .default_value = "5"},
    {"listen", FIELD(listen), TYPE_ADDRESS, .default_value = "off"},
    {"state_directory", FIELD(state_directory), TYPE_DIRECTORY, .default_value = "/var/lib/unfreed"},
    {"state_limit", FIELD(state_limit), TYPE_SIZE, .default_value = "256M"},
};

struct list_item {
    const struct key *key;
    const char *text;
    struct list_item *next;
};

static bool is_list(const struct key *key) {
    return key->type >= TYPE_MATCHES;
}

static bool is_any_of(const char *text, const char *const *words) {
    for (; *words; words++)
        if (strcasecmp(text, *words) == 0)
            return true;
    return false;
}

static bool is_false_text(const char *text) {
    return is_any_of(text, (const char *const[]){"no", "n", "false", "off", "none", "disabled", nullptr});
}

static int parse_patch_policy(const char *text, bool *may_patch, struct error *error) {
    bool is_auto =
        is_any_of(text, (const char *const[]){"auto", "yes", "y", "true", "on", "enabled", "1", nullptr});
    if (!is_auto && !is_false_text(text) && !is_any_of(text, (const char *const[]){"never", "0", nullptr}))
        return error_set(error, -EINVAL, "invalid value \"%s\"; expected auto or never", text);
    *may_patch = is_auto;
    return 0;
}

static int check_absolute(const char *path, struct error *error) {
    return path[0] == '/' ? 0
                          : error_set(error, -EINVAL, "invalid path \"%s\"; expected an absolute path", path);
}

static int set_value(struct config *config, const struct key *key, const char *text, struct error *error) {
    void *field = (char *)config + key->offset;
    switch (key->type) {
    case TYPE_TIME:
    case TYPE_SIZE:
    case TYPE_COUNT:
        return value_parse_quantity(
            &(struct quantity){(enum quantity_type)key->type, .min = key->min, .max = key->max}, text, field,
            error);
    case TYPE_PERCENT:
        return value_parse_percent(text, field, error);
    case TYPE_PATCH:
        return parse_patch_policy(text, field, error);
    case TYPE_FORMAT:
        config->format = format_find_by_name(text);
        if (config->format != &format_text && config->format != &format_json)
            return error_set(error, -EINVAL, "invalid value \"%s\"; expected text or json", text);
        return 0;
    case TYPE_ADDRESS:
        config->listen = !*text || is_false_text(text) ? nullptr : text;
        return config->listen ? server_check_address(text, error) : 0;
    case TYPE_DIRECTORY:
        *(const char **)field = text;
        return check_absolute(text, error);
    case TYPE_MATCHES:
        return matcher_add(*(struct matcher **)field, key->match, text, error);
    case TYPE_SUPPRESSIONS:
        return check_absolute(text, error) < 0 ? -EINVAL
                                               : suppressions_load(config->suppressions, text, error);
    case TYPE_DIRECTORIES:
        array_push((config_list *)field, text);
        return check_absolute(text, error);
    }
    return -EINVAL;
}

static int add_items(struct config *config, const struct key *key, char *value, struct error *error) {
    enum list_spaces spaces = key->type != TYPE_MATCHES || key->match == MATCH_CGROUP ? SPACES_NEED_QUOTES
                              : key->match == MATCH_COMM                              ? SPACES_NEVER_SEPARATE
                                                                                      : SPACES_SEPARATE;
    const char **text = config_file_split_list(config->arena, value, spaces);
    if (!text)
        return error_set(
            error, -EINVAL,
            "ambiguous space; separate names with commas, or quote a name that contains a space");
    struct list_item **end = &config->list_items;
    while (*end)
        end = &(*end)->next;
    for (; *text; text++) {
        int status = set_value(config, key, *text, error);
        if (status < 0)
            return status;
        *end = arena_copy(config->arena, &(struct list_item){key, *text, nullptr}, 1, sizeof(**end));
        end = &(*end)->next;
    }
    return 0;
}

/* Returns the bigram similarity (Dice coefficient) of input and name, from 0 to 1. */
static double compute_similarity(const char *input, const char *name) {
    size_t shared = 0;
    for (const char *at = name; at[1]; at++)
        shared += memmem(input, strlen(input), at, 2) != nullptr;
    return 2.0 * (double)shared / (double)(strlen(input) + strlen(name));
}

static int find_key(const char *name, const struct key **key, struct error *error) {
    const struct key *nearest = keys;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(name, keys[i].name) == 0) {
            *key = &keys[i];
            return 0;
        }
        if (compute_similarity(name, keys[i].name) > compute_similarity(name, nearest->name))
            nearest = &keys[i];
    }
    if (compute_similarity(name, nearest->name) >= 0.5)
        return error_set(error, -EINVAL, "unknown key; did you mean %s?", nearest->name);
    return error_set(error, -EINVAL,
                     "unknown key; `unfreed watch --check --config /dev/null` lists the keys");
}

struct loader {
    struct config *config;
    unsigned lines[COUNT_OF(keys)]; /* the line on which each key was set, or 0 */
};

static int set_key(struct loader *loader, const struct config_entry *entry, struct error *error) {
    const struct key *key = nullptr;
    int status = find_key(entry->key, &key, error);
    if (status < 0)
        return status;
    if (is_list(key))
        return add_items(loader->config, key, entry->value, error);
    if (loader->lines[key - keys])
        return error_set(error, -EINVAL, "duplicate key; already set on line %u", loader->lines[key - keys]);
    loader->lines[key - keys] = entry->line;
    return set_value(loader->config, key, config_file_unquote(entry->value), error);
}

static int apply_entry(void *loader, const struct config_entry *entry, struct error *error) {
    return set_key(loader, entry, error) < 0 ? error_set(error, -EINVAL, "%s: %s", entry->key, error->message)
                                             : 0;
}

static unsigned get_key_line(const struct loader *loader, size_t offset) {
    size_t i = 0;
    while (keys[i].offset != offset)
        i++;
    return loader->lines[i];
}

static int check_constraints(const struct loader *loader, const char *path, struct error *error) {
    const struct config *config = loader->config;
    if (config->rules.window_ns < TREND_SLICES * config->rules.poll_ns)
        return error_set(
            error, -EINVAL, "%s:%u: growth_window must be at least %d times poll_interval (%s)", path,
            MAX_OF(get_key_line(loader, FIELD(rules.poll_ns)), get_key_line(loader, FIELD(rules.window_ns))),
            TREND_SLICES, units_format_time(ns_to_s(TREND_SLICES * config->rules.poll_ns)).text);
    if (config->state_limit > 0 && config->state_limit < 4 * MIB)
        return error_set(error, -EINVAL, "%s:%u: state_limit must be at least 4M, or 0 to disable recordings",
                         path, get_key_line(loader, FIELD(state_limit)));
    return 0;
}

static struct config *config_new(void) {
    struct config *config = mem_new(struct config);
    config->reference_count = 1;
    config->arena = arena_new();
    config->include = matcher_new();
    config->exclude = matcher_new();
    config->always = matcher_new();
    config->suppressions = suppressions_new();
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].default_value)
            (void)set_value(config, &keys[i], keys[i].default_value, nullptr);
    return config;
}

struct config *config_ref(struct config *config) {
    config->reference_count++;
    return config;
}

void config_unref(struct config *config) {
    if (!config || --config->reference_count > 0)
        return;
    matcher_free(config->include);
    matcher_free(config->exclude);
    matcher_free(config->always);
    suppressions_free(config->suppressions);
    free(config->debug_dirs.items);
    arena_free(config->arena);
    free(config);
}

int config_load(const char *path, struct config **result, struct error *error) {
    scoped(config_unref) struct config *config = config_new();
    const char *actual = path ? path : CONFIG_DEFAULT_PATH;
    struct loader loader = {.config = config};
    int status = config_file_read(actual, config->arena, apply_entry, &loader, error);
    if (status == 0 || (status == -ENOENT && !path))
        status = check_constraints(&loader, actual, error);
    if (status == 0)
        *result = take_ptr(config);
    return status;
}

/* Prints value in the largest unit that divides it exactly. */
static void print_quantity(FILE *file, enum value_type type, uint64_t value) {
    static const struct {
        enum value_type type;
        uint64_t factor;
        const char *suffix;
    } units[] = {
        {TYPE_TIME, 3600 * NS_PER_S, "h"},
        {TYPE_TIME, 60 * NS_PER_S, "m"},
        {TYPE_TIME, NS_PER_S, "s"},
        {TYPE_SIZE, GIB, "G"},
        {TYPE_SIZE, MIB, "M"},
        {TYPE_SIZE, KIB, "K"},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (units[i].type == type && value > 0 && value % units[i].factor == 0) {
            (void)fprintf(file, " %" PRIu64 "%s", value / units[i].factor, units[i].suffix);
            return;
        }
    }
    if (type == TYPE_TIME)
        (void)fprintf(file, " %.15gms", (double)value / NS_PER_MS);
    else
        (void)fprintf(file, " %" PRIu64, value);
}

static void print_text(FILE *file, const char *text) {
    const char *quote = strchr(text, '"') ? "'" : strpbrk(text, " '#") ? "\"" : "";
    (void)fprintf(file, " %s%s%s", quote, text, quote);
}

static void print_value(const struct config *config, const struct key *key, FILE *file) {
    const void *field = (const char *)config + key->offset;
    if (key->type <= TYPE_COUNT)
        print_quantity(file, key->type, *(const uint64_t *)field);
    else if (key->type == TYPE_PERCENT && *(const double *)field > 0)
        (void)fprintf(file, " %g%%", *(const double *)field);
    else if (key->type == TYPE_PERCENT)
        print_text(file, "none");
    else if (key->type == TYPE_PATCH)
        print_text(file, *(const bool *)field ? "auto" : "never");
    else if (key->type == TYPE_FORMAT)
        print_text(file, config->format->name);
    else if (!is_list(key))
        print_text(file, *(const char *const *)field ? *(const char *const *)field : "off");

    const char *separator = "";
    for (const struct list_item *item = config->list_items; item; item = item->next) {
        if (item->key != key)
            continue;
        (void)fputs(separator, file);
        print_text(file, item->text);
        separator = ",";
    }
}

void config_print(const struct config *config, FILE *file) {
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        (void)fprintf(file, "%s =", keys[i].name);
        print_value(config, &keys[i], file);
        (void)fputc('\n', file);
    }
}

static const struct list_item *find_next_path(const struct list_item *item) {
    while (item && item->key->type == TYPE_MATCHES)
        item = item->next;
    return item;
}

bool config_has_same_trace_settings(const struct config *a, const struct config *b) {
    const struct list_item *left = find_next_path(a->list_items);
    const struct list_item *right = find_next_path(b->list_items);
    for (; left && right && strcmp(left->text, right->text) == 0; right = find_next_path(right->next))
        left = find_next_path(left->next);
    return !left && !right && matcher_is_equal(a->always, b->always) &&
           matcher_is_equal(a->exclude, b->exclude) && a->sample_bytes == b->sample_bytes &&
           a->max_overhead_percent == b->max_overhead_percent && a->may_patch == b->may_patch &&
           a->max_memory == b->max_memory && a->state_limit == b->state_limit &&
           strcmp(a->state_directory, b->state_directory) == 0;
}
