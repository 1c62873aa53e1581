/* Includes the header of the target architecture. */
#pragma once

static __noinline __u64 read_user_word(__u64 address) {
    __u64 word; /* a failed read stores 0 */
    bpf_probe_read_user(&word, sizeof(word), (const void *)address);
    return word;
}

#ifdef __TARGET_ARCH_x86
#include "x86_64.h"
#else
#include "arm64.h"
#endif
