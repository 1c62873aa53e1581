/*
 * The service's stdout. A text entry is a self-contained headline followed by indented details. A JSON entry
 * is a report in the trace command's format, and its headline goes to stderr.
 */
#pragma once

#include "export/metrics.h"
#include "report/format.h"
#include "watch/outcome.h"

struct journal {
    FILE *file;
    const struct format *format;
    size_t top;
    bool prefix_priority; /* prefix each line with <N>, from which journald reads the priority */
};

/* Whether fd is connected to the systemd journal. */
bool journal_is_connected(int fd);

/* Both functions flush the stream; the caller checks it for errors. */
/* Writes one entry for count equivalent outcomes. */
void journal_write_outcomes(const struct journal *journal, const struct outcome *outcomes, size_t count);
/* Writes the periodic report: a status line, and one line per active finding. Reorders outcomes. */
void journal_write_status(const struct journal *journal, const struct service_metrics *stats,
                          struct outcome *outcomes, size_t count);
