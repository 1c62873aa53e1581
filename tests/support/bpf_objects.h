/* A tracer's BPF programs, maps and links, which the kernel frees asynchronously after the tracer exits. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

struct bpf_handle {
    int (*open_by_id)(uint32_t id);
    uint32_t id;
};
typedef ARRAY(struct bpf_handle) bpf_handles;

/* Appends the BPF objects that process pid has open to handles. */
void bpf_objects_list(pid_t pid, bpf_handles *handles);
/* Waits until the kernel has freed every object in handles, then frees the array. */
void bpf_objects_wait_for_release(bpf_handles *handles);
