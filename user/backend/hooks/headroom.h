/* Sizes a hook to the memory that its target has left under each of its limits. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Each byte count is UINT64_MAX if there is no such limit. */
struct headroom {
    uint64_t address_space_bytes, data_bytes, cgroup_bytes;
    uint64_t mlockall_bytes; /* mlockall() fails once the address space has grown by more than this */
    uint64_t lockable_bytes; /* under MCL_FUTURE, the largest mapping that succeeds */
    uint64_t cgroup_id;      /* equal for processes in the same memory cgroup */
    bool is_locked;          /* most of the resident memory is locked, as after mlockall() */
};

/* `imports_mlockall` tells whether the process may lock its memory later. */
[[nodiscard]] int headroom_read(pid_t pid, bool imports_mlockall, struct headroom *headroom,
                                struct error *error);
/* Chooses the scale of the largest hook that fits. Returns -ENOMEM, and names the limit, if none does. */
[[nodiscard]] int headroom_choose_scale(const struct headroom *headroom, unsigned *scale,
                                        struct error *error);
