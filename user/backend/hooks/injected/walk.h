/* Computes a key for a call stack in the hook, using the unwind rules that the tracer has published. */
#pragma once

#include "backend/hooks/injected/stack_cache.h"
#include "frame_chain.h"

/* A later thread may reuse a thread pointer, so the id in the thread control block is checked too. */
struct known_thread {
    int32_t id_offset;
    uint32_t id;
    uint64_t stack_low, stack_top;
    struct chain_state state; /* the interpreter's thread state; state.address is written last */
    uint64_t pointer;         /* written last */
};

/* Limits what a walk may read. Stored in the private state, which the tracer writes via /proc/PID/mem. */
struct walk_bounds {
    struct known_thread threads[1 << THREAD_BITS];
    struct frame_chain chain;
};

/* The inputs and caches of one walk. */
struct walker {
    const struct channel_memory *channel;
    const struct known_thread *thread;
    const struct frame_chain *chain;
    uint64_t function; /* the allocator function's entry address */
    struct stack_cache recent;
    struct last_walk *last;
    uint64_t *frames; /* counter of walked frames */
};

/* Returns the slot of the thread with this thread `pointer`, or -1. */
static inline int find_thread(const struct walk_bounds *bounds, uint32_t thread_bits, uint64_t pointer) {
    for (unsigned probe = 0; pointer && probe < TABLE_PROBES; probe++) {
        uint32_t slot = table_get_slot(pointer, thread_bits, probe);
        const struct known_thread *thread = &bounds->threads[slot];
        if (shared_load(&thread->pointer) == pointer)
            return *(const uint32_t *)(pointer + (uint64_t)thread->id_offset) == thread->id ? (int)slot : -1;
    }
    return -1;
}

/* Avoids a multiplication, because this is on the critical path of every frame. */
static inline uint32_t get_rule_slot(uint64_t return_address, unsigned probe) {
    return (uint32_t)(return_address + probe) & ((1U << RULE_BITS) - 1);
}

static inline union frame_step find_step(const struct channel_memory *channel, uint64_t return_address) {
    for (unsigned probe = 0; probe < TABLE_PROBES; probe++) {
        const struct shared_rule *rule = &channel->rules[get_rule_slot(return_address, probe)];
        if (__builtin_expect(shared_load(&rule->return_address) == return_address, 1))
            return (union frame_step){shared_load(&rule->step.word)};
    }
    return (union frame_step){0};
}

/* A frame's registers at the return from its callee. */
struct walk {
    uint64_t ip, sp, fp;
};

/* The words read to reach one frame. Offsets count down from the top of the stack. */
struct walked_frame {
    uint64_t ip, fp;
    uint64_t key;       /* hash of this frame and its callers; odd if any is an interpreter loop */
    uint32_t ip_offset; /* plus 1 if this frame or a caller is located through this `fp` */
    uint32_t fp_offset; /* 0 if `fp` is unused, or was restored by an inner frame */
};

constexpr int WALK_MAX_FRAMES = 255;
/* Limits cache update overhead in programs with many distinct stacks. */
constexpr int WALKS_PER_REPLACEMENT = 8;

/* A thread's previous walk, outermost frame first. The next walk stops at the first unchanged frame. */
struct last_walk {
    alignas(32) uint64_t seed; /* identifies the thread and the rule generation */
    uint64_t active_sp;        /* the stack pointer of a walk in progress, which a signal may interrupt */
    uint32_t count, walks;
    struct walked_frame frames[WALK_MAX_FRAMES];
};

/* The count becomes 0 during a walk if a signal handler forks, because the child's state is zeroed. */
static inline const struct walked_frame *get_innermost_frame(const struct last_walk *last) {
    return &last->frames[(relaxed_load(&last->count) ?: 1) - 1];
}

static inline uint64_t read_stack_word(uint64_t top, uint32_t offset) {
    return *(const uint64_t *)(top - (offset & ~1U));
}

/* Some offsets may now be below the stack pointer, but all were within the thread's stack bounds. */
static inline uint32_t count_unchanged_frames(const struct last_walk *last, uint64_t top) {
    const struct walked_frame *frame = last->frames, *end = frame + last->count;
    while (frame < end && read_stack_word(top, frame->ip_offset) == frame->ip &&
           (__builtin_expect(!frame->fp_offset, 1) || read_stack_word(top, frame->fp_offset) == frame->fp))
        frame++;
    return (uint32_t)(frame - last->frames);
}

/*
 * Appends `count` frames after the first `kept`. They are at index `first`, innermost first, each with its
 * unwind rule in `key`.
 */
static inline void append_frames(struct last_walk *last, uint32_t kept, uint32_t first, uint32_t count) {
    struct walked_frame *frames = last->frames;
    for (uint32_t low = first, high = first + count; low + 1 < high--; low++) {
        struct walked_frame frame = frames[low];
        frames[low] = frames[high];
        frames[high] = frame;
    }
    uint64_t key = kept ? frames[kept - 1].key : last->seed << 1;
    bool needs_fp = kept && frames[kept - 1].ip_offset & 1;
    for (uint32_t i = 0; i < count; i++) {
        struct walked_frame frame = frames[first + i];
        union frame_step step = {frame.key};
        needs_fp = step.kind == SHARED_RULE_FROM_FP || (needs_fp && !step.fp_slot);
        key = mix_key(key, frame.ip) << 1 | (key & 1) | step.is_interpreter;
        frames[kept + i] = (struct walked_frame){frame.ip, frame.fp, key, frame.ip_offset + needs_fp,
                                                 needs_fp ? frame.fp_offset : 0};
    }
    last->count = kept + count;
}

/* Reads only between the stack pointer and `top`, regardless of the rules and the stack contents. */
static inline bool walk_new_frames(const struct walker *walker, struct walk walk, uint64_t top) {
    struct last_walk *last = walker->last;
    const uint64_t depth = top - walk.sp + sizeof(uint64_t);
    const uint32_t first = last->count = count_unchanged_frames(last, top);
    uint64_t ip_offset = depth, fp_offset = 0;
    for (uint32_t kept = first, count = 0; first + count < WALK_MAX_FRAMES;) {
        while (kept && last->frames[kept - 1].ip_offset > ip_offset + 1)
            kept--;
        struct walked_frame *known = &last->frames[kept ? kept - 1 : 0];
        bool joins = kept && (known->ip_offset == ip_offset ||
                              (known->ip_offset == ip_offset + 1 && known->fp == walk.fp));
        union frame_step step =
            joins ? (union frame_step){0} : find_step(walker->channel, strip_return_address(walk.ip));
        if (joins)
            known->fp_offset = known->ip_offset & 1 ? (uint32_t)fp_offset : 0;
        else
            last->frames[first + count++] =
                (struct walked_frame){walk.ip, walk.fp, step.word, (uint32_t)ip_offset, (uint32_t)fp_offset};
        if (joins || step.kind == SHARED_RULE_LAST) {
            append_frames(last, joins ? kept : 0, first, count);
            *walker->frames += count;
            return true;
        }
        walk.sp = (step.kind == SHARED_RULE_FROM_FP ? walk.fp : walk.sp) + step.cfa_offset;
        ip_offset = top - walk.sp - (uint64_t)step.return_slot * sizeof(uint64_t);
        fp_offset = step.fp_slot ? top - walk.sp - (uint64_t)step.fp_slot * sizeof(uint64_t) : 0;
        if (step.kind == SHARED_RULE_UNKNOWN || ip_offset - sizeof(uint64_t) >= depth || fp_offset > depth ||
            (ip_offset | fp_offset) % sizeof(uint64_t))
            return false;
        walk.ip = read_stack_word(top, (uint32_t)ip_offset);
        if (fp_offset)
            walk.fp = read_stack_word(top, (uint32_t)fp_offset);
    }
    last->count = 0;
    return false;
}

static inline uint64_t load_word(uint64_t address) {
    return *(const uint64_t *)address;
}

/* Returns the interpreter's thread state, or 0 if it cannot be read safely. */
static inline uint64_t find_interpreter_state(const struct walker *walker) {
    const struct known_thread *thread = walker->thread;
    uint64_t state = shared_load(&thread->state.address), offset = (uint64_t)thread->state.tls_offset;
    if (!state || state & STATE_PERMANENT)
        return state & ~(uint64_t)STATE_PERMANENT;
    for (unsigned i = 0; i < CHAIN_LOCKED_FUNCTIONS; i++)
        if (walker->chain->locked[i] == walker->function)
            return load_word(thread->pointer + offset) == state ? state : 0;
    return 0;
}

/* False if the thread may be running in another interpreter than that of `state`. */
static inline bool is_current_state(const struct frame_chain *chain, uint64_t state) {
    if (chain->state_status)
        return load_word(state + chain->state_status) & STATE_IS_CURRENT;
    uint64_t interpreter = load_word(state + STATE_INTERPRETER);
    return interpreter && load_word(chain->interpreters) == interpreter &&
           !load_word(interpreter + INTERPRETER_NEXT);
}

/* Hashes the interpreter's frames into `key`, or returns 0. Skips entry frames on the C stack. */
static inline uint64_t walk_chain(const struct walker *walker, uint64_t sp, uint64_t top, uint64_t key) {
    const uint64_t frame_bytes = 64 + sizeof(uint64_t), state = find_interpreter_state(walker);
    const struct frame_chain *chain = walker->chain;
    if (!state || top - sp < frame_bytes || !is_current_state(chain, state))
        return 0;
    uint64_t holder = chain->state_holder ? load_word(state + chain->state_holder) : state;
    if (chain->state_holder && holder - sp > top - sp - frame_bytes)
        return 0;
    uint64_t chunk = load_word(state + chain->state_chunk),
             generator = load_word(state + chain->state_generator);
    uint64_t frame = load_word(holder + chain->holder_frame);
    uint64_t base_frame = chain->state_base_frame ? load_word(state + chain->state_base_frame) : 0;
    unsigned depth = 0;
    for (; frame && frame != base_frame; frame = load_word(frame + chain->frame_previous)) {
        if (++depth > WALK_MAX_FRAMES)
            return 0;
        if (frame - sp <= top - sp - frame_bytes)
            continue;
        if (generator && frame == generator + GENERATOR_FRAME) {
            generator = load_word(generator + GENERATOR_PREVIOUS);
        } else {
            while (chunk && frame - chunk > load_word(chunk + CHUNK_SIZE) - frame_bytes)
                chunk = load_word(chunk + CHUNK_PREVIOUS);
            if (!chunk)
                return 0;
        }
        const uint8_t *words = chain->frame_words;
        key = mix_key(key, mix_key(mix_key(load_word(frame + words[0]), load_word(frame + words[1])),
                                   load_word(frame + words[2])));
    }
    *walker->frames += depth;
    /* If the state has no frames, those of the interpreter loop are in another one. */
    return depth ? key | 1 : 0;
}

static inline void cache_walk(const struct walker *walker, struct walk walk, uint64_t depth, uint64_t tag) {
    struct last_walk *last = walker->last;
    struct cached_stack *recent =
        stack_cache_begin_write(walker->recent, tag, ++last->walks % WALKS_PER_REPLACEMENT == 0);
    if (!recent)
        return;
    const struct walked_frame *innermost = get_innermost_frame(last);
    bool fits = true;
    for (const struct walked_frame *frame = innermost + 1; fits && frame-- > last->frames;)
        fits =
            stack_cache_add_word(recent, (depth - (frame->ip_offset & ~1U)) / sizeof(uint64_t), frame->ip) &&
            (!frame->fp_offset ||
             stack_cache_add_word(recent, (depth - frame->fp_offset) / sizeof(uint64_t), frame->fp));
    stack_cache_end_write(recent, fits ? innermost->key : 0, innermost->ip_offset & 1, walk.fp);
}

__attribute__((noinline)) static uint64_t walk_frames(const struct walker *walker, struct walk walk,
                                                      uint64_t top, uint64_t seed, uint64_t tag) {
    struct last_walk *last = walker->last;
    if (walk.sp < last->active_sp)
        return 0;
    /* A nonzero active_sp here means that a longjmp exited the previous walk. */
    if (last->seed != seed || last->active_sp)
        last->count = 0;
    last->active_sp = walk.sp;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    last->seed = seed;
    uint64_t key = walk_new_frames(walker, walk, top) ? get_innermost_frame(last)->key : 0;
    if (key)
        cache_walk(walker, walk, top - walk.sp + sizeof(uint64_t), tag);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    last->active_sp = 0;
    return key;
}

/* Returns a hash of the thread and all its frames, or 0 if a frame has no unwind rule. */
static inline uint64_t walk_stack(const struct walker *walker, struct walk walk) {
    const struct known_thread *thread = walker->thread;
    const uint64_t top = shared_load(&thread->stack_top);
    const uint64_t seed = mix_key(mix_key(shared_load(&walker->channel->generation), top), thread->id);
    if (walk.sp - CALL_PUSH_BYTES < shared_load(&thread->stack_low) || top - walk.sp > INT32_MAX ||
        (top - walk.sp) % sizeof(uint64_t))
        return 0;
    const struct stack_words words = {(const uint64_t *)walk.sp - 1, (top - walk.sp) / sizeof(uint64_t) + 1,
                                      walk.fp};
    uint64_t tag = mix_key(mix_key(seed, walk.sp), walk.ip);
    uint64_t key = stack_cache_find(walker->recent, words, &tag) ?: walk_frames(walker, walk, top, seed, tag);
    return key & 1 ? walk_chain(walker, walk.sp, top, key) : key;
}

/* Returns the stack number for `key`, or NO_STACK if the table is full. A new stack must be reported. */
static inline uint32_t find_stack(const struct channel_view *channel, uint64_t key, bool *is_new) {
    for (unsigned probe = 0; probe < TABLE_PROBES; probe++)
        if (shared_load(&channel->stacks[table_get_slot(key, channel->stack_bits, probe)].key) == key)
            return table_get_slot(key, channel->stack_bits, probe);
    *is_new = true;
    for (unsigned probe = 0; probe < TABLE_PROBES; probe++) {
        uint64_t *slot = &channel->stacks[table_get_slot(key, channel->stack_bits, probe)].key;
        if (!shared_load(slot) && __sync_bool_compare_and_swap(slot, 0, key))
            return table_get_slot(key, channel->stack_bits, probe);
    }
    return NO_STACK;
}
