/* Reads a small user-written text file into memory. */
#pragma once

#include <stddef.h>

struct textfile {
    char *text; /* NUL-terminated, and may contain NULs; the caller frees it */
    size_t size;
};

/* Converts UTF-16 with a byte order mark to UTF-8 (-EILSEQ if invalid). -EFBIG above max_bytes. */
[[nodiscard]] int textfile_read(const char *path, size_t max_bytes, struct textfile *file);
