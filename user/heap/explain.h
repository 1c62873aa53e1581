/* `unfreed explain`: the memory breakdown and holders of a process or core file. Read-only. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "model/explanation.h"

struct explain_options {
    pid_t pid;
    const char *core, *exe; /* core replaces pid; exe may be nullptr */
    size_t top;             /* maximum number of types, and of holders */
    uint64_t max_pause_ns;  /* 0 for no limit */
    uint64_t max_memory;
    const char *const *debug_dirs;
    size_t debug_dir_count;
};

[[nodiscard]] int explain_memory(const struct explain_options *options, struct explanation **explanation,
                                 struct error *error);
