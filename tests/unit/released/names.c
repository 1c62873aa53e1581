/* Checks that every released name that scripts may depend on still exists. */
#include "analysis/findings.h"
#include "cli/option_table.h"
#include "export/metrics.h"
#include "report/explain.h"
#include "support/harness.h"
#include "support/snapshot_builder.h"
#include "watch/config.h"

/* Returns a nullptr-terminated array with the remainder of each fixture line that starts with category. */
static char **read_released_names(const char *category) {
    char *text = read_file(get_source_path("tests/fixtures/released-names.txt"));
    char **lines = retain_pointer(calloc(count_occurrences(text, "\n") + 1, sizeof(*lines)));
    size_t count = 0;
    for (char *line; (line = strsep(&text, "\n"));)
        if (strcmp(strsep(&line, " "), category) == 0)
            lines[count++] = line;
    cr_assert_gt(count, 0, "no %s lines", category);
    return lines;
}

static bool is_supported_by(const struct option_spec *option, const char *command) {
    for (unsigned i = 0; i < RUN_COUNT; i++)
        if (strcmp(subcommand_names[i] ? subcommand_names[i] : "trace", command) == 0)
            return option->subcommands & 1U << i;
    return false;
}

Test(released, options_keep_their_letters_values_and_commands) {
    for (char **line = read_released_names("option"); *line; line++) {
        const char *name = strsep(line, " ");
        const struct option_spec *option = option_find_by_name(name);
        cr_assert_not_null(option, "--%s", name);
        char letter = *strsep(line, " ");
        cr_expect(letter == '-' || letter == option->letter, "--%s", name);
        cr_expect_str_eq(strsep(line, " "), option->value ? "value" : "flag", "--%s", name);
        for (const char *command; (command = strsep(line, ","));)
            cr_expect(is_supported_by(option, command), "%s --%s", command, name);
    }
}

Test(released, settings_keep_their_defaults) {
    scoped(config_unref) struct config *config = nullptr;
    cr_assert_eq(config_load("/dev/null", &config, nullptr), 0);
    FILE *file = fopen(get_temp_path("printed"), "we");
    config_print(config, file);
    fclose(file);
    const char *printed = format_string("\n%s", read_file(get_temp_path("printed")));
    for (char **line = read_released_names("setting"); *line; line++)
        expect_contains(printed, format_string("\n%s\n", *line));
}

/* An extra label would create a new series, and break queries that join on all labels. */
Test(released, metrics_keep_exactly_their_labels) {
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(4);
    struct process *process = snapshot->processes;
    process->growth = process->time_to_limit_s = 1;
    process->recent.span = snapshot->generation_s = 1;
    process->probes_per_s = process->overhead_percent = 1;
    findings_add(snapshot);
    FILE *file = fopen(get_temp_path("metrics"), "we");
    metrics_write(file, snapshot, &(struct service_metrics){0});
    fclose(file);
    const char *text = read_file(get_temp_path("metrics"));
    for (char **line = read_released_names("metric"); *line; line++) {
        const char *name = strsep(line, " ");
        const char *series = strstr(text, format_string("\n%s%c", name, *line ? '{' : ' '));
        cr_assert_not_null(series, "%s", name);
        series = format_string("%.*s", (int)strcspn(series + 1, "\n"), series + 1);
        size_t count = 0;
        for (const char *label; (label = strsep(line, ",")); count++)
            cr_expect(strstr(series, format_string("{%s=\"", label)) ||
                          strstr(series, format_string(",%s=\"", label)),
                      "%s lacks %s", name, label);
        cr_expect_eq(count_occurrences(series, "=\""), count, "%s", series);
    }
}

static void expect_released_names(const char *category, const char *const *names, size_t count) {
    for (char **line = read_released_names(category); *line; line++) {
        size_t index = 0;
        while (index < count && strcmp(names[index], *line) != 0)
            index++;
        cr_expect_lt(index, count, "%s %s is missing", category, *line);
    }
}

Test(released, warning_codes_still_exist) {
    static const char *const codes[] = {
#define WARNING_ROW(id, code, ...) #code,
#include "model/warnings.def"
    };
    expect_released_names("warning", codes, COUNT_OF(codes));
}

Test(released, json_keeps_its_enumerated_values) {
    expect_released_names("kind", site_kind_names, COUNT_OF(site_kind_names));
    expect_released_names("verdict", verdict_names, COUNT_OF(verdict_names));
    expect_released_names("state", process_state_names, COUNT_OF(process_state_names));
    expect_released_names("mode", trace_mode_names, COUNT_OF(trace_mode_names));
    expect_released_names("backend", backend_kind_names, COUNT_OF(backend_kind_names));
    expect_released_names("language", language_names, COUNT_OF(language_names));
    expect_released_names("link", link_kind_names, COUNT_OF(link_kind_names));
}

static void expect_released_fields(const char *category, const char *json) {
    json_auto_t *document = report_parse(json);
    for (char **path = read_released_names(category); *path; path++)
        cr_expect_not_null(json_find_field(document, *path), "%s field %s is missing", category, *path);
}

/* The recorded traces in recordings.c cover the other fields. */
Test(released, report_json_keeps_its_optional_fields) {
    static const struct frame frame = {
        .function = "run", .jit = true, .language = LANGUAGE_JAVA, .interpreter = true};
    scoped(snapshot_unref) struct snapshot *snapshot = builder_new_server(4);
    struct process *process = snapshot->processes;
    snapshot->difference = true;
    snapshot->generation_s = 0;
    process->container = process->pod = process->namespace = process->container_name = "shop";
    for (size_t i = 0; i < process->site_count; i++)
        process->sites[i].stack.frames[0] = &frame;
    findings_add(snapshot);
    snapshot->filter = "--match run";
    snapshot->findings->collected_heap = "JVM";
    FILE *file = fopen(get_temp_path("report"), "we");
    cr_assert_eq(format_json.write(file, snapshot, (struct view){0}, nullptr), 0);
    fclose(file);
    expect_released_fields("report", read_file(get_temp_path("report")));
}

Test(released, explain_json_keeps_its_fields) {
    struct link link = {LINK_BLOCKS,     .tid = 1,   .name = "cache", .module = "server",
                        .type = "Order", .size = 64, .linked = true,  .site = 1};
    struct explanation explanation = {
        .reachability_known = true,
        .types = &(struct block_type){.all = {64, 1}},
        .type_count = 1,
        .holders = &(struct holder){.branches = &(struct branch){.path = {&link, 1}}, .branch_count = 1},
        .holder_count = 1,
    };
    FILE *file = fopen(get_temp_path("explanation"), "we");
    explanation_write_json(file, &explanation);
    fclose(file);
    expect_released_fields("explain", read_file(get_temp_path("explanation")));
}
