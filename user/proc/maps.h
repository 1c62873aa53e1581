/* A process's memory mappings, from /proc. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/arena.h"

struct address_range {
    uint64_t start, end;
};

typedef ARRAY(struct address_range) address_range_list;

static inline bool range_contains(struct address_range range, uint64_t address) {
    return address >= range.start && address < range.end;
}

struct mapping {
    uint64_t start, end, offset;
    dev_t device;
    uint64_t inode; /* 0 for anonymous memory */
    bool readable, writable, executable, shared;
    bool deleted;
    uint32_t generation; /* of the inode, where an event gave it; otherwise 0 */
    uint64_t mapped_ns;  /* timestamp of the mapping event (clock_now_ns); 0 when read from /proc */
    const char
        *path; /* as the target sees it, without " (deleted)"; "[heap]" and the like; or "". Untrusted. */
};

struct maps {
    ARRAY(struct mapping) list; /* by address */
    pid_t task;                 /* the thread used to read them: use /proc/TASK/map_files, mem and root */
    struct arena *arena;
};

/* Works after the main thread has exited. -ESRCH if no thread has an address space. */
[[nodiscard]] int maps_read(pid_t pid, struct maps **maps);
void maps_free(struct maps *maps);
DEFINE_SCOPED(struct maps *, maps_free)

const struct mapping *maps_find(const struct maps *maps, uint64_t address);
/* Returns the /proc path of mapping's backing file, even a deleted one. The caller frees it. */
NEVER_NULL char *maps_format_file_path(pid_t task, const struct mapping *mapping);
