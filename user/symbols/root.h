/* A target's root directory: a reference-counted descriptor, shared by processes. Thread-safe. */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"
#include "base/memory.h"

struct roots;
struct root;

NEVER_NULL struct roots *roots_new(void);
/* Call after every root has been released. */
void roots_free(struct roots *roots);

/* Returns a reference, or nullptr if the process has exited. */
struct root *roots_open_process(struct roots *roots, pid_t pid);
struct root *roots_open_self(struct roots *roots);
/* Both accept nullptr. */
struct root *root_ref(struct root *root);
void root_unref(struct root *root);
DEFINE_SCOPED(struct root *, root_unref)

/*
 * Both open a regular file for reading and return its descriptor. Any other file type gives -ENXIO and is
 * never opened, so a FIFO cannot block and a device has no side effects. flags is 0 or O_NOFOLLOW. Neither
 * ".." nor a symbolic link escapes root; a nullptr root gives -ENOENT.
 */
[[nodiscard]] int root_open_file(const struct root *root, const char *path, int flags);
[[nodiscard]] int open_regular_file(const char *path);
