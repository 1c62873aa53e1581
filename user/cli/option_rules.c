#include "cli/option_rules.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/option_table.h"
#include "report/output.h"

#define usage_error(...) error_set(error, -EINVAL, __VA_ARGS__)

static int check_subcommand(const struct options *options, struct error *error) {
    const char *subcommand = subcommand_names[options->subcommand];
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++) {
        if (!options_is_set(options, spec->name) || spec->subcommands & 1U << options->subcommand)
            continue;
        bool needs_blocks = strcmp(spec->name, "older") == 0 || strcmp(spec->name, "min-size") == 0 ||
                            strcmp(spec->name, "max-size") == 0;
        if (options->subcommand == RUN_REPORT && needs_blocks)
            return usage_error(
                "--%s needs per-block data, but a recording stores per-site totals; pass --%s while tracing",
                spec->name, spec->name);
        if (subcommand)
            return usage_error("--%s does not apply to unfreed %s; see unfreed %s --help", spec->name,
                               subcommand, subcommand);
        return usage_error("--%s does not apply to a live trace; use it with unfreed %s", spec->name,
                           subcommand_names[__builtin_ctz(spec->subcommands)]);
    }
    return 0;
}

static int check_targets(const struct options *options, struct error *error) {
    const struct session_targets *targets = &options->session.targets;
    const struct {
        bool given;
        const char *name;
    } kinds[] = {
        {targets->pid_count > 0, "-p"},
        {targets->command != nullptr, "a COMMAND"},
        {options->comm != nullptr, "--comm"},
        {options->cgroup != nullptr, "--cgroup"},
        {options->unit != nullptr, "--unit"},
        {targets->all, "--all"},
        {options->input != nullptr, "a recording"},
    };
    const char *chosen = nullptr;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (kinds[i].given && chosen)
            return usage_error("%s and %s are mutually exclusive", chosen, kinds[i].name);
        if (kinds[i].given)
            chosen = kinds[i].name;
    }
    if (!chosen)
        return usage_error("missing target; expected -p PID or -- COMMAND (see unfreed --help)");
    if (targets->user && !targets->command)
        return usage_error("--user requires -- COMMAND");
    if (options->only && !targets->command && !targets->follow)
        return usage_error(
            "--only requires --follow or -- COMMAND; use --comm to select running processes by name");
    if (options_is_set(options, "follow") && options_is_set(options, "no-follow"))
        return usage_error("--follow and --no-follow are mutually exclusive");
    return 0;
}

/* `top FILE` accepts only the options of `report`, excluding its output options. */
static int check_top_on_file(const struct options *options, struct error *error) {
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++)
        if (options_is_set(options, spec->name) &&
            (!(spec->subcommands & 1U << RUN_REPORT) || spec->group == GROUP_OUTPUT))
            return usage_error("--%s requires a live target, but top is reading %s; remove the option, or "
                               "use unfreed report",
                               spec->name, options->input);
    return 0;
}

static int check_tracing(const struct options *options, struct error *error) {
    const struct session_options *session = &options->session;
    if (options_is_set(options, "max-size") && session->min_size > session->max_size)
        return usage_error("--min-size must not exceed --max-size");
    if (options->fast && session->patch != PATCH_ALWAYS)
        return usage_error("--fast implies --patch always, and conflicts with any other --patch value");
    static const char *const heap_options[] = {"fail-on-leak", "fail-on-growth", "scan", "fast"};
    for (size_t i = 0; i < COUNT_OF(heap_options); i++)
        if (options_is_set(options, heap_options[i]) && !(session->events & 1U << KIND_HEAP))
            return usage_error("--%s requires heap events; add heap to --events", heap_options[i]);
    if (options->selection.older && options->selection.view.scope == VIEW_ALLOCATED)
        return usage_error(
            "--older and --view allocated are mutually exclusive, because --older selects only live blocks");
    if (options_is_set(options, "record-limit") && !options->record)
        return usage_error("--record-limit requires --record FILE");
    if (options->record && output_is_stdout(options->record))
        return usage_error("--record cannot write to stdout; expected a file path");
    if (options->subcommand == RUN_TOP && (options->output || options_is_set(options, "format")) &&
        output_is_stdout(options->output))
        return usage_error("top uses stdout for its display; write reports with -o FILE");
    return 0;
}

static int check_report(const struct options *options, struct error *error) {
    if (!options->input)
        return usage_error("missing input file; expected unfreed report FILE, with a file from --record");
    if (options->from_s > options->to_s)
        return usage_error("--from must not be later than --to");
    if (options->base && options_is_set(options, "from"))
        return usage_error("--base and --from are mutually exclusive");
    if (options->base && options->every)
        return usage_error("--base and --every are mutually exclusive");
    if (options->every && options->format->is_single_report)
        return usage_error("format %s stores a single report; --every requires text, json or csv",
                           options->format->name);
    return 0;
}

static int check_explain(const struct options *options, struct error *error) {
    if (options->pids.count + (options->input != nullptr) != 1)
        return usage_error("explain requires exactly one target: -p PID or a core file");
    if (options->exe && !options->input)
        return usage_error("--exe requires a core file");
    if (options->format != &format_text && options->format != &format_json && options->format != &format_html)
        return usage_error("explain does not support format %s; expected text, json or html",
                           options->format->name);
    return 0;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first;
    struct stat second;
    if (!a || !b)
        return false;
    return strcmp(a, b) == 0 || (stat(a, &first) == 0 && stat(b, &second) == 0 &&
                                 first.st_dev == second.st_dev && first.st_ino == second.st_ino);
}

static int check_output(const struct options *options, struct error *error) {
    const char *const protected_paths[] = {options->record, options->input, options->base, options->exe};
    for (size_t i = 0; i < COUNT_OF(protected_paths); i++)
        if (is_same_file(options->output, protected_paths[i]))
            return usage_error("the report would overwrite %s; pass a different path to -o",
                               protected_paths[i]);
    if (options->format->binary && output_is_stdout(options->output) && isatty(STDOUT_FILENO))
        return usage_error("format %s is binary, but stdout is a terminal; use -o FILE or a pipe",
                           options->format->name);
    return 0;
}

int option_rules_check(const struct options *options, struct error *error) {
    int code = check_subcommand(options, error);
    if (code == 0 && (options->subcommand == RUN_TRACE || options->subcommand == RUN_TOP))
        code = check_targets(options, error);
    if (code == 0 && options->subcommand == RUN_TOP && options->input)
        code = check_top_on_file(options, error);
    if (code == 0 && options->subcommand == RUN_EXPLAIN)
        code = check_explain(options, error);
    if (code == 0 && options->subcommand == RUN_REPORT)
        code = check_report(options, error);
    if (code == 0 && options->subcommand == RUN_DOCTOR && options->pids.count > 1)
        code = usage_error("doctor accepts at most one PID");
    if (code == 0)
        code = check_tracing(options, error);
    return code < 0 ? code : check_output(options, error);
}
