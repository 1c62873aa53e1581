/* Parses demangled function names. The names are untrusted, and their brackets may be unbalanced. */
#pragma once

#include <stddef.h>

/* A function's class or innermost scope, and its base name. Each is "" if absent, and may be truncated. */
struct function_name {
    char scope[96], own[96];
};

/* Accepts the names of every language, and nullptr. */
struct function_name function_name_parse(const char *function);
/*
 * Writes a native function's qualified name, without return type, template arguments, parameters and
 * qualifiers, to buffer. Returns buffer, or function if it cannot be shortened to fewer than size bytes.
 */
const char *function_name_shorten(const char *function, char *buffer, size_t size);
