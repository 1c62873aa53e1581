/* The service's settings. docs/service.md lists the keys, whose names must not change. */
#pragma once

#include "analysis/suppress.h"
#include "report/format.h"
#include "watch/matcher.h"
#include "watch/policy.h"

#define CONFIG_DEFAULT_PATH "/etc/unfreed/unfreed.conf"

typedef ARRAY(const char *) config_list;

/* Immutable and reference-counted (not thread-safe), so a trace keeps the config that it started with. */
struct config {
    struct matcher *include; /* empty matches every process */
    struct matcher *exclude; /* takes precedence over include and always */
    struct matcher *always;

    struct policy_rules rules;

    uint64_t trace_ns;
    uint64_t sample_bytes;       /* maximum sample interval of a trace */
    double max_overhead_percent; /* 0 for none */
    bool may_patch;              /* patch = auto */
    uint64_t max_pause_ns;       /* 0 disables scans */
    uint64_t max_memory;         /* total for all traces */
    struct suppressions *suppressions;
    config_list debug_dirs;

    uint64_t interval_ns;
    const struct format *format;
    uint64_t top;       /* 0 for all */
    const char *listen; /* nullptr for off */
    const char *state_directory;
    uint64_t state_limit; /* 0 disables recordings */

    struct list_item *list_items; /* original text, for config_print() */
    struct arena *arena;
    unsigned reference_count;
};

/* If path is nullptr, reads CONFIG_DEFAULT_PATH, which may be absent. Errors include the file and line. */
[[nodiscard]] int config_load(const char *path, struct config **config, struct error *error);
struct config *config_ref(struct config *config);
void config_unref(struct config *config);
DEFINE_SCOPED(struct config *, config_unref)

/* Prints every key and value in a format that config_load() accepts. */
void config_print(const struct config *config, FILE *file);
/* Whether a and b agree on every setting that affects the continuous trace. */
bool config_has_same_trace_settings(const struct config *a, const struct config *b);
