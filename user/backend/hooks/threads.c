#include "backend/hooks/threads.h"

#include <errno.h>

#include "base/text.h"

constexpr int CHUNK_WORDS = 8192;
constexpr int MAX_STACKS = 8; /* per thread: signal stacks, and the stacks that they interrupted */

/* A stack inside a larger mapping, such as a coroutine's in the heap, has no known end. */
constexpr uint64_t MAX_STACK_BYTES = 8 * MIB;
constexpr uint64_t MAX_HANDLER_STACK_BYTES = 1 * MIB;

static struct address_range get_used_stack_range(const struct maps *maps, uint64_t pointer) {
    const struct mapping *mapping = maps_find(maps, pointer);
    if (!mapping)
        return (struct address_range){0};
    uint64_t start = pointer & ~7ULL;
    return (struct address_range){
        start, mapping->end - start <= MAX_STACK_BYTES ? mapping->end : start + MAX_HANDLER_STACK_BYTES};
}

static bool is_listed(const address_range_list *stacks, uint64_t pointer) {
    for (size_t i = 0; i < stacks->count; i++)
        if (range_contains(stacks->items[i], pointer))
            return true;
    return false;
}

/* Only the stack records that a handler is active. Stale signal frames match too. */
static int find_signal_frames(const struct maps *maps, int memory, uint64_t pointer, uint64_t *chunk,
                              struct paused_threads *threads) {
    address_range_list stacks = {0};
    array_push(&stacks, get_used_stack_range(maps, pointer));
    int result = 0;
    for (size_t i = 0; i < stacks.count && result == 0; i++) {
        struct address_range stack = stacks.items[i];
        for (uint64_t address = stack.start; address < stack.end && result == 0;
             address += CHUNK_WORDS * sizeof(*chunk)) {
            size_t words =
                MIN_OF((stack.end - address) / sizeof(*chunk), CHUNK_WORDS + SIGNAL_CONTEXT_WORDS - 1);
            /* A guard page inside a mapping ends the stack. */
            ssize_t read_bytes = pread(memory, chunk, words * sizeof(*chunk), (off_t)address);
            if (read_bytes < 0 && errno != EIO)
                result = -errno;
            for (size_t word = 0; (ssize_t)((word + SIGNAL_CONTEXT_WORDS) * sizeof(*chunk)) <= read_bytes;
                 word++) {
                uint64_t sp, ip;
                if (!signal_context_read(chunk + word, &sp, &ip))
                    continue;
                array_push(&threads->interrupted, ip);
                if (stacks.count < MAX_STACKS && !is_listed(&stacks, sp))
                    array_push(&stacks, get_used_stack_range(maps, sp));
            }
        }
    }
    free(stacks.items);
    return result;
}

static int add_thread(const struct pause *pause, size_t index, struct paused_threads *threads, uint64_t *sp) {
    if (pause_is_thread_stopped(pause, index)) {
        struct paused_thread thread = {.tid = pause_get_tid(pause, index)};
        int result = thread_read_context(thread.tid, &thread.context);
        array_push(&threads->list, thread);
        *sp = thread.context.sp;
        return result;
    }
    struct registers registers;
    int result = pause_read_registers(pause, index, &registers);
    if (result == 0) {
        array_push(&threads->interrupted, registers.frame[REGISTER_IP]);
        *sp = registers.frame[REGISTER_SP];
    }
    return result;
}

int threads_read(const struct pause *pause, const struct maps *maps, int memory,
                 struct paused_threads *threads) {
    struct paused_threads found = {0};
    auto_free uint64_t *chunk = mem_alloc(CHUNK_WORDS + SIGNAL_CONTEXT_WORDS, sizeof(*chunk));
    int result = 0;
    for (size_t i = 0; i < pause_get_thread_count(pause) && result == 0; i++) {
        uint64_t sp = 0;
        result = add_thread(pause, i, &found, &sp);
        if (result == 0)
            result = find_signal_frames(maps, memory, sp, chunk, &found);
    }
    if (result < 0)
        threads_clear(&found);
    else
        *threads = found;
    return result;
}

void threads_clear(struct paused_threads *threads) {
    free(threads->list.items);
    free(threads->interrupted.items);
    *threads = (struct paused_threads){0};
}

bool threads_will_return_to(const struct paused_threads *threads, struct address_range code) {
    for (size_t i = 0; i < threads->interrupted.count; i++)
        if (range_contains(code, threads->interrupted.items[i]))
            return true;
    return false;
}

bool threads_are_executing(const struct paused_threads *threads, struct address_range code) {
    for (size_t i = 0; i < threads->list.count; i++)
        if (range_contains(code, threads->list.items[i].context.ip))
            return true;
    return threads_will_return_to(threads, code);
}

int thread_set_ip(struct paused_thread *thread, uint64_t address) {
    thread->context.ip = address;
    return thread_write_context(thread->tid, &thread->context);
}
