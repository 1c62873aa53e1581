#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "heap/explain.h"
#include "report/explain.h"
#include "report/output.h"
#include "report/sink.h"

constexpr int TEXT_TOP = 10;
constexpr int DATA_TOP = 100;

struct document {
    const struct explanation *explanation;
    const struct format *format;
    bool colour;
};

static int write_document(FILE *file, void *context) {
    const struct document *document = context;
    if (document->format == &format_json)
        explanation_write_json(file, document->explanation);
    else if (document->format == &format_html)
        explanation_write_html(file, document->explanation);
    else
        explanation_write_text(file, document->explanation, document->colour);
    return 0;
}

static size_t get_top_limit(const struct options *options) {
    if (options_is_set(options, "top"))
        return options->selection.top ? options->selection.top : SIZE_MAX;
    return options->format == &format_text ? TEXT_TOP : DATA_TOP;
}

int explain_run(const struct options *options, struct error *error) {
    if (options->exe && access(options->exe, R_OK) < 0)
        return error_set(error, STATUS_FAILED, "cannot read %s: %s", options->exe, strerror(errno));
    scoped(sink_free) struct sink *sink = nullptr;
    int status = sink_open(output_is_stdout(options->output) ? nullptr : options->output, true, &sink, error);
    if (status < 0)
        return STATUS_FAILED;
    const struct session_options *limits = &options->session;
    scoped(explanation_free) struct explanation *explanation = nullptr;
    status = explain_memory(&(struct explain_options){.pid = options->pids.count ? options->pids.items[0] : 0,
                                                      .core = options->input,
                                                      .exe = options->exe,
                                                      .top = get_top_limit(options),
                                                      .max_pause_ns = limits->max_pause_ns,
                                                      .max_memory = limits->max_memory
                                                                        ? limits->max_memory
                                                                        : SESSION_DEFAULT_MAX_MEMORY,
                                                      .debug_dirs = options->debug_dirs.items,
                                                      .debug_dir_count = options->debug_dirs.count},
                            &explanation, error);
    if (status < 0)
        return STATUS_FAILED;
    const char *no_colour = getenv("NO_COLOR");
    struct document document = {explanation, options->format,
                                sink_is_terminal(sink) && !(no_colour && no_colour[0])};
    return sink_write(sink, write_document, &document, error) < 0 ? STATUS_FAILED : STATUS_OK;
}
