/* Copies the part of a user stack that is in use into the ring. User space unwinds it. */
#pragma once

#include "ring.h"
#include "runtime.h"

#define PAGE_MASK (~(__u64)(MIN_PAGE_BYTES - 1))

enum {
    MAX_PAGED_STACK = EVENT_STACK_PAGES * MIN_PAGE_BYTES,
    MAX_STACK = MAX_PAGED_STACK - MIN_PAGE_BYTES, /* the stack can start anywhere in its first page */
    TRUNCATED_STACK = 1024,
    MAX_PENDING_RETURNS = 8,
};

enum copy_result {
    COPY_SENT,
    COPY_DROPPED,
    COPY_HAS_HOLES
};

static __noinline __u64 get_trampoline_address(void) {
    struct xol_area *area = bpf_get_current_task_btf()->mm->uprobes_state.xol_area;
    /* The trampoline is at the top of the address space, in bits that signature stripping clears. */
    return CALL_PUSH_BYTES ? area->vaddr : area->vaddr & ((1ULL << USER_ADDRESS_BITS) - 1);
}

/* Returns the distance from `sp` to the nearest known stack top, or MAX_STACK for a custom stack. */
static __always_inline __u64 get_used_stack_size(__u64 sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 size = MAX_STACK;
    if (get_thread_pointer(task) - sp < size)
        size = get_thread_pointer(task) - sp;
    if (task->mm->start_stack + sizeof(__u64) - sp < size)
        size = task->mm->start_stack + sizeof(__u64) - sp;
    return size;
}

/*
 * Another tracer's pending uretprobe replaces a return address; the kernel's list has the original. The list
 * also contains calls exited by longjmp, whose slots have been overwritten.
 */
__noinline int list_hijacked_returns(struct stack_event *event) {
    if (!event)
        return 0;
    struct return_instance *call = bpf_get_current_task_btf()->utask->return_instances;
    event->hijacked_count = 0;
    event->trampoline = get_trampoline_address();
    for (int i = 0; i < MAX_PENDING_RETURNS && call; i++, call = call->next) {
        __u64 offset = call->stack - event->registers[REGISTER_SP];
        if (offset < event->stack_size && event->hijacked_count < EVENT_HIJACKED_RETURNS &&
            (!CALL_PUSH_BYTES || has_return_address(call->stack, event->trampoline)))
            event->hijacked[event->hijacked_count++ % EVENT_HIJACKED_RETURNS] =
                (struct hijacked_return){offset, call->orig_ret_vaddr};
    }
    if (!CALL_PUSH_BYTES && event->hijacked_count && read_raw_return_address(0) == event->trampoline)
        event->registers[REGISTER_RETURN] = event->hijacked[0].address;
    return 0;
}

/*
 * Returns the original return address at a function's entry or return instruction. Another tracer may have
 * set a uretprobe.
 */
static __noinline __u64 read_return_address(__u64 sp) {
    __u64 address = read_raw_return_address(sp);
    if (address != get_trampoline_address())
        return address;
    struct return_instance *call = bpf_get_current_task_btf()->utask->return_instances;
    for (int i = 0; i < MAX_PENDING_RETURNS && call; i++, call = call->next)
        if (call->stack == sp)
            return call->orig_ret_vaddr;
    return address;
}

/* A longer send is assumed to have been preempted. */
#define MAX_SEND_NS 50000
/* Waking the reader takes two interrupts, which are expensive in a virtual machine. */
#define WAKEUP_NS 20000
/* The cache miss cost of an infrequent trap, both in the probe and in the program afterwards. */
#define COLD_AFTER_NS 50000
#define COLD_NS 4000

__noinline int complete_event(struct thread_state *thread, struct stack_event *event) {
    if (!thread || !event)
        return 0;
    *event = thread->event;
    __u64 elapsed_ns = bpf_ktime_get_ns() - thread->event.header.time_ns;
    elapsed_ns = elapsed_ns < MAX_SEND_NS ? elapsed_ns : MAX_SEND_NS;
    __u64 wakeup = get_stack_wakeup(thread);
    if (wakeup == BPF_RB_FORCE_WAKEUP)
        elapsed_ns += WAKEUP_NS;
    if (thread->event.header.type == EVENT_MAP || thread->event.header.type == EVENT_REMAP) {
        thread->usage.mappings++;
        thread->usage.mapping_ns += elapsed_ns;
    } else {
        thread->usage.stacks++;
        thread->usage.stack_bytes += thread->event.stack_size;
        thread->usage.stack_ns += elapsed_ns + (thread->is_cold ? COLD_NS : 0);
    }
    return (int)wakeup;
}

static __always_inline int finish_event(struct thread_state *thread, struct stack_event *event) {
    bpf_ringbuf_submit(event, (__u64)complete_event(thread, event));
    return COPY_SENT;
}

static __always_inline int copy_whole(struct thread_state *thread, __u64 capacity) {
    __u64 size = thread->event.stack_size;
    barrier_var(size);
    if (size > capacity)
        return COPY_DROPPED;
    struct stack_event *event = bpf_ringbuf_reserve(&ring, sizeof(*event) + capacity, 0);
    if (!event) {
        count_loss(ring_full);
        return COPY_DROPPED;
    }
    __u64 sp = thread->event.registers[REGISTER_SP];
    if (bpf_probe_read_user(event + 1, (__u32)size, (const void *)sp)) {
        bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
        return COPY_HAS_HOLES;
    }
    return finish_event(thread, event);
}

/* A global function's pointer argument needs a type of fixed size. */
struct page_copy {
    __u8 bytes[MIN_PAGE_BYTES];
};

__noinline int copy_page(struct stack_event *event, struct page_copy *copy, __u64 page) {
    __u64 offset = page * MIN_PAGE_BYTES;
    if (event && copy && offset < event->stack_offset + event->stack_size &&
        bpf_probe_read_user(copy, sizeof(*copy),
                            (const void *)((event->registers[REGISTER_SP] & PAGE_MASK) + offset)))
        event->missing_pages |= 1ULL << page;
    return 0;
}

static __always_inline int copy_pages(struct thread_state *thread, __u64 capacity) {
    struct stack_event *event = bpf_ringbuf_reserve(&ring, sizeof(*event) + capacity, 0);
    if (!event) {
        count_loss(ring_full);
        return COPY_DROPPED;
    }
    for (__u64 page = 0; page < capacity / MIN_PAGE_BYTES; page++)
        copy_page(&thread->event, (struct page_copy *)(event + 1) + page, page);
    thread->has_holes = thread->event.missing_pages != 0;
    return finish_event(thread, event);
}

/*
 * A reservation's size must be a constant, so there is one function per size class. Selecting the class in a
 * loop would make a verifier that merges paths restart for each, and take six times as long.
 */
/* clang-format off */
#define WHOLE_STEPS(STEP) \
    STEP(whole, 512)   STEP(whole, 768)   STEP(whole, 1152)  STEP(whole, 1728)  STEP(whole, 2592) \
    STEP(whole, 3888)  STEP(whole, 5832)  STEP(whole, 8744)  STEP(whole, 13112) STEP(whole, 19664) \
    STEP(whole, 29496) STEP(whole, 44240) STEP(whole, 66360) STEP(whole, 99536) STEP(whole, MAX_STACK)
#define PAGE_STEPS(STEP) \
    STEP(pages, 16384) STEP(pages, 32768) STEP(pages, 65536) STEP(pages, MAX_PAGED_STACK)
/* clang-format on */

#define DEFINE_STEP(how, capacity)                                                                           \
    __noinline int copy_##how##_##capacity(struct thread_state *thread) {                                    \
        return thread ? copy_##how(thread, capacity) : COPY_DROPPED;                                         \
    }
#define TAKE_STEP(how, capacity)                                                                             \
    if (size <= (capacity))                                                                                  \
        return copy_##how##_##capacity(thread);

WHOLE_STEPS(DEFINE_STEP)
PAGE_STEPS(DEFINE_STEP)

static __always_inline int copy_contiguous_stack(struct thread_state *thread) {
    __u64 size = thread->event.stack_size;
    WHOLE_STEPS(TAKE_STEP)
    return COPY_DROPPED;
}

/* Fallback for a stack with an untouched or swapped-out page, which fails a contiguous read. */
static __always_inline int copy_paged_stack(struct thread_state *thread) {
    thread->event.stack_offset = (__u32)(thread->event.registers[REGISTER_SP] & ~PAGE_MASK);
    __u64 size = thread->event.stack_offset + thread->event.stack_size;
    PAGE_STEPS(TAKE_STEP)
    return COPY_DROPPED;
}

/* Sends thread->event, with flags, address, size, origin and registers set. Returns false if dropped. */
__noinline int send_with_stack(struct thread_state *thread, enum event_type type) {
    if (!thread)
        return 0;
    struct stack_event *event = &thread->event;
    event->stack_size = (__u32)get_used_stack_size(event->registers[REGISTER_SP]);
    if (event->header.flags & EVENT_SHORT_STACK && event->stack_size > SHORT_STACK_BYTES)
        event->stack_size = SHORT_STACK_BYTES;
    if (ring_has_reached(FILL_TRUNCATES_STACKS)) {
        if (ring_has_reached(FILL_DROPS_ALLOCATIONS)) {
            count_loss(ring_full);
            return 0;
        }
        if (event->stack_size > TRUNCATED_STACK) {
            event->stack_size = TRUNCATED_STACK;
            count_loss(truncated);
        }
    }
    event->header.type = (__u16)type;
    __u64 now_ns = bpf_ktime_get_ns();
    thread->is_cold = now_ns - event->header.time_ns > COLD_AFTER_NS;
    event->header.time_ns = now_ns;
    event->missing_pages = 0;
    event->stack_offset = 0;
    list_hijacked_returns(event);
    thread->runtime.urgent = false;
    if (!(event->header.flags & EVENT_SHORT_STACK))
        send_runtime_frames(thread);
    bpf_get_current_comm(event->comm, sizeof(event->comm));
    int result = thread->has_holes ? COPY_HAS_HOLES : copy_contiguous_stack(thread);
    return (result == COPY_HAS_HOLES ? copy_paged_stack(thread) : result) == COPY_SENT;
}
