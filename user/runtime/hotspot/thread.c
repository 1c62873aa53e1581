/*
 * The kernel keeps 15 characters of a thread's name; the full name is a String in its Thread object. The
 * object layouts depend on the version and flags, so the members are searched for text with that prefix.
 */
#include "runtime/hotspot/hotspot.h"
#include "runtime/target.h"

constexpr int MAX_THREADS = 1 << 15;
constexpr int NARROW_BYTES = sizeof(uint32_t); /* a compressed reference, and an array's length */
constexpr int FIRST_MEMBER = 8;
constexpr int THREAD_BYTES = 160;
constexpr int STRING_BYTES = 32;
constexpr int ARRAY_HEADER_BYTES = 24;

struct search {
    const struct runtime *runtime;
    uint64_t base, shift;
    char *name;
};

static bool match_characters(const struct search *search, uint64_t array) {
    char bytes[ARRAY_HEADER_BYTES + RUNTIME_THREAD_NAME_SIZE];
    size_t prefix_length = strlen(search->name);
    (void)target_read(search->runtime, array, bytes, sizeof(bytes));
    const char *text =
        memmem(bytes + FIRST_MEMBER + NARROW_BYTES,
               ARRAY_HEADER_BYTES + prefix_length - FIRST_MEMBER - NARROW_BYTES, search->name, prefix_length);
    if (!text)
        return false;
    /* The widest header has padding after the length. */
    uint32_t length;
    memcpy(&length, text - (text == bytes + ARRAY_HEADER_BYTES ? 2 * NARROW_BYTES : NARROW_BYTES),
           NARROW_BYTES);
    if (length < prefix_length)
        return false;
    (void)snprintf(search->name, RUNTIME_THREAD_NAME_SIZE, "%.*s",
                   (int)MIN_OF(length, RUNTIME_THREAD_NAME_SIZE - 1), text);
    return true;
}

/* Tries each member as a compressed and as an uncompressed reference. */
static bool match_members(const struct search *search, uint64_t object, size_t size,
                          bool (*match)(const struct search *search, uint64_t object)) {
    uint32_t members[THREAD_BYTES / NARROW_BYTES];
    size_t count = target_read(search->runtime, object, members, size) / NARROW_BYTES;
    for (size_t i = FIRST_MEMBER / NARROW_BYTES; i < count; i++)
        if (members[i] && (match(search, search->base + ((uint64_t)members[i] << search->shift)) ||
                           (i % 2 && match(search, (uint64_t)members[i] << 32 | members[i - 1]))))
            return true;
    return false;
}

static bool match_string(const struct search *search, uint64_t string) {
    return match_members(search, string, STRING_BYTES, match_characters);
}

void hotspot_complete_thread_name(const struct runtime *runtime, uint64_t stack, char *name) {
    const struct hotspot *vm = runtime->data;
    if (!hotspot_read_tables(runtime))
        return;
    uint64_t list = target_read_word(runtime, vm->thread_list);
    uint64_t count = target_read_number(runtime, list + vm->list_length, NARROW_BYTES);
    uint64_t threads = target_read_word(runtime, list + vm->list_threads);
    for (uint64_t i = MIN_OF(count, MAX_THREADS); i-- > 0;) {
        uint64_t thread = target_read_word(runtime, threads + i * sizeof(thread));
        if (target_read_word(runtime, thread + vm->thread_stack_base) - stack >=
            target_read_word(runtime, thread + vm->thread_stack_size))
            continue;
        const struct search search = {runtime, target_read_word(runtime, vm->heap_base),
                                      target_read_number(runtime, vm->heap_shift, 1) % 8, name};
        (void)match_members(&search,
                            target_read_word(runtime, target_read_word(runtime, thread + vm->thread_object)),
                            THREAD_BYTES, match_string);
        return;
    }
}
