/* Reads a line of the target's source code for display in a report. */
#pragma once

#include "model/snapshot.h"

/*
 * Returns the line, printable and trimmed, in arena; nullptr if the file is unreadable or newer than the
 * binary. The path comes from the target, so only world-readable source files are opened.
 */
const char *source_read_line(struct arena *arena, const struct process *process, const struct site *site,
                             const struct frame *frame);
