/* Publishes to a hook the unwind rules and bounds of the stacks that it sent through its probe. */
#include "backend/hooks/reader_private.h"

#include <string.h>
#include <sys/uio.h>

#include "backend/nesting.h"
#include "base/clock.h"
#include "proc/process.h"
#include "symbols/location.h"

constexpr uint64_t CHAIN_PERIOD_NS = 100 * NS_PER_MS;

constexpr int CONTROL_BLOCK_BYTES = 2048;
constexpr int SEARCHED_TLS_BYTES = 1024; /* glibc reserves more static TLS than this for every thread */
constexpr int CHAIN_BACKOFF_FACTOR = 20; /* multiplies the duration of the last search */
constexpr int MAX_COPY_BYTES = (EVENT_STACK_PAGES - 1) * MIN_PAGE_BYTES;

static bool read_word(const struct stack_event *event, uint64_t address, uint64_t *word) {
    uint64_t offset = address - event->registers[REGISTER_SP];
    if (offset >= event->stack_size || event->stack_size - offset < sizeof(*word))
        return false;
    memcpy(word, (const uint8_t *)(event + 1) + event->stack_offset + offset, sizeof(*word));
    return true;
}

/* Unwinds as the hook does. Returns the stack pointer of the outermost frame, or 0 on failure. */
static uint64_t publish_rules(struct hook_reader *reader, const struct stack_event *event) {
    uint64_t ip = event->registers[REGISTER_IP], sp = event->registers[REGISTER_SP],
             fp = event->registers[REGISTER_FP];
    for (size_t depth = 0; depth < STACK_MAX_FRAMES; depth++) {
        const struct rule *rule = space_get_rule(reader->image->space, ip);
        uint64_t caller = space_get_location(reader->image->space, ip) & ~LOCATION_EXACT;
        const struct code_traits traits = {nesting_is_nested_call(reader->readers->plans, &caller, 1),
                                           runtime_is_interpreter_loop(reader->image->runtime, caller)};
        int added = rule && !rule->synthetic ? channel_publish_rule(reader->channel, ip, rule, traits) : -1;
        if (added < 0)
            return 0;
        if (added)
            reader->readers->published_ns = reader->readers->round_ns;
        idmap_put(&reader->published_pages, ip / MIN_PAGE_BYTES, reader);
        if (rule->kind == RULE_FIRST_FRAME)
            return sp;
        sp = (rule->cfa_register == REGISTER_FP ? fp : sp) + (uint64_t)rule->cfa_offset;
        if (!read_word(event, sp + (uint64_t)rule->saved[REGISTER_RETURN], &ip) ||
            (rule->saved[REGISTER_FP] && !read_word(event, sp + (uint64_t)rule->saved[REGISTER_FP], &fp)))
            return 0;
        ip = strip_return_address(ip);
    }
    return 0;
}

/* Returns the offset from `thread_pointer` of the first `value` in the control block, or 0. */
static int32_t find_in_control_block(pid_t tid, uint64_t thread_pointer, const void *value, size_t size) {
    uint8_t block[CONTROL_BLOCK_BYTES];
    int32_t start = TLS_BELOW_THREAD_POINTER ? 0 : -CONTROL_BLOCK_BYTES;
    struct iovec local = {block, sizeof(block)},
                 remote = {(void *)(thread_pointer + (uint64_t)start), sizeof(block)};
    ssize_t read = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    for (size_t offset = 0; (ssize_t)(offset + size) <= read; offset += size)
        if (memcmp(block + offset, value, size) == 0)
            return start + (int32_t)offset;
    return 0;
}

/*
 * The offset from the thread pointer of the nearest word of static TLS that equals value, or 0. The search
 * ends above the thread's stack, where a stale copy of value could remain.
 */
static int32_t find_in_static_tls(const struct hook_thread *thread, uint64_t value) {
    uint64_t words[SEARCHED_TLS_BYTES / sizeof(uint64_t)];
    uint64_t pointer = thread->published.pointer;
    uint64_t start = TLS_BELOW_THREAD_POINTER ? pointer - sizeof(words) : pointer;
    struct iovec local = {words, sizeof(words)}, remote = {(void *)start, sizeof(words)};
    if (process_vm_readv(thread->tid, &local, 1, &remote, 1, 0) != sizeof(words))
        return 0;
    for (size_t distance = 0; distance < COUNT_OF(words); distance++) {
        size_t index = TLS_BELOW_THREAD_POINTER ? COUNT_OF(words) - 1 - distance : distance;
        uint64_t address = start + index * sizeof(*words);
        if (address < thread->published.stack_top)
            break;
        if (words[index] == value)
            return (int32_t)(address - pointer);
    }
    return 0;
}

/* Every C library stores the TID in the thread control block, each at a different offset. */
static bool find_thread_id(pid_t tid, struct channel_thread *thread) {
    char ids[128];
    if (process_read_status_field(tid, "NSpid", ids, sizeof(ids)) < 0)
        return false;
    thread->id = (uint32_t)strtoul(strrchr(ids, '\t') ?: ids, nullptr, 10);
    thread->id_offset = find_in_control_block(tid, thread->pointer, &thread->id, sizeof(thread->id));
    return thread->id_offset != 0;
}

/*
 * A custom stack may be freed and its addresses reused. BPF's copy of a regular stack ends at the thread
 * control block, or for the main thread at the start of its stack.
 */
static bool is_thread_stack(const struct stack_event *event, uint64_t thread_pointer) {
    bool ends_at_control_block = event->registers[REGISTER_SP] + event->stack_size == thread_pointer;
    if (event->header.tid != event->header.pid)
        return ends_at_control_block;
    return !ends_at_control_block && event->stack_size < MAX_COPY_BYTES;
}

static bool is_native_stack(const struct event_stack *stack) {
    for (size_t i = 1; i <= stack->count; i++)
        if (location_is_source(stack->locations[i]))
            return false;
    return true;
}

/* glibc keeps the values of the first thread-specific keys in the control block, CPython's among them. */
static void publish_chain(struct hook_reader *reader, struct hook_thread *thread) {
    uint64_t start_ns = clock_now_ns(), pointer = thread->published.pointer;
    if (start_ns < MAX_OF(reader->next_chain_ns, thread->next_chain_ns))
        return;
    struct found_chain found;
    if (runtime_find_chain(reader->image->runtime, pointer, &found)) {
        bool is_permanent = found.is_static && thread->tid == reader->image->pid;
        struct chain_state state = {
            found.state | (is_permanent ? STATE_PERMANENT : 0),
            find_in_control_block(thread->tid, pointer, &found.state, sizeof(found.state))};
        /* From 3.15, CPython has a thread-local variable instead of a key. */
        if (!is_permanent && !state.tls_offset)
            state.tls_offset = find_in_static_tls(thread, found.state);
        if (is_permanent || state.tls_offset) {
            channel_publish_chain(reader->channel, thread->number, &found.chain, state);
            if (state.address != thread->state)
                reader->readers->published_ns = reader->readers->round_ns;
            thread->state = state.address;
        }
    }
    thread->next_chain_ns = start_ns + CHAIN_PERIOD_NS;
    reader->next_chain_ns = start_ns + (clock_now_ns() - start_ns) * CHAIN_BACKOFF_FACTOR;
}

static void publish_stack_bounds(struct hook_reader *reader, struct hook_thread *thread,
                                 const struct stack_event *event, uint64_t thread_pointer) {
    uint64_t top = publish_rules(reader, event), low = event->registers[REGISTER_SP] - CALL_PUSH_BYTES;
    struct channel_thread *published = &thread->published;
    if (!top)
        return;
    top += sizeof(uint64_t);
    if (thread->number < 0 && is_thread_stack(event, thread_pointer)) {
        *published = (struct channel_thread){.pointer = thread_pointer, .stack_low = low, .stack_top = top};
        thread->number =
            find_thread_id(thread->tid, published) ? channel_publish_thread(reader->channel, published) : -1;
        thread->is_unsupported = thread->number < 0;
    } else if (thread->number >= 0 && published->pointer == thread_pointer && published->stack_top == top &&
               low < published->stack_low) {
        published->stack_low = low;
        channel_extend_stack(reader->channel, thread->number, low);
    } else {
        return;
    }
    reader->readers->published_ns = reader->readers->round_ns;
}

void hook_reader_publish_stack(struct hook_reader *reader, struct hook_thread *thread,
                               const struct stack_event *event, uint64_t thread_pointer,
                               const struct event_stack *stack) {
    bool is_interpreted = !is_native_stack(stack);
    if (!thread_pointer || thread->is_unsupported || !stack->complete || event->hijacked_count ||
        (is_interpreted && !runtime_has_chains(reader->image->runtime)))
        return;
    publish_stack_bounds(reader, thread, event, thread_pointer);
    if (is_interpreted && thread->number >= 0)
        publish_chain(reader, thread);
}

void image_invalidate_code(struct image *image, uint64_t start, uint64_t end) {
    struct hook_reader *reader = image->hook_reader;
    if (!reader)
        return;
    uint64_t first = start / MIN_PAGE_BYTES, count = (end - start) / MIN_PAGE_BYTES;
    const struct idmap *pages = &reader->published_pages;
    bool found = false;
    for (uint64_t i = 0; i < MIN_OF(count, pages->capacity) && !found; i++)
        found = count < pages->capacity ? idmap_get(pages, first + i) != nullptr
                                        : pages->slots[i].value && pages->slots[i].key - first < count;
    if (found) {
        channel_clear_rules(reader->channel);
        idmap_clear(&reader->published_pages);
    }
}
