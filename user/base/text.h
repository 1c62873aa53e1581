/* String helpers for untrusted text from a target or a user's file. */
#pragma once

#include <stddef.h>

#include "base/arena.h"

/*
 * Copies text to buffer as terminal-safe UTF-8: each byte of a control character, bidirectional override or
 * malformed sequence becomes a hex escape. Truncates at a character boundary. size must be at least 1.
 */
void text_escape(char *buffer, size_t size, const char *text);

constexpr int TEXT_MAX_NAME = 4096;

/* text_escape() into arena, up to TEXT_MAX_NAME bytes. Returns nullptr if text is nullptr. */
const char *text_escape_copy(struct arena *arena, const char *text);

bool text_starts_with(const char *text, const char *prefix);
/* A list of strings, terminated by nullptr. */
#define STRING_LIST(...) ((const char *const[]){__VA_ARGS__, nullptr})
/* These return false if text is nullptr. */
bool text_starts_with_any(const char *text, const char *const *prefixes);
bool text_contains_any(const char *text, const char *const *parts);
bool text_ends_with(const char *text, const char *suffix);
/* Returns the part of path after the last slash. */
const char *text_basename(const char *path);
