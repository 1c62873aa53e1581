/* Single-name labels for frames and sites, used in graphs, tables and profiles. */
#pragma once

#include "base/text.h"
#include "model/snapshot.h"

struct label_buffer {
    char text[TEXT_MAX_NAME + 32];
};

/* Returns the function name, else MODULE+0xOFFSET, FILE:LINE or the address. May point into buffer. */
const char *label_format_frame(const struct frame *frame, struct label_buffer *buffer);
/* Like label_format_frame(), without return type, template arguments and parameters. */
const char *label_format_short(const struct frame *frame, struct label_buffer *buffer);
/* Returns frame->file without the file:// prefix that Node adds, or nullptr. */
const char *label_get_path(const struct frame *frame);
/* Returns the tail of FILE:LINE or the module name; nullptr if that would repeat the label. */
const char *label_format_location(const struct frame *frame, struct label_buffer *buffer);
/* For graphs, which merge equal names: appends FILE:LINE to a heap dump's method, often just "new" or "+". */
const char *label_format_unique(const struct frame *frame, struct label_buffer *buffer);
/* Formats "server (4242)" into buffer. */
const char *label_format_process(const struct process *process, struct label_buffer *buffer);

/* Whether stack[0] is the probed function, such as malloc, rather than the program's own code. */
bool label_starts_in_allocator(const struct site *site);
/* Returns the object class of a heap dump site that also has a source location; otherwise nullptr. */
const char *label_get_class(const struct site *site);

/* Whether reports hide stack[index]: a native interpreter frame in a stack that has script frames. */
bool label_is_folded(const struct site *site, size_t index);

/* Formats "2026-01-02T03:04:05Z" into buffer; "" if the time is out of range. */
const char *label_format_time(const struct snapshot *snapshot, struct label_buffer *buffer);
