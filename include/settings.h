/* Configuration that user space passes to the BPF programs, and the counters that they maintain. */
#pragma once

#include "calls.h"

/* Fixed before the programs load. */
struct settings {
    __u64 min_size, max_size;
    __u64 ring_bytes, page_size;
    __u32 pid_namespace;       /* inode of the tracer's PID namespace, or 0 for the initial one */
    __u8 reports_candidates;   /* send EVENT_CANDIDATE */
    __u8 has_find_vma;         /* the kernel has bpf_find_vma() */
    __u8 fails_thread_storage; /* only main threads get a thread_state, to simulate allocation failure */
    __u8 has_cap_kill;         /* the tracer may signal any process; otherwise only those of `uid` */
    __u32 uid, unused;
};

enum trace_flag {
    TRACE_HEAP = 1 << 0,
    TRACE_MMAP = 1 << 1,
    TRACE_VM = 1 << 2,
    TRACE_FAULTS = 1 << 3,
    TRACE_FOLLOW = 1 << 4,
    TRACE_HOLD = 1 << 5, /* the tracer is attached with ptrace */
};

/* Probe overhead counters of one process. Threads update them in small batches. */
struct probe_usage {
    __u64 hits;         /* breakpoints, except those on return instructions */
    __u64 stepped;      /* hits that the kernel single-steps */
    __u64 returns;      /* breakpoints on return instructions */
    __u64 foreign_hits; /* other processes' probes on the same instruction, which the kernel checks too */
    __u64 stacks, stack_bytes;
    __u64 stack_ns;             /* time spent sending stacks, including interpreter frames */
    __u64 mappings, mapping_ns; /* mapping calls, which the three fields above exclude */
    __u64 unmatched_frees;      /* frees of untracked blocks */
};

/* Size of `link_counts`: processes with links on a file, indexed by module id modulo this. */
enum {
    LINK_COUNTS = 1024
};

/* Value type of the `processes` map, keyed by PID. */
struct traced_entry {
    __u32 instance;
    __u16 flags;
    __u8
        /* Only probes with this epoch in their cookie are active, so links can be swapped atomically. */
        epoch;
    __u8 shares_address_space; /* runs in its parent's memory, under its parent's instance */
    __u64 sample_bytes;
    struct probe_usage usage;
};

/* An update to a struct traced_entry. Fields are 64-bit because raw tracepoints read whole words. */
struct process_update {
    __u64 pid, clear_flags, set_flags;
    __u64 sets_epoch, epoch;
};

/* The address range of one file's breakpoints in a process. */
struct probed_file {
    __u64 first, last; /* both 0 for an unused slot */
    __u64 data;        /* an address of the same file, above its code */
    __u64 replaced;    /* other memory was mapped over the range */
};

enum {
    MAX_PROBED_FILES = 8
};

struct probed_files {
    struct probed_file files[MAX_PROBED_FILES];
};

/* User space assigns instance numbers from this value up; BPF assigns them from 1 at fork and exec. */
#define FIRST_ADMITTED_INSTANCE 0x80000000U
#define CALIBRATION_INSTANCE (FIRST_ADMITTED_INSTANCE - 1)

/* The key of the set of tracked blocks. */
struct block_key {
    __u64 address;
    __u64 instance;
};

/* Cumulative counts of lost events, by cause. */
struct loss_counts {
    __u64 ring_full;  /* allocations, mappings and faults that were not sent */
    __u64 releases;   /* frees that were not sent */
    __u64 unmaps;     /* unmaps that were not sent */
    __u64 lifecycle;  /* forks, execs, exits and code mappings that were not sent */
    __u64 table_full; /* allocations dropped because the set of tracked blocks was full */
    __u64 no_state;   /* calls and processes dropped for lack of kernel memory, or with no observed result */
    __u64 truncated;  /* stacks truncated to save ring buffer space */
};

enum probe_role {
    PROBE_ENTRY,
    PROBE_EXIT, /* a return instruction of a function that allocates */
    PROBE_HOOK,
    PROBE_EXEC,      /* the entry of a function that calls execve or execveat */
    PROBE_COPY_JUMP, /* a tail call to memset(), memcpy() or memmove(), which returns its first argument */
};

/* Registers that may hold arguments at a probe: 1 to 6 are the C argument registers, 7 the result. */
enum {
    PROBE_REGISTERS = 8
};

/* Describes one probe. */
union probe_cookie {
    __u64 word;
    struct {
        __u64 role : 3, kind : 3;
        /* As in struct call_shape, but register numbers at the probe. */
        __u64 pointer : 3, size : 3, count : 3;
        __u64 may_throw : 1, forwards : 1, stepped : 1;
        __u64 function : 8; /* index into plan.functions */
        __u64 epoch : 8;
        __u64 module : 30;
    };
};

static_assert(sizeof(struct settings) == 48, "no padding");
static_assert(sizeof(struct traced_entry) == 96, "no padding");
static_assert(sizeof(union probe_cookie) == 8, "one word");
