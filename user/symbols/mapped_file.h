/* Opens the file that backs a mapping, which may since have been unmapped, deleted or replaced. */
#pragma once

#include "proc/maps.h"
#include "symbols/root.h"

/* Returns a descriptor, or -ESTALE if no file matches. root is the process's initial root, or nullptr. */
[[nodiscard]] int mapped_file_open(struct roots *roots, pid_t pid, const struct root *root,
                                   const struct mapping *mapping);
/* Whether fd was created or modified after the mapping. Inode numbers are reused immediately. */
bool mapped_file_is_newer(int fd, const struct mapping *mapping);
/* Returns a memfd with the vDSO, which is the same in every native process. */
[[nodiscard]] int mapped_file_open_vdso(void);
