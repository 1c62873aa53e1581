/*
 * The reports in a file, which is a recording or a Ruby heap dump, with --debug-dir and --suppress applied.
 */
#pragma once

#include "cli/options.h"

struct report_file;

[[nodiscard]] int report_file_open(const struct options *options, const char *path,
                                   struct report_file **source, struct error *error);
void report_file_free(struct report_file *source);
DEFINE_SCOPED(struct report_file *, report_file_free)

/* A heap dump contains one report, without timestamps or threads. */
bool report_file_is_dump(const struct report_file *source);
/* These behave like the corresponding recording_*() functions. */
size_t report_file_get_count(const struct report_file *source);
double report_file_get_elapsed_s(const struct report_file *source, size_t report_index);
[[nodiscard]] int report_file_read(struct report_file *source, size_t report_index,
                                   struct snapshot **snapshot, struct error *error);
