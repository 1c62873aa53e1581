/* The option table, used by the parser and --help. A test checks the manuals against it. */
#pragma once

#include "cli/options.h"

enum option_group {
    GROUP_TARGETS,
    GROUP_TRACING,
    GROUP_LEAKS,
    GROUP_LISTING,
    GROUP_OUTPUT,
    GROUP_RECORDINGS,
    GROUP_LIMITS,
    GROUP_OTHER,
    GROUP_COUNT
};

struct option_spec {
    const char *name;
    char letter;       /* 0 for none */
    const char *value; /* the argument's placeholder in --help; nullptr for a flag */
    enum option_group group;
    unsigned subcommands; /* a mask of 1 << enum subcommand */
    const char *help;
    /* Parses and stores value. On error, describes the expected value; the caller adds the option's name. */
    int (*set_value)(struct options *options, const struct option_spec *spec, const char *value,
                     struct error *error);
    size_t field_offset; /* the offset in struct options, for the setters that many options share */
};

extern const struct option_spec option_table[];
extern const size_t option_count;

/* The RUN_TRACE entry is nullptr, because tracing has no subcommand name. */
extern const char *const subcommand_names[RUN_COUNT];

const struct option_spec *option_find_by_name(const char *name);
