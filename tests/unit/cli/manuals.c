/* --help, the manual, the man page and the completions all have exactly the options of the table. */
#include <regex.h>

#include "base/units.h"
#include "cli/help.h"
#include "cli/option_table.h"
#include "support/harness.h"
#include "support/render.h"
#include "support/snapshot_builder.h"

static const char *remove_substring(const char *text, const char *substring) {
    char *copy = (char *)format_string("%s", text);
    for (char *at = copy; (at = strstr(at, substring));)
        memmove(at, at + strlen(substring), strlen(at + strlen(substring)) + 1);
    return copy;
}

static const char *render_help(enum subcommand subcommand) {
    FILE *file = fopen(get_temp_path("help"), "w");
    help_write(file, subcommand);
    fclose(file);
    return read_file(get_temp_path("help"));
}

/* The pattern's first group is an option's long name. */
static void expect_options(const char *source_name, const char *text, const char *pattern,
                           unsigned subcommands) {
    regex_t regex;
    cr_assert_eq(regcomp(&regex, pattern, REG_EXTENDED | REG_NEWLINE), 0);
    uint64_t found = 0;
    for (regmatch_t match[2]; regexec(&regex, text, 2, match, REG_NOTBOL) == 0; text += match[0].rm_eo) {
        const char *name = format_string("%.*s", match[1].rm_eo - match[1].rm_so, text + match[1].rm_so);
        const struct option_spec *spec = option_find_by_name(name);
        cr_expect(spec && spec->subcommands & subcommands, "%s has --%s, and the program does not",
                  source_name, name);
        found |= spec ? 1ULL << (spec - option_table) : 0;
    }
    regfree(&regex);
    for (size_t i = 0; i < option_count; i++)
        cr_expect(found >> i & 1 || !(option_table[i].subcommands & subcommands), "%s lacks --%s",
                  source_name, option_table[i].name);
}

static void expect_complete_reference(const char *source_name, const char *text, const char *before,
                                      const char *after) {
    expect_options(source_name, text, "--([a-z][a-z-]*)", ~0U);
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++) {
        const char *entry =
            format_string("%s%s--%s%s%s%s", before, spec->letter ? format_string("-%c, ", spec->letter) : "",
                          spec->name, spec->value ? " " : "", spec->value ? spec->value : "", after);
        cr_expect_not_null(strstr(text, entry), "%s has no entry %s", source_name, entry);
    }
    for (const struct format *const *kind = formats; *kind; kind++)
        expect_contains(text, (*kind)->name);
}

Test(manuals, help) {
    expect_complete_reference("--help", render_help(RUN_TRACE), "  ", "");
    for (int i = 0; i < RUN_COUNT; i++) {
        const char *help = render_help((enum subcommand)i);
        cr_expect_eq(strstr(help, "Examples:\n"), help);
        expect_options("--help", help, "^  [-a-zA-Z, ]{4}--([a-z-]+)", i == RUN_TRACE ? ~0U : 1U << i);
        for (const char *line = help; *line; line = strchr(line, '\n') + 1)
            cr_expect_leq(strcspn(line, "\n"), 80, "%.80s", line);
    }
}

Test(manuals, reference_and_man_page) {
    const char *reference = remove_substring(read_file(get_source_path("docs/options.md")), "\\");
    expect_complete_reference("options.md", reference, "| `", "` |");
    const char *page = read_file(get_source_path("packaging/unfreed.1"));
    for (const char *const *markup = ARGS("\\fB", "\\fI", "\\fR", "\\"); *markup; markup++)
        page = remove_substring(page, *markup);
    expect_complete_reference("the man page", page, ".TP\n", "\n");

    const struct {
        const char *name;
        uint64_t value;
    } limits[] = {{"ring-size", SESSION_DEFAULT_RING_BYTES},
                  {"max-blocks", SESSION_DEFAULT_MAX_BLOCKS},
                  {"max-memory", SESSION_DEFAULT_MAX_MEMORY}};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        const char *stated =
            strstr(option_find_by_name(limits[i].name)->help, "(default ") + strlen("(default ");
        stated = remove_substring(stated, ")");
        uint64_t value = 0;
        cr_expect(units_parse_size(stated, &value) == 0 && value == limits[i].value, "--%s", limits[i].name);
        expect_contains(reference, format_string("| %s |", stated));
        expect_contains(page, format_string("Default: %s.", stated));
    }
}

static const char *get_bash_completions(const char *words) {
    return format_string(
        "\n%s", child_check_output(ARGS(
                    "bash", "-c",
                    format_string(
                        ". \"$0\"; COMP_WORDS=(unfreed %s); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _unfreed; "
                        "printf '%%s\\n' \"${COMPREPLY[@]}\"",
                        words),
                    get_source_path("packaging/unfreed.bash"))));
}

/* Returns the option specifications that the completion script passes to zsh's _arguments. */
static const char *get_zsh_specs(const char *words) {
    return child_check_output(
        ARGS(require_program("zsh"), "-fc",
             format_string("_arguments() { print -l -- \"\" \"$@\" }; words=(unfreed %s); CURRENT=$#words; "
                           "PREFIX=--; . \"$0\"",
                           words),
             get_source_path("packaging/_unfreed")));
}

Test(manuals, completions) {
    for (int i = 0; i < RUN_COUNT; i++) {
        const char *words = format_string("%s --", i == RUN_TRACE ? "" : subcommand_names[i]);
        expect_options("bash", get_bash_completions(words), "^--(.*)$", 1U << i);
        expect_options("zsh", get_zsh_specs(words), "--([a-z-]+)=?\\[", 1U << i);
    }
    const char *zsh = format_string("%s%s%s%s", get_zsh_specs("--"), get_zsh_specs("explain --"),
                                    get_zsh_specs("report --"), get_zsh_specs("watch --"));
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++) {
        expect_contains(zsh, format_string("--%s%s[", spec->name, spec->value ? "=" : ""));
        if (spec->letter)
            expect_contains(zsh, format_string("-%c%s[", spec->letter, spec->value ? "+" : ""));
        bool completes_options =
            strstr(get_bash_completions(format_string("--%s --he", spec->name)), "--help");
        cr_expect_eq(completes_options, !spec->value,
                     "bash completion disagrees on whether --%s takes a value", spec->name);
    }
    const char *names = "";
    for (const struct format *const *kind = formats; *kind; kind++)
        names = format_string("%s\n%s", names, (*kind)->name);
    cr_expect_str_eq(get_bash_completions("-f ''"), format_string("%s\n", names));
    expect_contains(remove_substring(zsh, " "), format_string("(%s)", remove_substring(names, "\n")));
    cr_expect_str_eq(get_bash_completions("--events heap,f"), "\nheap,faults\n");
    cr_expect_str_eq(get_bash_completions("re"), "\nreport\n");
}

static void expect_documented(const char *manual, json_t *json) {
    const char *key;
    json_t *value;
    size_t index;
    json_object_foreach (json, key, value) {
        cr_expect_not_null(strstr(manual, format_string("`%s`", key)), "json.md lacks %s", key);
        expect_documented(manual, value);
    }
    json_array_foreach (json, index, value) {
        expect_documented(manual, value);
    }
}

Test(manuals, json_fields) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(1);
    struct process *process = &snapshot->processes[0];
    process->cgroup = process->unit = process->container = process->sites[0].analysis.suppressed_by = "x";
    warnings_add(&snapshot->warnings, snapshot->arena, WARNING(WARNING_HUGE_PAGES));
    snapshot->difference = true;
    snapshot->generation_s = 0;
    json_auto_t *report = report_parse(render_snapshot(&format_json, snapshot, nullptr));
    expect_documented(read_file(get_source_path("docs/json.md")), report);
}

Test(manuals, warning_codes) {
    static const char *const codes[] = {
#define WARNING_ROW(id, code, ...) "`" #code "`",
#include "model/warnings.def"
    };
    const char *page = read_file(get_source_path("docs/warnings.md"));
    const char *others = "", *known = "";
    for (const char *const *name = ARGS("verdicts", "scan", "stacks", "ruby"); *name; name++)
        others =
            format_string("%s%s", others, read_file(get_source_path(format_string("docs/%s.md", *name))));
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        const char *family = format_string("%.*s_*`", (int)strcspn(codes[i], "_"), codes[i]);
        cr_expect(strstr(page, codes[i]) || (strstr(page, family) && strstr(others, codes[i])),
                  "the manual lacks %s", codes[i]);
        known = format_string("%s%s", known, codes[i]);
    }
    for (const char *row = page; (row = strstr(row, "\n| `")); row++) {
        const char *code = format_string("%.*s", (int)strcspn(row + 4, "`") + 2, row + 3);
        cr_expect(strchr(code, '*') || strstr(known, code), "warnings.md has %s, and the program does not",
                  code);
    }
}
