#include "support/recall.h"

#include <stdlib.h>
#include <string.h>

#include "support/environment.h"
#include "support/report.h"
#include "support/tracer.h"

/* Parses a line such as "definitely lost: 1,024 bytes in 1,000 blocks". */
static long long parse_block_count(const char *summary, const char *label) {
    static const char before_count[] = " bytes in ";
    const char *line = strstr(summary, label);
    const char *digit = line ? strstr(line, before_count) : nullptr;
    if (!digit)
        fail_test("expected \"%s\" in valgrind's output: %s", label, summary);
    long long count = 0;
    for (digit += strlen(before_count); *digit != ' '; digit++)
        count = *digit == ',' ? count : count * 10 + (*digit - '0');
    return count;
}

long long count_valgrind_lost_blocks(const char *pattern, int seed) {
    struct child *valgrind =
        child_run(ARGS(require_program("valgrind"), "--read-inline-info=no",
                       workload_get_path("leak_patterns", nullptr), pattern, format_string("%d", seed)),
                  nullptr);
    return parse_block_count(valgrind->err.text, "definitely lost:") +
           parse_block_count(valgrind->err.text, "indirectly lost:");
}

long long count_unreachable_blocks(const json_t *process, const char *function) {
    const json_t *sites = json_get_field(process, "sites");
    long long blocks = 0;
    for (size_t i = 0; i < json_array_size(sites); i++) {
        const json_t *site = json_array_get(sites, i);
        if (strcmp(json_get_string(site, "kind"), "heap") == 0 && find_frame_index(site, function) >= 0 &&
            json_get_integer(site, "live_blocks") > 0)
            blocks += json_get_integer(site, "unreachable_blocks");
    }
    return blocks;
}

struct recall measure_scan_recall(const char *variant, const char *pattern, int seed) {
    require_root();
    struct child *tracer =
        child_run(tracer_build_command(ARGS("--scan", "--", workload_get_path("leak_patterns", variant),
                                            pattern, format_string("%d", seed))),
                  nullptr);
    if (tracer->status != 0)
        fail_test("the tracer exited with status %d: %s", tracer->status, tracer->err.text);
    const json_t *process = json_get_field(report_parse(tracer->out.text), "processes.0");
    const char *function = format_string("leak_%s", strcmp(pattern, "threads") == 0 ? "mixed" : pattern);
    return (struct recall){.found_blocks = count_unreachable_blocks(process, function),
                           .false_positives = count_unreachable_blocks(process, "keep_some")};
}
