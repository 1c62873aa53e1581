#include "cli/options.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/option_rules.h"
#include "cli/option_table.h"

constexpr uint64_t DEFAULT_RECORD_LIMIT = 256 * MIB;
constexpr uint64_t DEFAULT_FAST_SAMPLE = 512 * KIB;

constexpr int GETOPT_OPERAND = 1;
constexpr int GETOPT_FIRST_LONG = 256;

void options_clear(struct options *options) {
    free(options->suppress_files.items);
    free(options->debug_dirs.items);
    free(options->pids.items);
    free(options->allocators.items);
    matcher_free(options->matcher);
    matcher_free(options->only);
    arena_free(options->arena);
    *options = (struct options){0};
}

static const struct option_spec *find_spec(int getopt_code) {
    if (getopt_code >= GETOPT_FIRST_LONG)
        return &option_table[getopt_code - GETOPT_FIRST_LONG];
    for (size_t i = 0; getopt_code && i < option_count; i++)
        if (option_table[i].letter == getopt_code)
            return &option_table[i];
    return nullptr;
}

static size_t count_common_prefix(const char *a, const char *b) {
    size_t length = 0;
    while (a[length] && a[length] == b[length])
        length++;
    return length;
}

static int reject_unknown_option(const char *word, struct error *error) {
    const char *nearest = nullptr;
    size_t longest = 2;
    for (size_t i = 0; i < option_count; i++) {
        size_t length = count_common_prefix(word + strspn(word, "-"), option_table[i].name);
        if (length > longest) {
            longest = length;
            nearest = option_table[i].name;
        }
    }
    if (nearest)
        return error_set(error, -EINVAL, "unknown option '%s'; did you mean --%s?", word, nearest);
    return error_set(error, -EINVAL, "unknown option '%s'; see unfreed --help", word);
}

/* Abbreviations, which getopt_long() accepts, are rejected: a new option could make them ambiguous. */
static bool is_abbreviated(const char *word, const struct option_spec *spec) {
    return text_starts_with(word, "--") && strcspn(word + 2, "=") != strlen(spec->name);
}

static int parse_option(struct options *options, int getopt_code, const char *word, struct error *error) {
    bool rejected = getopt_code == '?' || getopt_code == ':';
    const struct option_spec *spec = find_spec(rejected ? optopt : getopt_code);
    if (!spec || is_abbreviated(word, spec))
        return reject_unknown_option(word, error);
    if (rejected && !spec->value)
        return error_set(error, -EINVAL, "--%s takes no value", spec->name);
    /* An optarg starting with "--" is the next option, after a missing value or an empty shell variable. */
    if (rejected || (spec->value && (!*optarg || (text_starts_with(optarg, "--") && !strchr(word, '=')))))
        return error_set(error, -EINVAL, "--%s requires a value; expected --%s %s", spec->name, spec->name,
                         spec->value);
    int code = spec->set_value(options, spec, optarg, error);
    if (code < 0)
        return error_set(error, code, "--%s: %s", spec->name, error->message);
    options->given |= 1ULL << (spec - option_table);
    return 0;
}

static int parse_operand(struct options *options, const char *word, struct error *error) {
    for (int i = RUN_TRACE + 1; options->subcommand == RUN_TRACE && i < RUN_COUNT; i++)
        if (strcmp(word, subcommand_names[i]) == 0) {
            options->subcommand = (enum subcommand)i;
            return 0;
        }
    if (options->subcommand == RUN_TRACE && strcmp(word, "help") == 0) {
        options->help = true;
        return 0;
    }
    bool is_number = *word && !word[strspn(word, "0123456789")];
    bool accepts_file = options->subcommand == RUN_TOP || options->subcommand == RUN_EXPLAIN;
    if (!options->input && (options->subcommand == RUN_REPORT || (accepts_file && !is_number))) {
        options->input = word;
        return 0;
    }
    if (options->subcommand == RUN_REPORT)
        return error_set(error, -EINVAL,
                         "unexpected argument '%s'; report reads one file, and --base compares two", word);
    if (is_number && options->subcommand != RUN_WATCH)
        return error_set(error, -EINVAL, "unexpected argument '%s'; to select a process, use -p %s", word,
                         word);
    if (options->subcommand != RUN_TRACE)
        return error_set(error, -EINVAL, "unexpected argument '%s'; see unfreed %s --help", word,
                         subcommand_names[options->subcommand]);
    return error_set(error, -EINVAL, "unknown command '%s'; to run a program, use unfreed -- %s", word, word);
}

static int parse_trailing_args(struct options *options, char *const *rest, struct error *error) {
    if (options->subcommand == RUN_TRACE || options->subcommand == RUN_TOP) {
        options->session.targets.command = *rest ? rest : nullptr;
        return 0;
    }
    int code = 0;
    for (; *rest && code == 0; rest++)
        code = parse_operand(options, *rest, error);
    return code;
}

static int parse_arguments(struct options *options, int argc, char *const *argv, struct error *error) {
    struct option *long_options = arena_array(options->arena, struct option, option_count + 1);
    const char *short_options = "-:"; /* return operands in order; suppress getopt's error messages */
    for (size_t i = 0; i < option_count; i++) {
        const struct option_spec *spec = &option_table[i];
        long_options[i] = (struct option){spec->name, spec->value ? required_argument : no_argument, nullptr,
                                          GETOPT_FIRST_LONG + (int)i};
        if (spec->letter)
            short_options =
                arena_printf(options->arena, "%s%c%s", short_options, spec->letter, spec->value ? ":" : "");
    }
    for (optind = 0;;) {
        const char *word = argv[MAX_OF(optind, 1)];
        int found = getopt_long(argc, argv, short_options, long_options, nullptr);
        if (found == -1)
            return parse_trailing_args(options, argv + optind, error);
        int code = found == GETOPT_OPERAND ? parse_operand(options, optarg, error)
                                           : parse_option(options, found, word, error);
        if (code < 0)
            return code;
    }
}

static bool has_name(const void *names, const char *comm) {
    struct process_status status = {0};
    (void)snprintf(status.comm, sizeof(status.comm), "%s", comm);
    return matcher_match_status(names, &status, &(struct cgroup_identity){0});
}

static void choose_backend(struct options *options) {
    struct session_options *session = &options->session;
    bool has_sample = options_is_set(options, "sample");
    bool has_budget = options_is_set(options, "max-overhead");
    /* --all defaults to uprobes, because it names no process to patch. */
    if (!options_is_set(options, "patch") && (options->fast || session->targets.all))
        session->patch = options->fast ? PATCH_ALWAYS : PATCH_NEVER;
    if (options->fast && !has_sample)
        session->sample_bytes = DEFAULT_FAST_SAMPLE;
    session->fixed_sample = options->fast || has_sample;
    if (has_budget)
        session->target_overhead = session->max_overhead_percent;
    else if (session->targets.command)
        session->target_overhead = 0;
}

constexpr uint64_t EXPLAIN_DEFAULT_MAX_PAUSE_NS = 100 * NS_PER_MS;

/* Sets the defaults that depend on other options. */
static int apply_defaults(struct options *options, struct error *error) {
    struct session_options *session = &options->session;
    session->targets.pids = options->pids.items;
    session->targets.pid_count = options->pids.count;
    if (options->matcher) {
        session->targets.matches = matcher_match_pid;
        session->targets.matcher = options->matcher;
        session->targets.description = matcher_describe(options->matcher);
    }
    session->targets.is_selected = options->only ? has_name : nullptr;
    session->targets.names = options->only;
    session->allocators = options->allocators.items;
    session->allocator_count = options->allocators.count;
    session->debug_dirs = options->debug_dirs.items;
    session->debug_dir_count = options->debug_dirs.count;
    options->fail_on_leak |= options->fail_on_growth;
    session->scan |= options->fail_on_leak;
    if (options->subcommand == RUN_EXPLAIN && !options_is_set(options, "max-pause"))
        session->max_pause_ns = EXPLAIN_DEFAULT_MAX_PAUSE_NS;
    choose_backend(options);
    if (session->targets.command) {
        if (!options_is_set(options, "no-follow"))
            session->targets.follow = true;
        if (!options_is_set(options, "max-overhead"))
            session->max_overhead_percent = 0;
        if (!options_is_set(options, "max-pause"))
            session->max_pause_ns = 0;
    }

    int code = !options->format && options->output
                   ? format_choose_for_path(options->output, &options->format, error)
                   : 0;
    if (!options->format)
        options->format = &format_text;
    if (!options_is_set(options, "top"))
        options->selection.top = options->format->default_top;
    options->selection.older = session->older_ns > 0;
    return code;
}

int options_parse(int argc, char *const *argv, struct options *options, struct error *error) {
    *options = (struct options){
        .session = session_get_defaults(),
        .record_limit = DEFAULT_RECORD_LIMIT,
        .from_s = NAN,
        .to_s = NAN,
        .arena = arena_new(),
    };
    int code = argc > 1 ? parse_arguments(options, argc, argv, error) : 0;
    if (code < 0 || options->help || options->version)
        return code;
    code = apply_defaults(options, error);
    return code < 0 ? code : option_rules_check(options, error);
}
