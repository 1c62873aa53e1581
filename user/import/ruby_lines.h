/*
 * Reads a heap dump line by line, in constant memory. A JSON library cannot do this. Ruby 3.1 writes invalid
 * JSON: file names are not escaped, and non-ASCII method names contain NULs and stale bytes. A line also has
 * no length limit: jansson builds a tree of its references, and yajl buffers each string whole.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

/* The relevant fields of one line. Absent fields are 0 or empty, and strings are not yet sanitized. */
struct ruby_line {
    uint64_t address, class_address, superclass;
    uint64_t memsize, line, generation;
    bool traced;  /* generation is present */
    bool garbled; /* Ruby lost characters of a name, which are replaced by U+FFFD */
    char type[16], root[16], imemo_type[24];
    char name[TEXT_MAX_NAME]; /* of a class; for a singleton class, real_class_name */
    char file[TEXT_MAX_NAME], method[TEXT_MAX_NAME];
};

struct ruby_lines;

[[nodiscard]] int ruby_lines_open(const char *path, struct ruby_lines **lines, struct error *error);
void ruby_lines_free(struct ruby_lines *lines);
DEFINE_SCOPED(struct ruby_lines *, ruby_lines_free)

/* Returns 1 for a line and 0 at end of file. -EMEDIUMTYPE if the first line is not from a dump. */
[[nodiscard]] int ruby_lines_read_next(struct ruby_lines *lines, struct ruby_line *line, struct error *error);
/* Returns the 1-based number of the last line read. */
uint64_t ruby_lines_get_number(const struct ruby_lines *lines);
/* Valid at end of file: whether the dump is truncated. */
bool ruby_lines_is_truncated(const struct ruby_lines *lines);
/* Returns the fraction of the file that has been read, from 0 to 1; NAN for a pipe. */
double ruby_lines_get_progress(const struct ruby_lines *lines);
