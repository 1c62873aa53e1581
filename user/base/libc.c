#include "base/libc.h"

#include "base/text.h"

static bool has_basename_prefix(const char *path, const char *prefix) {
    return path && text_starts_with(text_basename(path), prefix);
}

/* Before glibc 2.34, the soname was a link to a file with the version in its name. */
bool libc_is_glibc(const char *path) {
    return has_basename_prefix(path, "libc.so") || has_basename_prefix(path, "libc-2.");
}

bool libc_is_glibc_loader(const char *path) {
    return has_basename_prefix(path, "ld-linux") || has_basename_prefix(path, "ld-2.");
}

bool libc_is_musl(const char *path) {
    return has_basename_prefix(path, "ld-musl");
}
