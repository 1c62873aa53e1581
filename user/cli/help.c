#include "cli/help.h"

#include <string.h>

#include "cli/option_table.h"

constexpr int HELP_COLUMN = 30;
constexpr int HELP_WIDTH = 80;

static const char *const introductions[RUN_COUNT] = {
    [RUN_TRACE] = "Examples:\n"
                  "  sudo unfreed -p 4242                    find leaks and their source lines\n"
                  "  sudo unfreed explain -p 4242            break down its current memory usage\n"
                  "  sudo unfreed --fail-on-leak -- ./tests  exit 23 if the program leaks\n"
                  "  sudo unfreed -p 4242 --record leak.db   record on the server, and then\n"
                  "  unfreed report leak.db -o leak.html     render a flame graph on any host\n"
                  "\n"
                  "unfreed finds memory leaks in running programs, with no restart or rebuild.\n"
                  "\n"
                  "Usage:\n"
                  "  unfreed [OPTIONS] -p PID[,PID...]       trace running processes\n"
                  "  unfreed [OPTIONS] -- COMMAND [ARG...]   start a program and trace it\n"
                  "  unfreed [OPTIONS] --comm NAME | --cgroup PATH | --unit NAME | --all\n"
                  "  unfreed top [OPTIONS] TARGET            the same, in a live full-screen view\n"
                  "  unfreed explain -p PID | CORE           memory breakdown and retaining paths\n"
                  "  unfreed report FILE [OPTIONS]           read a recording or a Ruby heap dump\n"
                  "  unfreed watch [--config FILE]           find growing processes and trace them\n"
                  "  unfreed doctor [-p PID]                 check kernel and process support\n",
    [RUN_TOP] = "Examples:\n"
                "  sudo unfreed top -p 4242   watch a process's findings as they change\n"
                "  unfreed top leak.db        browse a recording\n"
                "\n"
                "Usage: unfreed top [OPTIONS] TARGET | -- COMMAND [ARG...] | FILE\n",
    [RUN_EXPLAIN] = "Examples:\n"
                    "  sudo unfreed explain -p 4242   memory breakdown and retaining paths\n"
                    "  unfreed explain core.4242      the same from a core file, without root\n"
                    "\n"
                    "Read-only: installs no probes or hooks, and runs no code in the process.\n"
                    "\n"
                    "Usage: unfreed explain [OPTIONS] -p PID | CORE [--exe FILE]\n",
    [RUN_REPORT] = "Examples:\n"
                   "  unfreed report leak.db                     the last report\n"
                   "  unfreed report leak.db -o leak.html        a flame graph with a timeline\n"
                   "  unfreed report leak.db --from 1m --to 5m   the change between two times\n"
                   "  unfreed report new.db --base old.db        the change between two runs\n"
                   "\n"
                   "Reads a file from --record, or a Ruby heap dump. Needs no root and no binaries.\n"
                   "\n"
                   "Usage: unfreed report FILE [OPTIONS]\n",
    [RUN_WATCH] = "Examples:\n"
                  "  sudo systemctl enable --now unfreed   run it as a service\n"
                  "  sudo unfreed watch --listen 9464      run in the foreground and serve /metrics\n"
                  "\n"
                  "Polls every process's memory usage, and briefly traces those with steady growth.\n"
                  "\n"
                  "Usage: unfreed watch [OPTIONS]\n",
    [RUN_DOCTOR] = "Examples:\n"
                   "  sudo unfreed doctor           check kernel features\n"
                   "  sudo unfreed doctor -p 4242   also check that this process is traceable\n"
                   "\n"
                   "Usage: unfreed doctor [-p PID]\n",
};

static const char *const group_titles[GROUP_COUNT] = {
    [GROUP_TARGETS] = "Targets",   [GROUP_TRACING] = "Tracing", [GROUP_LEAKS] = "Leaks",
    [GROUP_LISTING] = "Selection", [GROUP_OUTPUT] = "Output",   [GROUP_RECORDINGS] = "Recordings",
    [GROUP_LIMITS] = "Limits",     [GROUP_OTHER] = "Other",
};

static void write_option(FILE *file, const struct option_spec *spec, bool name_subcommand) {
    int column = spec->letter ? fprintf(file, "  -%c, ", spec->letter) : fprintf(file, "      ");
    column += fprintf(file, "--%s%s%s", spec->name, spec->value ? " " : "", spec->value ? spec->value : "");
    if (column + 2 > HELP_COLUMN)
        column = HELP_WIDTH;

    const char *subcommand_name =
        name_subcommand ? subcommand_names[__builtin_ctz(spec->subcommands)] : nullptr;
    auto_free char *help =
        mem_printf("%s%s%s", subcommand_name ? subcommand_name : "", subcommand_name ? ": " : "", spec->help);
    char *rest = nullptr;
    for (const char *word = strtok_r(help, " ", &rest); word; word = strtok_r(nullptr, " ", &rest)) {
        if (column + 1 + (int)strlen(word) > HELP_WIDTH) {
            fputc('\n', file);
            column = 0;
        }
        column += fprintf(file, "%*s%s", MAX_OF(HELP_COLUMN - column, 1), "", word);
    }
    fputc('\n', file);
}

/* Whether spec is listed under "Common options", and therefore omitted from its own group. */
static bool is_common(const struct option_spec *spec, enum subcommand subcommand) {
    static const char *const names[] = {"pid",          "follow", "duration", "scan",
                                        "fail-on-leak", "output", "record"};
    for (size_t i = 0; subcommand == RUN_TRACE && i < COUNT_OF(names); i++)
        if (strcmp(spec->name, names[i]) == 0)
            return true;
    return false;
}

void help_write(FILE *file, enum subcommand subcommand) {
    fputs(introductions[subcommand], file);
    if (subcommand == RUN_TRACE)
        fputs("\nCommon options:\n", file);
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++)
        if (is_common(spec, subcommand))
            write_option(file, spec, false);
    enum option_group group = GROUP_COUNT;
    for (const struct option_spec *spec = option_table; spec < option_table + option_count; spec++) {
        if (is_common(spec, subcommand) ||
            (subcommand != RUN_TRACE && !(spec->subcommands & 1U << subcommand)))
            continue;
        if (spec->group != group)
            fprintf(file, "\n%s:\n", group_titles[spec->group]);
        group = spec->group;
        write_option(file, spec, subcommand == RUN_TRACE);
    }
    if (subcommand != RUN_DOCTOR)
        fputs("\nTIME is 500ms, 5s, 2m, 1h or bare seconds. SIZE is 4096, 512K or 1.5MiB.\n", file);
    if (subcommand == RUN_TRACE)
        fputs("SIGUSR1 triggers a report; SIGINT triggers the final report.\n"
              "Exit status: 0 success, 1 failure, 2 usage error, 23 leak found, or COMMAND's.\n",
              file);
    fputs("The manual: man unfreed\n", file);
}
