/*
 * A streaming JSON writer that uses constant memory. No maintained C library in Debian meets all
 * requirements: jansson, json-c and cJSON first build a tree, which for 100,000 stacks takes a gigabyte that
 * --max-memory must cover; jansson and cJSON have no unsigned 64-bit integers; yajl streams, but has had no
 * release since 2014. None escapes '<' for HTML, or preserves the released whitespace, which a replay
 * reproduces byte for byte.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "model/path.h"
#include "model/warning.h"

struct json_writer {
    FILE *file;
    bool in_html; /* omits spaces, and escapes '<' so that no name can close the script element */
    bool needs_comma;
};

/* Each writes one value. The key is nullptr inside an array. */
void json_write_literal(struct json_writer *out, const char *key, const char *literal);
void json_write_unsigned(struct json_writer *out, const char *key, uint64_t count);
void json_write_signed(struct json_writer *out, const char *key, int64_t number);
/* Omits the field if text is nullptr. text must be valid UTF-8, as snapshot strings are. */
void json_write_string(struct json_writer *out, const char *key, const char *text);
/* Writes id as 16 hexadecimal digits, since many parsers round integers above 53 bits. */
void json_write_id(struct json_writer *out, const char *key, uint64_t id);
/* Writes an array of links, or null for an empty path. */
void json_write_path(struct json_writer *out, const char *key, struct path path);
/* Writes the field "warnings": an array of objects with a code and a message. */
void json_write_warnings(struct json_writer *out, const struct warnings *warnings);

void json_open_scope(struct json_writer *out, const char *key, const char *bracket);
void json_close_scope(struct json_writer *out, const char *brackets);
