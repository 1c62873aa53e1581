#include "support/traceback.h"

const char *format_site_traceback(const json_t *site, const char *language) {
    const char *text = nullptr;
    size_t i;
    const json_t *frame;
    json_array_foreach (json_get_field(site, "stack"), i, frame) {
        const char *frame_language = json_string_value(json_object_get(frame, "language"));
        if (!frame_language || strcmp(frame_language, language) != 0)
            continue;
        const char *line =
            format_string("%s %s:%lld", json_string_value(json_object_get(frame, "function")) ?: "?",
                          json_string_value(json_object_get(frame, "file")) ?: "?",
                          json_integer_value(json_object_get(frame, "line")));
        text = text ? format_string("%s < %s", text, line) : line;
    }
    return text ? text : "";
}

/* A workload captures its traceback in leak(), so the frames that leak() calls must be skipped. */
static const char *skip_to_leak_frame(const char *traceback) {
    const char *frame = strstr(traceback, "leak ") ?: traceback;
    while (frame > traceback && frame[-1] != ' ')
        frame--;
    return frame;
}

static void add_blocks(json_t *counts, const char *traceback, long long blocks) {
    json_object_set_new(counts, traceback,
                        json_integer(json_integer_value(json_object_get(counts, traceback)) + blocks));
}

json_t *expect_tracebacks(const char *const *argv, const char *language, int percent) {
    struct child *program = child_start(argv, nullptr);
    cr_assert_not_null(child_read_line(program), "%s", children_describe());
    struct child *tracer =
        tracer_attach(program->pid, ARGS("--min-size", TRACEBACK_BLOCK_BYTES, "--max-size",
                                         TRACEBACK_BLOCK_BYTES, "--events", "heap", "--top", "0"));
    child_write(program, "\n");
    json_t *unmatched = retain_pointer(json_object());
    long long total = 0;
    for (const char *line; (line = child_read_line(program)) && strcmp(line, "done") != 0; total++)
        add_blocks(unmatched, line, 1);
    json_t *process = report_get_process(tracer_stop(tracer), program->pid);
    child_close_input(program);
    cr_assert_eq(child_wait(program), 0, "%s", children_describe());
    cr_assert_geq(total, 100);

    size_t i;
    const json_t *site;
    json_array_foreach (json_get_field(process, "sites"), i, site)
        add_blocks(unmatched, skip_to_leak_frame(format_site_traceback(site, language)),
                   -json_get_integer(site, "live_blocks"));
    long long missing = 0;
    const char *differences = "";
    const char *traceback;
    const json_t *count;
    json_object_foreach (unmatched, traceback, count) {
        long long blocks = json_integer_value(count);
        missing += MAX_OF(blocks, 0);
        if (blocks)
            differences = format_string("%.6000s\n%s %lld: %.700s", differences,
                                        blocks > 0 ? "missing" : "extra", llabs(blocks), traceback);
    }
    cr_expect_leq(missing * 100, total * (100 - percent), "%lld of %lld differ:%s", missing, total,
                  differences);
    cr_expect_null(find_warning(process, "runtime_unsupported"));
    cr_expect_null(find_warning(process, "jit_unnamed"));
    return process;
}

json_t *expect_matching_stack(const json_t *process, const char *pattern) {
    size_t i;
    json_t *site;
    json_array_foreach (json_get_field(process, "sites"), i, site) {
        if (matches_stack_pattern(site, pattern)) {
            expect_stack(site, true, pattern);
            return site;
        }
    }
    fail_test("no stack matches \"%s\"%s", pattern, process_describe(process));
}
