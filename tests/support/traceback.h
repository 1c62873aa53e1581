/*
 * Compares stacks with a runtime's own tracebacks. A workload prints "ready"; then, for each line of input,
 * it leaks blocks of TRACEBACK_BLOCK_BYTES, and prints one line for each and "done". A line is its frames,
 * innermost first: "function file:line < function file:line".
 */
#pragma once

#include "support/stack.h"

#define TRACEBACK_BLOCK_BYTES "70000"

/* Formats the frames of site that belong to language, in the format above. */
const char *format_site_traceback(const json_t *site, const char *language);
/*
 * Attaches to the program once it is ready, and expects at least `percent` percent of its blocks to have the
 * traceback that it printed. Returns its process object from the report.
 */
json_t *expect_tracebacks(const char *const *argv, const char *language, int percent);
/* Expects a site whose functions match pattern and whose stack is complete. Returns that site. */
json_t *expect_matching_stack(const json_t *process, const char *pattern);
