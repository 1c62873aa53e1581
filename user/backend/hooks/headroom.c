#include "backend/hooks/headroom.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>

#include "backend/hooks/runtime_image.h"
#include "base/cleanup.h"
#include "base/hash.h"
#include "base/text.h"
#include "proc/cgroup.h"
#include "proc/process.h"

constexpr uint64_t HEADROOM_DIVISOR = 8; /* a hook takes at most this fraction of any headroom */
/* Under MCL_FUTURE the kernel populates each mapping before it can be unlocked, which lengthens the pause. */
constexpr unsigned MIN_LOCKED_SCALE = 2;

/* Reads /proc/TID/limits, because prlimit() needs CAP_SYS_RESOURCE for another user's process. */
static uint64_t read_soft_limit(pid_t tid, const char *name) {
    auto_free char *path = mem_printf("/proc/%d/limits", tid);
    auto_fclose FILE *file = fopen(path, "re");
    for (char line[256]; file && fgets(line, sizeof(line), file);) {
        if (!text_starts_with(line, name))
            continue;
        char *end;
        uint64_t limit = strtoull(line + strlen(name), &end, 10);
        return end == line + strlen(name) ? UINT64_MAX : limit;
    }
    return UINT64_MAX;
}

static uint64_t get_remaining_bytes(uint64_t limit, uint64_t used) {
    return limit == UINT64_MAX ? limit : limit - MIN_OF(limit, used);
}

int headroom_read(pid_t pid, bool imports_mlockall, struct headroom *headroom, struct error *error) {
    pid_t tid;
    struct cgroup_identity cgroup = {0};
    if (process_find_live_thread(pid, &tid) < 0)
        return error_set(error, -ESRCH, "process %d has exited", pid);
    auto_fclose FILE *mounts =
        cgroup_identify(pid, &cgroup) == 0 ? fopen("/proc/self/mountinfo", "re") : nullptr;
    uint64_t mapped_bytes = process_read_status_bytes(tid, "VmSize"),
             locked_bytes = process_read_status_bytes(tid, "VmLck");
    uint64_t lock_limit =
        process_has_capability(tid, CAP_IPC_LOCK) ? UINT64_MAX : read_soft_limit(tid, "Max locked memory");
    bool may_lock_all = imports_mlockall && !locked_bytes && mapped_bytes <= lock_limit;
    *headroom = (struct headroom){
        .address_space_bytes = get_remaining_bytes(read_soft_limit(tid, "Max address space"), mapped_bytes),
        .data_bytes = get_remaining_bytes(read_soft_limit(tid, "Max data size"),
                                          process_read_status_bytes(tid, "VmData")),
        .cgroup_bytes = mounts ? cgroup_read_available_bytes(mounts, cgroup.memory_path) : UINT64_MAX,
        .mlockall_bytes = may_lock_all ? get_remaining_bytes(lock_limit, mapped_bytes) : UINT64_MAX,
        .lockable_bytes = locked_bytes ? get_remaining_bytes(lock_limit, locked_bytes) : UINT64_MAX,
        .cgroup_id = hash_text(cgroup.memory_path, 0),
        .is_locked = locked_bytes > process_read_status_bytes(tid, "VmRSS") / 2};
    return 0;
}

int headroom_choose_scale(const struct headroom *headroom, unsigned *scale, struct error *error) {
    const struct {
        const char *name;
        uint64_t bytes, divisor;
    } limits[] = {{"RLIMIT_AS", headroom->address_space_bytes, HEADROOM_DIVISOR},
                  {"RLIMIT_DATA", headroom->data_bytes, HEADROOM_DIVISOR},
                  {"the memory cgroup's limit", headroom->cgroup_bytes, HEADROOM_DIVISOR},
                  {"RLIMIT_MEMLOCK", headroom->mlockall_bytes, HEADROOM_DIVISOR},
                  /* The hook's memory is unlocked before the process resumes. */
                  {"RLIMIT_MEMLOCK", headroom->lockable_bytes, 1}};
    unsigned chosen = headroom->is_locked ? MIN_LOCKED_SCALE : 0;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        uint64_t needed_bytes;
        while ((needed_bytes = hook_layout_compute(0, chosen).end * limits[i].divisor) > limits[i].bytes)
            if (chosen++ == HOOK_MAX_SCALE)
                return error_set(
                    error, -ENOMEM,
                    "%" PRIu64 " KiB of headroom under %s; the smallest hooks require %" PRIu64 " KiB",
                    (uint64_t)(limits[i].bytes / KIB), limits[i].name, (uint64_t)(needed_bytes / KIB));
    }
    *scale = chosen;
    return 0;
}
