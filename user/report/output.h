/* A report destination: selects from each snapshot and writes it in one format. Not thread-safe. */
#pragma once

#include "analysis/difference.h"
#include "analysis/select.h"
#include "base/error.h"
#include "report/format.h"

struct output;

/* Whether path is nullptr, "-", or a /dev or /proc alias of stdout. */
bool output_is_stdout(const char *path);
/* Whether a terminal should get colour: false if NO_COLOR is set or TERM is dumb. */
bool output_is_colour_enabled(void);

/*
 * Fails immediately if path (nullptr or "-" for stdout) is not writable. Existing contents remain until the
 * first report. Copies selection, but not its strings; keep_freed is taken from format.
 */
[[nodiscard]] int output_open(const char *path, const struct format *format,
                              const struct selection *selection, struct output **output, struct error *error);
void output_free(struct output *output);
DEFINE_SCOPED(struct output *, output_free)

/*
 * Takes an unfiltered snapshot. A streaming format is written and flushed. A single-report format atomically
 * replaces a regular file; other destinations get it in output_flush().
 */
[[nodiscard]] int output_write_report(struct output *output, struct snapshot *snapshot, struct error *error);
/* Passes snapshot to the format's history without writing anything. */
void output_observe_report(struct output *output, struct snapshot *snapshot);
/* Makes later reports show the change since base, under the same filters. */
void output_set_base(struct output *output, struct snapshot *base, enum difference_kind kind);
/* Writes the pending report, if any. */
[[nodiscard]] int output_flush(struct output *output, struct error *error);
