#include "backend/kernel_bugs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/utsname.h>

#include "backend/kernel.h"

#define VERSION(major, minor, patch) ((major) << 24 | (minor) << 16 | (patch))

static unsigned long parse_version(const char *text) {
    char *rest;
    unsigned long major = strtoul(text, &rest, 10);
    unsigned long minor = *rest == '.' ? strtoul(rest + 1, &rest, 10) : 0;
    return VERSION(major, minor, *rest == '.' ? strtoul(rest + 1, nullptr, 10) : 0);
}

/*
 * Introduced by cfa7f3d2c526 in 6.12, also backported to the stable series, and fixed by b583ef82b671.
 * Distributions apply stable commits to 6.8 through 6.11, so those count as affected.
 */
bool kernel_version_has_profiler_race(const char *release, const char *version) {
    static const struct {
        unsigned long first, fixed;
    } affected[] = {
        {VERSION(6, 1, 113), VERSION(6, 1, 131)},
        {VERSION(6, 6, 55), VERSION(6, 6, 83)},
        {VERSION(6, 8, 0), VERSION(6, 12, 19)},
    };
    /* Debian's release always ends in .0. */
    const char *debian = strstr(version, "Debian ");
    unsigned long number = parse_version(debian ? debian + strlen("Debian ") : release);
    for (size_t i = 0; i < COUNT_OF(affected); i++)
        if (number >= affected[i].first && number < affected[i].fixed)
            return true;
    return false;
}

static bool has_profiler(void) {
    for (uint32_t id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
        auto_close int program = bpf_prog_get_fd_by_id(id);
        struct bpf_prog_info info;
        uint32_t size = sizeof(info);
        memset(&info, 0, size);
        if (bpf_obj_get_info_by_fd(program, &info, &size) == 0 && info.type == BPF_PROG_TYPE_PERF_EVENT)
            return true;
    }
    return false;
}

const char *kernel_get_profiler_warning(bool *is_profiler_loaded) {
    struct utsname system = {0};
    (void)uname(&system);
    bool affected =
        features_is_disabled("exit_fix") || kernel_version_has_profiler_race(system.release, system.version);
    *is_profiler_loaded = affected && has_profiler();
    return !affected ? nullptr
                     : "unless this kernel has commit b583ef82b671, it can panic when a probed thread ends "
                       "while a profiler "
                       "samples stacks; stop any profiler during a trace, or update to Linux 6.1.131, "
                       "6.6.83, 6.12.19 or later";
}

int kernel_check_shadow_stack(const struct inspection *inspection, struct error *error) {
    const struct process_status *status = &inspection->status;
    if (!status->shadow_stack)
        return 0;
    for (size_t i = 0; i < inspection->allocators.count; i++)
        if (inspection->allocators.items[i].plan->has_call_probe)
            return error_set(error, -EPERM,
                             "PID %d (%s) has a shadow stack, and a probe on the call instruction at an "
                             "allocator function's entry can crash it; use --events faults",
                             status->tgid, status->comm);
    return 0;
}
