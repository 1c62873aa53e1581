#include "runtime/frame_cache.h"

#include "arch/arch.h"
#include "base/clock.h"
#include "runtime/target.h"

/* No runtime replaces code with other code that has a call at the same address within this time. */
constexpr uint64_t GUARD_RECHECK_NS = 10 * NS_PER_MS;

constexpr int MAX_ENTRIES = 1 << 16;

void frame_cache_clear(struct runtime *runtime) {
    struct cached_frame *entry;
    idmap_foreach (&runtime->cached_frames, entry)
        free(entry);
    idmap_clear(&runtime->cached_frames);
}

struct cached_frame *frame_cache_get(struct runtime *runtime, uint64_t key) {
    struct cached_frame *entry = idmap_get(&runtime->cached_frames, key);
    if (!entry || !entry->guard_address || runtime->event->time_ns < entry->checked_ns + GUARD_RECHECK_NS)
        return entry;
    /* An unreadable guard means that the memory went away after the current event, so the entry is valid. */
    uint64_t value;
    if (target_read(runtime, entry->guard_address, &value, sizeof(value)) && value != entry->guard_value)
        return nullptr;
    entry->checked_ns = runtime->event->time_ns;
    return entry;
}

struct cached_frame *frame_cache_put(struct runtime *runtime, uint64_t key, uint64_t guard_address,
                                     const struct position *positions, size_t count) {
    if (runtime->cached_frames.count == MAX_ENTRIES)
        frame_cache_clear(runtime);
    struct cached_frame *entry = mem_alloc(1, sizeof(*entry) + count * sizeof(*entry->locations));
    entry->guard_address = guard_address;
    entry->guard_value = target_read_word(runtime, guard_address);
    entry->checked_ns = runtime->event->time_ns;
    for (; entry->count < count; entry->count++)
        entry->locations[entry->count] = positions_intern(runtime->positions, positions[entry->count]);
    free(idmap_get(&runtime->cached_frames, key));
    idmap_put(&runtime->cached_frames, key, entry);
    return entry;
}

void frame_cache_step_to_caller(const struct cached_frame *frame, struct stack_walk *walk, uint64_t link) {
    for (size_t i = 0; frame && i < frame->count; i++)
        stack_walk_add_location(walk, frame->locations[i]);
    if (link < walk->sp || !stack_read_word(walk->copy, link, &walk->fp) ||
        !stack_read_word(walk->copy, link + sizeof(link), &walk->ip))
        walk->ip = 0;
    walk->ip = strip_return_address(walk->ip);
    walk->sp = link + 2 * sizeof(link);
}
