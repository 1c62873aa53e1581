/* Reads the service's config file with inih, and adds what inih lacks: quoted values and lists. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct config_entry {
    unsigned line;
    char *key;   /* in lower case, with _ for each run of dashes and spaces */
    char *value; /* trimmed, with its quotes */
};

typedef int config_entry_handler(void *context, const struct config_entry *entry, struct error *error);

/*
 * Calls handle_entry for each setting, with strings from arena, and stops at the first error. Errors start
 * with the path and line. Returns -ENOENT if path does not exist. Not thread-safe.
 */
[[nodiscard]] int config_file_read(const char *path, struct arena *arena, config_entry_handler *handle_entry,
                                   void *context, struct error *error);

/* Removes the enclosing quotes of value in place. */
NEVER_NULL char *config_file_unquote(char *value);

enum list_spaces {
    SPACES_SEPARATE,       /* every space separates items */
    SPACES_NEED_QUOTES,    /* only a space outside quotes separates items */
    SPACES_NEVER_SEPARATE, /* a space between two unquoted words is ambiguous, and an error */
};

/* Splits value in place at commas, semicolons and spaces. Returns a nullptr-terminated array, or nullptr on
 * error. */
const char **config_file_split_list(struct arena *arena, char *value, enum list_spaces spaces);
