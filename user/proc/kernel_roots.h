/* Pointers that the kernel holds for a process, and that need not be anywhere in its memory. */
#pragma once

#include "base/memory.h"
#include "proc/maps.h"

struct kernel_root {
    const char *name; /* a string literal, such as "[epoll]" */
    uint64_t value;
};

typedef ARRAY(struct kernel_root) kernel_root_list;

/* Appends the roots that are readable without BPF for the process of maps->task. Appends none if that is 0.
 */
void kernel_roots_read(const struct maps *maps, kernel_root_list *roots);
