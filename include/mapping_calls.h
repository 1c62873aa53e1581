/*
 * An allocator that maps memory often would send a full stack each time, which the tracer then discards. The
 * tracer registers such call sites with BPF, which then sends only enough stack to verify that the caller is
 * the allocator.
 */
#pragma once

#include "shared.h"

enum {
    MAPPING_CALL_SLOTS = 256,
    SHORT_STACK_BYTES = 1024
};

/* The call site's slot is the key modulo MAPPING_CALL_SLOTS. */
static inline __u64 mapping_call_get_key(__u32 instance, __u64 ip, __u64 sp) {
    return ((ip * 0x9e3779b97f4a7c15ULL + sp + instance) * 0xd6e8feb86659fd93ULL >> 32) + 1;
}
