#include "backend/probes/multi_link.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#include "backend/kernel.h"
#include "base/unkillable_syscall.h"

int multi_link_create(const struct multi_link *request) {
    const struct {
        uint32_t program, target, attach_type, link_flags;
        uint64_t path, offsets, counter_offsets, cookies;
        uint32_t count, probe_flags, pid, unused;
    } attributes = {
        .program = (uint32_t)request->program,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = (uintptr_t)request->path,
        .offsets = (uintptr_t)request->offsets,
        .cookies = (uintptr_t)request->cookies,
        .count = request->count,
        .pid = (uint32_t)request->pid,
    };
    return unkillable_syscall(SYS_bpf, (uintptr_t[UNKILLABLE_ARGUMENTS]){
                                           BPF_LINK_CREATE, (uintptr_t)&attributes, sizeof(attributes)});
}
