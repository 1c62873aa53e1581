/* System calls that change the address space, and page faults. */
#pragma once

#include "code.h"
#include "copies.h"
#include "heap.h"

enum {
    PROT_WRITE = 2,
    PROT_EXEC = 4,
    MAP_SHARED = 1,
    MAP_FIXED = 0x10,
    MAP_ANONYMOUS = 0x20,
    MREMAP_DONTUNMAP = 4
};
enum {
    MAX_ERRNO = 4095
};

static __always_inline bool is_mapping_syscall(__u64 number) {
    return number == SYS_MMAP || number == SYS_MPROTECT || number == SYS_MUNMAP || number == SYS_BRK ||
           number == SYS_MREMAP || number == SYS_SHMAT || number == SYS_SHMDT;
}

/* Returns the mm counter, in bytes, whose change gives the growth that the arguments do not. */
static __always_inline __u64 get_growth_counter(__u64 number) {
    struct mm_struct *mm = bpf_get_current_task_btf()->mm;
    if (number == SYS_SHMAT || number == SYS_SHMDT)
        return mm->total_vm * settings.page_size;
    return number == SYS_BRK ? round_up_to_page(mm->brk) : mm->data_vm * settings.page_size;
}

/* Whether mapping `file` yields anonymous memory: /dev/zero, or shared unlinked tmpfs or hugetlbfs. */
static __noinline bool is_anonymous_file(__u64 file, bool shared) {
    enum {
        S_IFMT = 0170000,
        S_IFCHR = 0020000,
        ZERO_DEVICE = 1 << 20 | 5,
        TMPFS_MAGIC = 0x01021994
    };
    const __u32 hugetlbfs_magic = 0x958458f6;
    struct inode *inode = BPF_CORE_READ((struct file *)file, f_inode);
    if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFCHR)
        return BPF_CORE_READ(inode, i_rdev) == ZERO_DEVICE;
    __u32 magic = (__u32)BPF_CORE_READ(inode, i_sb, s_magic);
    return shared && (magic == TMPFS_MAGIC || magic == hugetlbfs_magic) && !BPF_CORE_READ(inode, i_nlink);
}

/* Returns the size of the SysV segment attached at `address`, or 0. */
static __noinline __u64 get_segment_size(struct thread_state *thread, __u64 address) {
    if (!find_mapping(thread, address))
        return 0;
    struct file *file = (struct file *)thread->found.file;
    return round_up_to_page((__u64)BPF_CORE_READ(file, f_inode, i_size));
}

static __noinline void send_pages(struct thread_state *thread, enum event_type type, __u64 address,
                                  __u64 size, __u16 flags) {
    const struct pending_call *call = get_innermost_call(thread);
    if (call && !call->probe.may_throw && is_in_progress(call))
        flags |= EVENT_IN_ALLOCATOR;
    __u64 key = mapping_call_get_key(thread->event.header.instance, thread->event.registers[REGISTER_IP],
                                     thread->event.registers[REGISTER_SP]);
    if ((type == EVENT_MAP || type == EVENT_REMAP) && short_stack_calls[key % MAPPING_CALL_SLOTS] == key)
        flags |= EVENT_SHORT_STACK;
    thread->event.header.flags = flags;
    thread->event.address = address;
    thread->event.size = size;
    send_with_stack(thread, type);
}

/* In the handlers below, thread->arguments holds the system call's arguments. */
__noinline int handle_mmap(struct traced_entry *process, struct thread_state *thread, __u64 address) {
    if (!process || !thread)
        return 0;
    const __u64 *arguments = thread->arguments;
    __u64 size = round_up_to_page(arguments[2]);
    if (arguments[4] & MAP_FIXED)
        send_range(thread, EVENT_UNMAP, address, address + size);
    __u64 file = arguments[4] & MAP_ANONYMOUS ? 0 : get_file_by_fd((__u32)arguments[5]);
    if (process->flags & TRACE_MMAP && (!file || is_anonymous_file(file, arguments[4] & MAP_SHARED)))
        send_pages(thread, EVENT_MAP, address, size, arguments[4] & MAP_SHARED ? EVENT_SHARED : 0);
    if (arguments[3] & PROT_EXEC) {
        thread->event.header.flags = file ? hold_thread(process, thread) : 0;
        thread->event.address = address;
        thread->event.size = size;
        thread->event.origin = arguments[6];
        send_code(thread, file);
    }
    if (process->flags & TRACE_VM &&
        (!(arguments[4] & MAP_FIXED) || thread->size_before < get_growth_counter(SYS_MMAP)))
        send_pages(thread, EVENT_GROW, address, size, 0);
    return 0;
}

static __noinline __u16 get_remap_flags(struct thread_state *thread, __u64 address) {
    const struct found_mapping *found = &thread->found;
    if (!find_mapping(thread, address) || (found->file && !is_anonymous_file(found->file, found->shared)))
        return 0;
    return EVENT_ANONYMOUS | (found->shared ? EVENT_SHARED : 0);
}

__noinline int handle_mremap(struct traced_entry *process, struct thread_state *thread, __u64 address) {
    if (!process || !thread)
        return 0;
    const __u64 *arguments = thread->arguments;
    __u64 old_size = arguments[4] & MREMAP_DONTUNMAP ? 0 : round_up_to_page(arguments[2]);
    __u64 size = round_up_to_page(arguments[3]);
    if (address != arguments[1])
        send_range(thread, EVENT_UNMAP, address, address + size);
    if (process->flags & TRACE_MMAP) {
        thread->event.origin = arguments[1];
        send_pages(thread, EVENT_REMAP, address, size, get_remap_flags(thread, address));
    }
    /* This preserves the new range, which was created after the call started. */
    send_range(thread, EVENT_UNMAP, arguments[1], arguments[1] + old_size);
    if (process->flags & TRACE_VM && size > old_size)
        send_pages(thread, EVENT_GROW, address, size - old_size, 0);
    return 0;
}

/* Also fires for allocators that use brk; user space filters those by their stacks. */
__noinline int handle_brk(struct traced_entry *process, struct thread_state *thread) {
    if (!process || !thread)
        return 0;
    __u64 old_end = thread->size_before, end = get_growth_counter(SYS_BRK);
    if (end < old_end)
        send_range(thread, EVENT_UNMAP, end, old_end);
    if (end > old_end && process->flags & TRACE_MMAP)
        send_pages(thread, EVENT_MAP, old_end, end - old_end, 0);
    if (end > old_end && process->flags & TRACE_VM)
        send_pages(thread, EVENT_GROW, old_end, end - old_end, 0);
    return 0;
}

__noinline int handle_mprotect(struct thread_state *thread) {
    __u64 size = get_growth_counter(SYS_MPROTECT);
    /* Another thread's mmap may have grown the total meanwhile. */
    if (!thread || size <= thread->size_before || !(thread->arguments[3] & PROT_WRITE))
        return 0;
    size -= thread->size_before;
    if (size > round_up_to_page(thread->arguments[2]))
        size = round_up_to_page(thread->arguments[2]);
    send_pages(thread, EVENT_GROW, thread->arguments[1], size, 0);
    return 0;
}

__noinline int handle_shmat_or_shmdt(struct traced_entry *process, struct thread_state *thread,
                                     __u64 result) {
    if (!process || !thread)
        return 0;
    __u64 address = result ? result : thread->arguments[1];
    __u64 size = result ? get_segment_size(thread, address) : thread->segment_size;
    if (!size && bpf_get_current_task_btf()->signal->live.counter == 1) {
        __u64 total = get_growth_counter(SYS_SHMAT);
        size = result ? total - thread->size_before : thread->size_before - total;
    }
    if (!size) {
        __sync_fetch_and_add(result ? &losses.no_state : &losses.unmaps, 1);
        return 0;
    }
    send_range(thread, EVENT_UNMAP, address, address + size);
    if (result && process->flags & TRACE_MMAP)
        send_pages(thread, EVENT_MAP, address, size, EVENT_SHARED);
    if (result && process->flags & TRACE_VM)
        send_pages(thread, EVENT_GROW, address, size, 0);
    return 0;
}

/* Dispatches the system calls that need the values recorded at entry. */
static __always_inline void handle_measured_call(struct traced_entry *process, struct thread_state *thread,
                                                 __u64 number, __u64 result) {
    if (number == SYS_BRK)
        handle_brk(process, thread);
    else if (number != SYS_MPROTECT)
        handle_shmat_or_shmdt(process, thread, result);
    else if (process->flags & TRACE_VM)
        handle_mprotect(thread);
}

static __always_inline void on_syscall_entry(const struct pt_regs *regs, __u64 number) {
    const struct traced_entry *process = is_mapping_syscall(number) ? get_current_process() : nullptr;
    struct thread_state *thread = process ? get_current_thread(process) : nullptr;
    if (!thread)
        return;
    thread->call_start_ns = bpf_ktime_get_ns();
    thread->size_before = get_growth_counter(number);
    if (number == SYS_SHMDT)
        thread->segment_size = get_segment_size(thread, get_syscall_argument(regs, 1));
}

static __always_inline void guard_copies(const struct pt_regs *regs, __u64 number, __u64 result) {
    if (number == SYS_MMAP)
        guard_range(RANGE_REPLACED, result, get_syscall_argument(regs, 2));
    else if (number == SYS_MREMAP)
        guard_range(RANGE_REPLACED, result, get_syscall_argument(regs, 3));
    else if (number == SYS_MUNMAP)
        guard_range(RANGE_UNMAPPED, get_syscall_argument(regs, 1), get_syscall_argument(regs, 2));
    else if (number == SYS_MPROTECT && get_syscall_argument(regs, 3) & PROT_EXEC)
        guard_range(RANGE_MADE_EXECUTABLE, get_syscall_argument(regs, 1), get_syscall_argument(regs, 2));
}

static __noinline void report_failed_exec(void) {
    const struct traced_entry *process = get_current_process();
    if (process && process->flags & TRACE_HOLD && !process->shares_address_space)
        send_task_event(EVENT_EXEC_FAILED, bpf_get_current_task_btf(), process->instance, 0, 0);
}

static __always_inline void on_syscall_exit(const struct pt_regs *regs, __u64 result) {
    __u64 number = REGS_SYSCALL(regs);
    if (result >= (__u64)-MAX_ERRNO && (number == SYS_EXECVE || number == SYS_EXECVEAT))
        report_failed_exec();
    if ((!is_mapping_syscall(number) && !is_shadow_stack_enable(regs)) || result >= (__u64)-MAX_ERRNO ||
        is_compat_syscall())
        return;
    guard_copies(regs, number, result);
    struct traced_entry *process = get_current_process();
    struct thread_state *thread = process ? get_current_thread(process) : nullptr;
    if (!thread) {
        if (process)
            count_loss(unmaps);
        return;
    }
#pragma unroll
    for (unsigned i = 1; i < PROBE_REGISTERS; i++)
        thread->arguments[i] = get_syscall_argument(regs, i);
    save_registers(thread->event.registers, regs);
    const __u64 *arguments = thread->arguments;
    if (number == SYS_MMAP) {
        handle_mmap(process, thread, result);
    } else if (number == SYS_MUNMAP) {
        send_range(thread, EVENT_UNMAP, arguments[1], arguments[1] + round_up_to_page(arguments[2]));
    } else if (number == SYS_MREMAP) {
        handle_mremap(process, thread, result);
    } else if (is_mapping_syscall(number)) {
        if (thread->call_start_ns)
            handle_measured_call(process, thread, number, result);
    } else {
        send_task_event(EVENT_SHADOW_STACK, bpf_get_current_task_btf(), process->instance, 0,
                        hold_thread(process, thread));
    }
    thread->call_start_ns = 0;
    flush_usage(process, thread);
}

/* Only a write fault allocates a private page; a read maps the zero page or the page cache. */
static __always_inline void on_fault(__u64 address, __u64 cause) {
    struct traced_entry *process =
        FAULT_IS_WRITE(cause) && (__s64)address > 0 ? get_current_process() : nullptr;
    struct thread_state *thread =
        process && process->flags & TRACE_FAULTS ? get_current_thread(process) : nullptr;
    if (!thread)
        return;
    /* During exec the kernel fills the new image's pages, under the old image's registers. */
    const struct pt_regs *regs = (const struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    if (REGS_SYSCALL(regs) == SYS_EXECVE || REGS_SYSCALL(regs) == SYS_EXECVEAT)
        return;
    save_registers(thread->event.registers, regs);
    send_pages(thread, EVENT_FAULT, address & -settings.page_size, settings.page_size, 0);
    flush_usage(process, thread);
}
