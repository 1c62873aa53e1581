/* The events that BPF sends through the ring buffer. PIDs and TIDs are in the tracer's PID namespace. */
#pragma once

#include "arch/registers.h"
#include "shared.h"

enum event_type : __u16 {
    /* struct stack_event */
    EVENT_ALLOCATE,
    EVENT_MAP,   /* memory not backed by a named file, from mmap, shmat or brk */
    EVENT_REMAP, /* mremap; origin is the old address */
    EVENT_GROW,  /* the address space grew */
    EVENT_FAULT,
    /* struct range_event */
    EVENT_RELEASE,
    EVENT_MOVE,  /* from `address` to `other` */
    EVENT_UNMAP, /* the range from `address` to `other` */
    /* struct code_event */
    EVENT_CODE,
    /* runtime_events.h */
    EVENT_RUNTIME,
    /* struct task_event */
    EVENT_FORK,
    EVENT_EXEC,
    EVENT_EXIT,
    EVENT_THREAD_EXIT,
    EVENT_UNTRACED_CHILD, /* an untraced child inherited this process's breakpoints */
    EVENT_SHADOW_STACK,   /* the process enabled a shadow stack */
    EVENT_PROBES_LOST,    /* the process mapped other memory over probed code */
    EVENT_BEFORE_EXEC,    /* a thread is held before an exec */
    EVENT_EXEC_FAILED,
    EVENT_CANDIDATE, /* an untraced process started, or changed its name or cgroup */
};

enum event_flag {
    EVENT_HELD = 1 << 0, /* the thread stays ptrace-stopped until the tracer handles the event */
    EVENT_SHARES_ADDRESS_SPACE =
        1 << 1,                /* fork: the child shares its parent's memory; exec, exit: it did until now */
    EVENT_NEW_LEADER = 1 << 2, /* exec: from a thread other than the main one */
    EVENT_GROUP_EXIT = 1 << 3, /* thread exit: the whole thread group is exiting */
    EVENT_IN_ALLOCATOR = 1 << 4, /* a probed allocator call is in progress on this stack */
    EVENT_ANONYMOUS = 1 << 5,    /* remap: the range is known to have no named file */
    EVENT_FROM_HOOK = 1 << 6,    /* allocate: sampled by the hook */
    EVENT_OOM_KILLED = 1 << 7,   /* exit */
    EVENT_SHARED = 1 << 8,       /* map and remap: other processes can map the same memory */
    EVENT_SHORT_STACK = 1 << 9,  /* map and remap: see mapping_calls.h */
};

struct event_header {
    enum event_type type;
    __u16 flags;
    __u32 instance; /* identifies a program image; differs from the number in reports */
    __s32 pid, tid;
    __u64 time_ns;
};

/*
 * During a realloc, another thread may receive the old address. The old block is therefore moved to a
 * synthetic address: this bit, the TID in the next 15 bits, and the real address below them.
 */
#define REALLOC_PENDING_BIT (1ULL << 63)
#define REALLOC_THREAD_SHIFT 48

struct range_event {
    struct event_header header;
    __u64 address, other;
    __u64 start_ns; /* unmap: the time of system call entry */
};

enum {
    EVENT_COMM_SIZE = 16,
    EVENT_STACK_PAGES = 34,
    EVENT_HIJACKED_RETURNS = 4
};

/* A return address replaced by a pending uretprobe, and the stack offset at its call's entry. */
struct hijacked_return {
    __u64 offset, address;
};

struct stack_event {
    struct event_header header;
    __u64 address, size;
    __u64 origin;       /* allocate: the probe's cookie, or the function's address if from the hook */
    __u64 sample_bytes; /* allocate: the mean sampling interval in effect, or 0 */
    char comm[EVENT_COMM_SIZE];
    __u64 registers[REGISTER_COUNT]; /* by DWARF number */
    __u64 missing_pages;
    __u32 stack_offset, stack_size;   /* locate the stack, from the stack pointer up, in the trailing bytes */
    __u64 hijacked_count, trampoline; /* `trampoline` is the address that replaced them */
    struct hijacked_return hijacked[EVENT_HIJACKED_RETURNS];
};

enum {
    EVENT_PATH_SIZE = 1024,
    EVENT_NAME_SIZE = 256
};

struct code_event {
    struct event_header header;
    __u64 start, end, offset, inode;
    __u32 device;     /* in the kernel's internal dev_t encoding */
    __u32 generation; /* of the inode */
    __u32 unused;
    __u32 path_length;                            /* 0 if the path did not fit */
    char path[EVENT_PATH_SIZE + EVENT_NAME_SIZE]; /* NUL-terminated components, the last one first */
};

struct task_event {
    struct event_header header;
    __u32 previous; /* fork: the parent's instance; exec: the old image's */
    __u32 unused;
    char comm[EVENT_COMM_SIZE];
};

/*
 * Sent through a separate ring buffer. The process is stopped, because this range may contain copied
 * breakpoints, now or soon.
 */
struct copy_event {
    __u64 start, end;
    __s32 pid;
    __u32 is_stopped; /* the process was sent SIGSTOP, and awaits SIGCONT */
};

static_assert(sizeof(struct range_event) == 48, "no padding");
static_assert(sizeof(struct stack_event) == 168 + 8 * REGISTER_COUNT, "no padding");
static_assert(sizeof(struct code_event) == 1352, "no padding");
static_assert(sizeof(struct task_event) == 48, "no padding");
