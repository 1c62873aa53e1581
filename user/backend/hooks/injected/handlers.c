/*
 * The hook's C code, which runs in the target for a call whose sample counter expired or whose pointer may be
 * tracked. It uses no library, system call, lock or vector register.
 */
#include "backend/hooks/injected/layout.h"
#include "backend/hooks/injected/short_lived.h"

#pragma GCC visibility push(hidden)

constexpr int WRAP_SAMPLED = 1;
constexpr int WRAP_REALLOC_PENDING = 2; /* the block being resized may have been reported to the tracer */
constexpr int WRAP_CODE_SHIFT = 2;      /* the code of the mean with which the call was sampled */
constexpr int WRAP_EXTRA_SHIFT = 10;    /* the optional extra bytes of a CALL_EXPAND */
constexpr int TIMEOUT_SPINS = 1 << 28;  /* spin iterations, totalling several seconds */

/* Finite, because a thread paused while updating its counter carries the value into the next trace. */
#define DORMANT_DISTANCE (64 << 10)

extern struct hook_state hook_state;
extern const struct hook_tables hook_tables;
extern const volatile uint32_t hook_probe[];

bool hook_handle_entry(struct call_state *visit);
bool hook_handle_return(struct call_state *visit);

static inline struct channel_memory *get_channel(void) {
    return hook_tables.channel.memory;
}

/* The kernel removes the breakpoint when the tracer dies. */
static bool is_tracer_attached(void) {
    return hook_state.settings.active && !is_probe_unset(hook_probe);
}

/* Only a COMMAND blocks. It never waits for a dead tracer, and times out once for a stopped one. */
static bool await_progress(uint64_t *seen) {
    for (unsigned round = 0; hook_state.settings.is_blocking && is_tracer_attached(); round++) {
        uint64_t progress = shared_load(&get_channel()->progress);
        if (progress != *seen) {
            *seen = progress;
            return true;
        }
        if (round == TIMEOUT_SPINS)
            shared_store(&get_channel()->stalled, progress + 1);
        if (shared_load(&get_channel()->stalled) == progress + 1)
            break;
        relax_processor();
    }
    return false;
}

static void await_ring_capacity(void) {
    uint64_t seen = 0, number = hook_state.settings.is_blocking
                                    ? __atomic_fetch_add(&get_channel()->probed, 1, __ATOMIC_RELAXED)
                                    : 0;
    while (number > shared_load(&get_channel()->probed_limit) && await_progress(&seen))
        continue;
}

__attribute__((noinline)) static bool append_record(enum record_kind kind, uint64_t address, uint64_t body) {
    union record record = {.head = record_encode_head(kind, address), .body = body};
    /* The last quarter of the log is reserved for frees. */
    uint64_t capacity = log_get_capacity(&hook_tables.channel) / 4 * (kind == RECORD_ALLOCATE ? 3 : 4);
    uint64_t seen = 0;
    do {
        if (log_append(&hook_tables.channel, record, capacity))
            return true;
    } while (await_progress(&seen));
    /* The tracer then releases any block at this address, so that a lost free is not reported as a leak. */
    uint32_t bit = table_get_slot(address, LOST_BITS, 0);
    if (kind != RECORD_ALLOCATE)
        __atomic_fetch_or(&get_channel()->lost[bit / 64], 1ULL << bit % 64, __ATOMIC_RELEASE);
    __atomic_fetch_add(kind == RECORD_ALLOCATE ? &get_channel()->lost_allocations
                                               : &get_channel()->lost_releases,
                       1, __ATOMIC_RELEASE);
    return false;
}

static void store_block(uint64_t address, uint64_t body) {
    if (((uint8_t)body != 0 || !short_lived_insert(get_channel(), address, body)) &&
        append_record(RECORD_ALLOCATE, address, body))
        filter_add(&hook_tables.channel.filter, address);
}

__attribute__((noinline)) static void release_reported_block(const struct call_state *visit,
                                                             uint64_t address) {
    if (filter_remove(&hook_tables.channel.filter, address))
        (void)append_record(RECORD_RELEASE, address, 0);
    else if ((uint8_t)shared_load(&get_channel()->sampling) == 0)
        __atomic_fetch_add(
            &get_channel()->unmatched_frees[((uint64_t)visit >> 20) % UNMATCHED_FREE_STRIPES].count, 1,
            __ATOMIC_RELAXED);
}

static uint64_t get_argument(const struct call_state *visit, unsigned number) {
    return number ? visit->arguments[number - 1] : 0;
}

static __u64 read_word(__u64 address) {
    return *(const __u64 *)address;
}

/* Returns the code of the mean with which the call is sampled, or -1 if it is not sampled. */
__attribute__((noinline)) static int draw_sample(uint32_t index, uint64_t size) {
    struct sampler *sampler = &hook_tables.samplers[index];
    if (!is_tracer_attached()) {
        *sampler = (struct sampler){DORMANT_DISTANCE, sampler->draws, SAMPLER_INACTIVE};
        return -1;
    }
    uint64_t sampling = shared_load(&get_channel()->sampling);
    return sampler_sample_block(sampler, size, sampling >> SAMPLING_MEAN_SHIFT, (uint8_t)sampling,
                                hook_state.settings.seed ^ (uint64_t)index << 48);
}

/* Returns the flags of a sampled call, or 0. */
static inline uint64_t sample_call(const struct call_state *visit, uint64_t size) {
    const struct hook_settings *settings = &hook_state.settings;
    uint32_t index = sampler_get_index((uint64_t)&visit->outer, hook_tables.sampler_count);
    bool is_exact = is_tracer_attached() && !hook_tables.samplers[index].remaining &&
                    (uint8_t)shared_load(&get_channel()->sampling) == 0;
    int code = is_exact ? 0 : draw_sample(index, size);
    /* Filtered sizes still decrement the counter, which adds no bias and saves the trampolines a check. */
    if (code < 0 || size < settings->min_size || size > settings->max_size)
        return 0;
    return WRAP_SAMPLED | (uint64_t)code << WRAP_CODE_SHIFT;
}

__attribute__((noinline)) static bool
handle_allocation_entry(struct call_state *visit, const struct hooked_function *function, uint64_t pointer) {
    struct wrap_frame *frame = &visit->frame;
    struct call_shape shape = function->shape;
    uint64_t size = call_get_size(shape, get_argument(visit, shape.size), get_argument(visit, shape.count));
    /* Such a call is sampled afterwards, when its size is known. */
    uint64_t flags = call_is_sized_by_result(shape.kind)
                         ? WRAP_SAMPLED | get_argument(visit, shape.count) << WRAP_EXTRA_SHIFT
                         : sample_call(visit, size);
    if (!hook_state.settings.active || is_tail_call(visit))
        return false;
    if (flags && (bool)find_step(get_channel(), visit->outer.continuation.gadget).is_allocator)
        flags &= ~(uint64_t)WRAP_SAMPLED;

    /* Another thread may receive this address before the call returns, so remove the block now. */
    uint64_t short_lived_body =
        call_is_resize(shape.kind) && pointer ? short_lived_remove(get_channel(), pointer) : 0;
    if (call_is_resize(shape.kind) && !short_lived_body &&
        filter_remove(&hook_tables.channel.filter, pointer) &&
        append_record(RECORD_RESIZE_BEGIN, pointer, (uint64_t)frame))
        flags |= WRAP_REALLOC_PENDING;
    if (!(flags & (WRAP_SAMPLED | WRAP_REALLOC_PENDING)) && !short_lived_body)
        return false;

    uint64_t gadget = function->gadget;
    frame->mark = (struct gadget_frame){gadget, compute_wrap_mark(gadget)};
    frame->short_lived_entry = (struct gadget_frame){gadget, short_lived_body};
    frame->flags = (struct gadget_frame){gadget, flags};
    frame->size = (struct gadget_frame){gadget, size};
    frame->pointer = (struct gadget_frame){gadget, pointer};
    frame->function.gadget = gadget;
    visit->next = function->original;
    return true;
}

/* Returns true if the call must return through hook_handle_return(). */
bool hook_handle_entry(struct call_state *visit) {
    const struct hooked_function *function = (const struct hooked_function *)visit->frame.function.word;
    uint64_t pointer = get_argument(visit, function->shape.pointer);
    visit->next = function->bypass;
    if (function->shape.kind != CALL_RELEASE)
        return handle_allocation_entry(visit, function, pointer);
    if (!hook_state.settings.active)
        return false;
    short_lived_prefetch(get_channel(), pointer, -2);
    short_lived_prefetch(get_channel(), pointer, 2);
    if (pointer && !short_lived_remove(get_channel(), pointer))
        release_reported_block(visit, pointer);
    return false;
}

static void end_resize(const struct wrap_frame *frame, bool kept) {
    uint64_t pointer = frame->pointer.word;
    if (frame->short_lived_entry.word && kept)
        store_block(pointer, frame->short_lived_entry.word & ~1ULL);
    if (frame->flags.word & WRAP_REALLOC_PENDING &&
        append_record(kept ? RECORD_RESIZE_FAILED : RECORD_RESIZE_DONE, pointer, (uint64_t)frame) && kept)
        filter_add(&hook_tables.channel.filter, pointer);
}

/* Retracts a nested call that was recorded as the program's. Returns true if the tracer has the block. */
static bool undo_inner_call(const struct hooked_function *function, uint64_t address) {
    uint64_t body = short_lived_remove(get_channel(), address);
    if (body) {
        struct shared_stack *stack = channel_get_stack(&hook_tables.channel, record_get_stack(body));
        stack->blocks--;
        stack->bytes -= body >> RECORD_SIZE_SHIFT;
    }
    return function->may_throw && filter_has(&hook_tables.channel.filter, address);
}

/* Loads the probe's arguments into the registers, saving the old values at the end of the frame. */
static void prepare_probe(struct call_state *visit, const uint64_t arguments[HOOK_PROBE_ARGUMENTS]) {
    uint64_t *saved = (uint64_t *)&visit->outer - HOOK_PROBE_ARGUMENTS;
    for (unsigned i = 0; i < HOOK_PROBE_ARGUMENTS; i++) {
        saved[i] = visit->arguments[i];
        visit->arguments[i] = arguments[i];
    }
}

/* Returns true if the block must go through the probe, because the tracer does not have its stack. */
static bool record_block(struct call_state *visit, uint64_t address, uint64_t size, uint8_t code) {
    const struct hooked_function *function = (const struct hooked_function *)visit->frame.function.word;
    uint64_t pointer = hook_state.settings.reads_thread_pointer ? read_thread_pointer() : 0, key = 0;
    const struct walk_bounds *bounds = &hook_state.bounds;
    int thread = find_thread(bounds, hook_tables.thread_bits, pointer);
    short_lived_prefetch(get_channel(), address, 0);
    short_lived_prefetch(get_channel(), address, 2);
    if (thread >= 0 && size >> (64 - RECORD_SIZE_SHIFT) == 0) {
        struct walk walk = {visit->outer.continuation.gadget, (uint64_t)&visit->outer + sizeof(uint64_t),
                            visit->frame_pointer};
        const struct walker walker = {get_channel(),
                                      &bounds->threads[thread],
                                      &bounds->chain,
                                      function->entry,
                                      hook_tables.recent,
                                      &hook_tables.walks[thread],
                                      &get_channel()->threads[thread].frames};
        key = walk_stack(&walker, walk);
    }
    if (undo_inner_call(function, address))
        key = 0;
    bool is_new = !key;
    uint32_t stack =
        key ? find_stack(&hook_tables.channel, mix_key(key, 2 * function->entry) | 1, &is_new) : NO_STACK;
    if (__builtin_expect(is_new, 0)) {
        await_ring_capacity();
        filter_add(&hook_tables.channel.filter, address);
        prepare_probe(visit,
                      (const uint64_t[]){[HOOK_ADDRESS] = address,
                                         [HOOK_SIZE] = size,
                                         [HOOK_FUNCTION] = function->entry,
                                         [HOOK_STACK_AND_MEAN] = (uint64_t)stack << 8 | code,
                                         [HOOK_LOG_POSITION] = log_find_head(
                                             &hook_tables.channel, shared_load(&get_channel()->log_tail)),
                                         [HOOK_THREAD_POINTER] = pointer});
        return true;
    }
    struct thread_usage *usage = &get_channel()->threads[thread];
    usage->changes += usage->last_stack != stack;
    usage->last_stack = stack;
    if (code == 0) {
        hook_tables.channel.stacks[stack].blocks++;
        hook_tables.channel.stacks[stack].bytes += size;
        usage->blocks++;
        usage->bytes += size;
    }
    store_block(address, record_encode_body(size, stack, code));
    return false;
}

/* Returns true if the probe must be executed. */
bool hook_handle_return(struct call_state *visit) {
    const struct wrap_frame *frame = &visit->frame;
    const struct hooked_function *function = (const struct hooked_function *)frame->function.word;
    uint64_t flags = frame->flags.word;
    if (!hook_state.settings.active)
        return false;
    struct call_outcome outcome =
        call_get_outcome(function->shape.kind, frame->pointer.word, frame->size.word,
                         flags >> WRAP_EXTRA_SHIFT, visit->result, read_word);
    if (call_is_resize(function->shape.kind))
        end_resize(frame, outcome.old_block_kept);
    if (!(flags & WRAP_SAMPLED) || !outcome.address)
        return false;
    if (call_is_sized_by_result(function->shape.kind))
        flags = sample_call(visit, outcome.size);
    return flags && record_block(visit, outcome.address, outcome.size, (uint8_t)(flags >> WRAP_CODE_SHIFT));
}
