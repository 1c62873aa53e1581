#include "report/output.h"

#include <string.h>

#include "report/sink.h"

struct output {
    const struct format *format;
    void *state;
    struct sink *sink;
    bool colour;
    struct selection selection;
    struct view view;

    struct snapshot *base; /* filtered baseline for change_*; nullptr to use the snapshot's own values */
    enum difference_kind kind;
    struct snapshot *pending;
};

bool output_is_stdout(const char *path) {
    static const char *const names[] = {"-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"};
    for (size_t i = 0; path && i < COUNT_OF(names); i++)
        if (strcmp(path, names[i]) == 0)
            return true;
    return !path;
}

bool output_is_colour_enabled(void) {
    const char *no_color = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return !(no_color && *no_color) && !(terminal && strcmp(terminal, "dumb") == 0);
}

int output_open(const char *path, const struct format *format, const struct selection *selection,
                struct output **result, struct error *error) {
    struct sink *sink = nullptr;
    int code = sink_open(output_is_stdout(path) ? nullptr : path, format->is_single_report, &sink, error);
    if (code < 0)
        return code;
    struct output *output = mem_new(struct output);
    *output = (struct output){
        .format = format,
        .state = format->state_new ? format->state_new() : nullptr,
        .sink = sink,
        .colour = format->write_in_colour && sink_is_terminal(sink) && output_is_colour_enabled(),
        .selection = *selection,
        .view = selection->view,
        .kind = DIFFERENCE_LAST_REPORT,
    };
    if (format->default_top && !selection->top) /* --top all, which also applies to findings */
        output->selection.top = SIZE_MAX;
    output->view.show_all = output->selection.top > format->default_top;
    output->selection.keep_freed = format->lists_freed || format->switches_views;
    if (format->switches_views)
        output->selection.view.scope = VIEW_LIVE;
    /* A site's change_* covers all its blocks, so the change of a subset is computed from a baseline. */
    if (selection_splits_sites(selection))
        output->base = snapshot_new(nullptr);
    *result = output;
    return 0;
}

void output_free(struct output *output) {
    if (!output)
        return;
    if (output->state)
        output->format->state_free(output->state);
    sink_free(output->sink);
    snapshot_unref(output->base);
    snapshot_unref(output->pending);
    free(output);
}

static void set_snapshot(struct snapshot **slot, struct snapshot *reference) {
    snapshot_unref(*slot);
    *slot = reference;
}

void output_set_base(struct output *output, struct snapshot *base, enum difference_kind kind) {
    set_snapshot(&output->base, select_filter_sites(base, &output->selection));
    output->kind = kind;
}

static struct snapshot *select_and_observe(struct output *output, struct snapshot *snapshot) {
    scoped(snapshot_unref) struct snapshot *filtered = select_filter_sites(snapshot, &output->selection);
    scoped(snapshot_unref) struct snapshot *compared =
        output->base ? difference_compute(output->base, filtered, output->kind, output->view)
                     : snapshot_ref(filtered);
    if (output->base && output->kind == DIFFERENCE_LAST_REPORT)
        set_snapshot(&output->base, snapshot_ref(filtered));
    struct snapshot *selected = select_rank_sites(compared, &output->selection);
    if (output->format->observe_report)
        output->format->observe_report(output->state, selected);
    return selected;
}

void output_observe_report(struct output *output, struct snapshot *snapshot) {
    snapshot_unref(select_and_observe(output, snapshot));
}

static int write_pending_report(FILE *file, void *context) {
    const struct output *output = context;
    const struct format *format = output->format;
    return (output->colour ? format->write_in_colour : format->write)(file, output->pending, output->view,
                                                                      output->state);
}

int output_flush(struct output *output, struct error *error) {
    int code = output->pending ? sink_write(output->sink, write_pending_report, output, error) : 0;
    set_snapshot(&output->pending, nullptr);
    return code;
}

int output_write_report(struct output *output, struct snapshot *snapshot, struct error *error) {
    set_snapshot(&output->pending, select_and_observe(output, snapshot));
    bool only_last = output->format->is_single_report && !sink_is_replacing(output->sink);
    return only_last ? 0 : output_flush(output, error);
}
