/* The command line, parsed and checked. */
#pragma once

#include "analysis/select.h"
#include "proc/process.h"
#include "report/format.h"
#include "session/session.h"
#include "watch/matcher.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_LEAK = 23
};

enum subcommand {
    RUN_TRACE,
    RUN_TOP,
    RUN_EXPLAIN,
    RUN_REPORT,
    RUN_WATCH,
    RUN_DOCTOR,
    RUN_COUNT
};

typedef ARRAY(const char *) text_list;

/* Strings point into argv or arena. An omitted option has its default value, or nullptr. */
struct options {
    enum subcommand subcommand;
    bool help, version;

    struct session_options session; /* except suppressions, signals and on_report */
    const char *comm, *cgroup, *unit;
    text_list suppress_files;
    bool fail_on_leak, fail_on_growth, fast;

    struct selection selection;
    const struct format *format;
    const char *output;
    const char *record;
    uint64_t record_limit; /* 0 for none */
    const char *listen;

    const char *input, *base; /* report; top and explain may have an input too */
    const char *exe;          /* explain */
    double from_s, to_s;      /* NAN when not given */
    bool every;
    bool check;
    const char *config; /* watch */

    uint64_t given; /* bit mask; see options_is_set() */
    struct arena *arena;
    struct matcher *matcher, *only;
    pid_list pids;
    ARRAY(struct allocator_hint) allocators;
    text_list debug_dirs;
};

/* Every error is a usage error. Call options_clear() after both success and failure. */
[[nodiscard]] int options_parse(int argc, char *const *argv, struct options *options, struct error *error);
void options_clear(struct options *options);
/* Whether the command line contains the option with this long name, such as "max-overhead". */
bool options_is_set(const struct options *options, const char *name);
