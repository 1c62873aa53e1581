/* The file behind an output. After any failure, a regular file contains only complete reports. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

struct sink;

/* path is nullptr for stdout. With replace, each report replaces the previous one if the file allows it. */
[[nodiscard]] int sink_open(const char *path, bool replace, struct sink **sink, struct error *error);
/* Unlinks the file if the sink created it and never wrote to it. */
void sink_free(struct sink *sink);
DEFINE_SCOPED(struct sink *, sink_free)

bool sink_is_replacing(const struct sink *sink);
bool sink_is_terminal(const struct sink *sink);

/* Writes one report, which write_report() produces on the stream. */
[[nodiscard]] int sink_write(struct sink *sink, int (*write_report)(FILE *file, void *context), void *context,
                             struct error *error);
