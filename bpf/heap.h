/*
 * Handles allocator calls. A free is sent at entry and an allocation at return, so ring buffer order matches
 * the order in which an address is reused.
 *
 * Results are read at breakpoints on return instructions. A uretprobe would replace the return address, and
 * can kill the target: see the hazards in docs/architecture.md.
 *
 * Only the outermost call is recorded. BPF detects a nested call when that is certain and cheap: a pending
 * call just above it on the stack, or a tail call. User space detects the rest from their stacks.
 */
#pragma once

#include "blocks.h"
#include "code.h"
#include "sampling.h"
#include "stack.h"

static __always_inline __u64 get_pending_address(const struct thread_state *thread, __u64 address) {
    return REALLOC_PENDING_BIT | (__u64)thread->event.header.tid << REALLOC_THREAD_SHIFT | address;
}

static __noinline void release_block(struct thread_state *thread, __u64 address) {
    if (untrack_block(thread->event.header.instance, address))
        send_range(thread, EVENT_RELEASE, address, 0);
    else
        thread->usage.unmatched_frees += address != 0;
}

static __noinline bool begin_realloc(struct thread_state *thread, __u64 address) {
    if (!untrack_block(thread->event.header.instance, address))
        return false;
    send_range(thread, EVENT_MOVE, address, get_pending_address(thread, address));
    return true;
}

static __noinline void end_realloc(struct thread_state *thread, __u64 address, bool kept) {
    bool restored = kept && track_block(thread, address);
    send_range(thread, restored ? EVENT_MOVE : EVENT_RELEASE, get_pending_address(thread, address), address);
}

static __always_inline struct pending_call *get_innermost_call(struct thread_state *thread) {
    return thread->depth ? &thread->pending[(thread->depth - 1) % MAX_PENDING] : nullptr;
}

/* An exception or longjmp exits a call without returning; its return address slot is soon overwritten. */
static __always_inline bool is_in_progress(const struct pending_call *call) {
    if (!CALL_PUSH_BYTES)
        return has_return_address(call->sp, call->return_address) ||
               has_return_address(call->sp, get_trampoline_address());
    return read_return_address(call->sp) == call->return_address;
}

static __always_inline bool is_on_signal_stack(__u64 sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    return sp - task->sas_ss_sp < task->sas_ss_size;
}

static __always_inline bool is_possible_tail_call(const struct pending_call *outer,
                                                  const struct pending_call *inner) {
    return outer->sp == inner->sp && outer->probe.word != inner->probe.word &&
           (outer->size == inner->size || !outer->size) &&
           outer->return_address == read_return_address(inner->sp);
}

/* Whether thread->entered, which has the stack pointer of the pending call `outer`, continues that call. */
static __noinline bool is_same_call(struct thread_state *thread, const struct pending_call *outer) {
    const struct pending_call *inner = &thread->entered;
    if (outer->probe.may_throw)
        return is_possible_tail_call(outer, inner);
    if (outer->return_address != read_return_address(inner->sp))
        return false;
    if (outer->probe.word != inner->probe.word)
        return true;
    /*
     * A jump back to the entry looks like a repeated call after an unobserved return. Before glibc 2.34, the
     * first malloc() and the first realloc() jump back through a hook.
     */
    return outer->size == inner->size && outer->pointer == inner->pointer &&
           (!outer->probe.forwards || thread->reentry_count++ < MAX_REENTRIES);
}

static __always_inline bool is_near(const struct pending_call *outer, const struct pending_call *inner) {
    return outer->sp - inner->sp < MIN_SIGNAL_FRAME_BYTES;
}

/* Whether the pending call `outer` ended, without reaching a probed exit, before thread->entered. */
static __noinline bool has_ended(struct thread_state *thread, const struct pending_call *outer) {
    const struct pending_call *inner = &thread->entered;
    /* A signal stack can be above or below the thread's stack. */
    if (is_on_signal_stack(outer->sp) != is_on_signal_stack(inner->sp))
        return is_on_signal_stack(outer->sp);
    if (outer->sp <= inner->sp)
        return outer->sp < inner->sp || !is_same_call(thread, outer);
    /* With a link register, a signal frame can hold the only copy of the return address. */
    return (CALL_PUSH_BYTES > 0 || outer->probe.may_throw || is_near(outer, inner)) && !is_in_progress(outer);
}

/*
 * Pops the innermost call, whose result was not observed. Unless it can have thrown, it counts as lost. A
 * resize releases its old block, which would otherwise be a false leak.
 */
__noinline int abandon_call(struct thread_state *thread) {
    const struct pending_call *call = thread ? get_innermost_call(thread) : nullptr;
    if (!call)
        return 0;
    thread->depth--;
    if (!call->probe.may_throw)
        count_loss(no_state);
    if (call->realloc_pending)
        end_realloc(thread, call->pointer, false);
    return 0;
}

/* Abandons the pending calls that have ended, and returns whether thread->entered is part of another. */
__noinline int find_outer_call(struct thread_state *thread) {
    for (int i = 0; thread && i < MAX_PENDING; i++) {
        const struct pending_call *outer = get_innermost_call(thread), *call = &thread->entered;
        if (!outer)
            break;
        /* A function that may throw also calls the program's new-handler. */
        if (!has_ended(thread, outer))
            return outer->sp == call->sp || (!outer->probe.may_throw && is_near(outer, call));
        abandon_call(thread);
    }
    return false;
}

__noinline int draw_distance(struct thread_state *thread) {
    if (thread)
        thread->until_sample =
            sample_draw_distance((__u64)bpf_get_prandom_u32() << 32 | 1U << 31, thread->drawn_mean);
    return 0;
}

/* The distribution is memoryless, so the distance can be redrawn whenever `mean` changes. */
static __noinline bool should_sample(struct thread_state *thread, __u64 size, __u64 mean) {
    if (size < settings.min_size || size > settings.max_size)
        return false;
    if (mean <= 1)
        return true;
    if (!thread->until_sample || thread->drawn_mean != mean) {
        thread->drawn_mean = mean;
        draw_distance(thread);
    }
    thread->until_sample = sample_advance(thread->until_sample, size);
    return !thread->until_sample;
}

static __noinline void read_call(struct thread_state *thread, __u64 cookie, __u64 sp) {
    struct pending_call *call = &thread->entered;
    union probe_cookie probe = {cookie};
    call->probe = probe;
    call->sp = sp;
    call->pointer = thread->arguments[probe.pointer];
    call->count = thread->arguments[probe.count];
    call->size = call_get_size((struct call_shape){.kind = probe.kind, .count = probe.count},
                               thread->arguments[probe.size], call->count);
    call->realloc_pending = false;
}

/* Detects a tail call from an unsampled function, so that one allocation is not sampled twice. */
static __noinline bool is_tail_of_skipped_call(struct thread_state *thread) {
    const struct pending_call *outer = &thread->skipped;
    bool outer_resizes = outer->probe.kind == CALL_RESIZE && outer->pointer;
    bool follows = outer->sp && (!outer_resizes || thread->entered.probe.kind == CALL_RESIZE) &&
                   is_possible_tail_call(outer, &thread->entered);
    thread->skipped.sp = 0;
    return follows;
}

__noinline int enter_outermost_call(struct traced_entry *process, struct thread_state *thread) {
    if (!process || !thread)
        return 0;
    struct pending_call *call = &thread->entered;
    call->sample_bytes = process->sample_bytes;
    call->sampled =
        !is_tail_of_skipped_call(thread) &&
        (call_is_sized_by_result(call->probe.kind) || should_sample(thread, call->size, call->sample_bytes));
    if (call_is_resize(call->probe.kind))
        call->realloc_pending = begin_realloc(thread, call->pointer);
    if (call->sampled || call->realloc_pending || call->probe.forwards)
        call->return_address = read_return_address(call->sp);
    if (!call->sampled && !call->realloc_pending) {
        if (call->probe.forwards)
            thread->skipped = *call;
        return 0;
    }
    if (thread->depth >= MAX_PENDING) {
        count_loss(no_state);
        if (call->realloc_pending)
            end_realloc(thread, call->pointer, false);
        return 0;
    }
    thread->pending[thread->depth++ % MAX_PENDING] = *call;
    return 0;
}

/* BPF can measure a string only by copying it. This buffer is never read, so threads can share it. */
char discarded[1 << 16];

__noinline int measure_string(__u64 address) {
    int size = 0;
    for (int chunk = 0; chunk < 256; chunk++, size += (int)sizeof(discarded) - 1) {
        long copied =
            bpf_probe_read_user_str(discarded, sizeof(discarded), (const void *)(address + (__u64)size));
        if (copied < (long)sizeof(discarded))
            return size + (copied > 0 ? (int)copied : 1); /* older kernels give 0 for an empty string */
    }
    count_loss(no_state);
    return size;
}

static __always_inline __u64 call_get_string_size(__u64 address) {
    return (__u32)measure_string(address);
}

/* The string has yet to be copied. `arguments` are those of memcpy(), whose length may exclude the NUL. */
static __noinline __u64 get_copied_string_size(const __u64 *arguments) {
    __u64 size = call_get_string_size(arguments[2]);
    return size > arguments[3] ? arguments[3] + 1 : size;
}

/* thread->event.registers hold the caller's registers after the return. */
__noinline int leave_call(struct thread_state *thread, __u64 result, bool is_copy_jump) {
    const struct pending_call *call = thread ? get_innermost_call(thread) : nullptr;
    if (!call)
        return 0;
    thread->depth--;
    struct stack_event *event = &thread->event;
    struct call_outcome outcome =
        call_get_outcome(call->probe.kind, call->pointer, call->size, call->count, result, read_user_word);
    event->address = outcome.address;
    event->size = outcome.size;
    if (is_copy_jump && call->probe.kind == CALL_DUPLICATE)
        event->size = get_copied_string_size(thread->arguments);
    if (call->realloc_pending)
        end_realloc(thread, call->pointer, outcome.old_block_kept);
    if (event->address && call->sampled &&
        (!call_is_sized_by_result(call->probe.kind) ||
         should_sample(thread, event->size, call->sample_bytes))) {
        event->header.flags = 0;
        event->origin = call->probe.word;
        event->sample_bytes = call->sample_bytes;
        if (track_block(thread, event->address) && !send_with_stack(thread, EVENT_ALLOCATE))
            untrack_block(event->header.instance, event->address);
    }
    return 0;
}

/*
 * Abandons pending calls until the one that is returning at `sp` is on top, or returns false if there is
 * none, as for a nested or unsampled call, or one that a forked child never entered.
 */
__noinline int find_returning_call(struct thread_state *thread, __u64 sp) {
    __u32 depth = 0;
    for (__u32 i = 0; thread && i < MAX_PENDING; i++)
        if (i < thread->depth && thread->pending[i].sp == sp)
            depth = i + 1;
    if (!thread || !depth ||
        thread->pending[(depth - 1) % MAX_PENDING].return_address != read_return_address(sp))
        return false;
    for (__u32 i = 1; i < MAX_PENDING && thread->depth > depth; i++)
        abandon_call(thread);
    return true;
}

/* The hook has already sampled the allocation, and reports frees through its channel. */
__noinline int handle_hook_probe(struct thread_state *thread) {
    if (!thread)
        return 0;
    thread->event.registers[REGISTER_SP] += HOOK_PROBE_FRAME_BYTES;
    step_over_return(thread->event.registers, read_return_address);
    thread->event.header.flags = EVENT_FROM_HOOK;
    thread->event.address = thread->arguments[1 + HOOK_ADDRESS];
    thread->event.size = thread->arguments[1 + HOOK_SIZE];
    thread->event.origin = thread->arguments[1 + HOOK_FUNCTION];
    return send_with_stack(thread, EVENT_ALLOCATE);
}

/*
 * No event can be sent without a thread_state. Removes the block that this call may free from the set; user
 * space then detects the missing entry and corrects the allocation tracker.
 */
static __always_inline void untrack_released_block(const struct traced_entry *process,
                                                   union probe_cookie probe, const struct pt_regs *regs) {
    bool releases = probe.role == PROBE_ENTRY && (probe.kind == CALL_RELEASE || probe.kind == CALL_RESIZE);
    if (releases && untrack_block(process->instance, get_call_argument(regs, probe.pointer)))
        count_loss(releases);
}

/* Stops the thread while the heap still exists. A vfork child has no heap of its own. */
static __noinline void hold_before_exec(const struct traced_entry *process) {
    struct thread_state *thread = process->shares_address_space ? nullptr : get_current_thread(process);
    if (thread && hold_thread(process, thread))
        send_task_event(EVENT_BEFORE_EXEC, bpf_get_current_task_btf(), process->instance, 0, EVENT_HELD);
}

static __always_inline void count_hit(struct traced_entry *process, struct thread_state *thread,
                                      union probe_cookie probe) {
    thread->usage.hits += probe.role != PROBE_EXIT;
    thread->usage.returns += probe.role == PROBE_EXIT;
    thread->usage.stepped += probe.stepped;
    __u32 links = link_counts[probe.module % LINK_COUNTS];
    thread->usage.foreign_hits += links - (links > 0);
    flush_usage(process, thread);
}

static __always_inline void on_breakpoint(struct pt_regs *regs) {
    union probe_cookie probe = {bpf_get_attach_cookie(regs)};
    struct traced_entry *process = get_current_process();
    if (process && probe.role == PROBE_EXEC) {
        hold_before_exec(process);
        return;
    }
    if (!process || !(process->flags & TRACE_HEAP) || probe.epoch != process->epoch)
        return;
    struct thread_state *thread = get_current_thread(process);
    if (!thread) {
        untrack_released_block(process, probe, regs);
        return;
    }
    count_hit(process, thread, probe);
#pragma unroll
    for (unsigned number = 1; number < PROBE_REGISTERS; number++)
        thread->arguments[number] = get_call_argument(regs, number);

    if (probe.role == PROBE_ENTRY) {
        read_call(thread, probe.word, REGS_SP(regs));
        bool is_nested = thread->depth && find_outer_call(thread);
        if (probe.kind == CALL_RELEASE)
            release_block(thread, thread->entered.pointer);
        else if (!is_nested)
            enter_outermost_call(process, thread);
    } else if (probe.role == PROBE_HOOK) {
        save_registers(thread->event.registers, regs);
        handle_hook_probe(thread);
    } else if (thread->depth && find_returning_call(thread, REGS_SP(regs))) {
        save_registers(thread->event.registers, regs);
        step_over_return(thread->event.registers, read_return_address);
        bool is_copy_jump = probe.role == PROBE_COPY_JUMP;
        __u64 result = REGS_RESULT(regs);
        barrier_var(result); /* the verifier rejects one load from either the context or a map */
        leave_call(thread, is_copy_jump ? thread->arguments[1] : result, is_copy_jump);
    }
}
