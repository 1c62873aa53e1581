/* Common definitions for the headers shared by BPF, the tracer and the hook. */
#pragma once

#ifdef __bpf__
#include "vmlinux.h"
#else
#include <linux/types.h>
#endif

/* Forces inlining, because BPF supports neither indirect calls nor returning a structure. */
#define SHARED_INLINE static inline __attribute__((always_inline))
