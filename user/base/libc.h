/* Identifies C library files by path or soname. Each predicate returns false for nullptr. */
#pragma once

bool libc_is_glibc(const char *path);
bool libc_is_glibc_loader(const char *path);
/* musl's library and loader are the same file. */
bool libc_is_musl(const char *path);
