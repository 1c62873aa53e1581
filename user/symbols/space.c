#include "symbols/space_private.h"

#include <errno.h>
#include <string.h>

#include "base/clock.h"
#include "base/sorted.h"
#include "symbols/module_private.h"

/*
 * A wrongly guessed return address resembles new code, so a process could trigger unbounded reads of its
 * maps. After an initial burst, each read is followed by a backoff of this many times its duration.
 */
#define REFRESH_PAUSE_FACTOR 30
constexpr uint64_t REFRESH_BURST_NS = 1000 * NS_PER_MS;

struct space *space_new(struct modules *modules, pid_t pid) {
    struct space *space = mem_new(struct space);
    space->modules = modules;
    space->pid = pid;
    space->root = roots_open_process(modules_get_roots(modules), pid);
    return space;
}

struct space *space_fork(const struct space *parent, pid_t child) {
    struct space *space = space_new(parent->modules, child);
    if (!space->root)
        space->root = root_ref(parent->root);
    for (size_t i = 0; i < parent->ranges.count; i++) {
        array_push(&space->ranges, parent->ranges.items[i]);
        module_ref(parent->ranges.items[i].module);
    }
    return space;
}

static void clear_steps(struct space *space) {
    free(take_ptr(space->steps));
    space->step_count = space->step_capacity = 0;
}

void space_free(struct space *space) {
    if (!space)
        return;
    for (size_t i = 0; i < space->ranges.count; i++)
        module_unref(space->ranges.items[i].module);
    clear_steps(space);
    free(space->ranges.items);
    root_unref(space->root);
    free(space);
}

/* Returns the index of the first range that ends after address. */
static size_t find_range_index(const struct space *space, uint64_t address) {
    return array_upper_bound(&space->ranges, end, address);
}

static const struct mapped_code *find_known_code(const struct space *space, uint64_t address) {
    size_t index = find_range_index(space, address);
    return index < space->ranges.count && space->ranges.items[index].start <= address
               ? &space->ranges.items[index]
               : nullptr;
}

static void insert_range(struct space *space, size_t index, struct mapped_code range) {
    array_push(&space->ranges, range);
    struct mapped_code *slot = &space->ranges.items[index];
    memmove(slot + 1, slot, (space->ranges.count - 1 - index) * sizeof(*slot));
    *slot = range;
}

static void remove_code(struct space *space, uint64_t start, uint64_t end) {
    size_t first = find_range_index(space, start);
    size_t last = first;
    while (last < space->ranges.count && space->ranges.items[last].start < end)
        last++;
    if (first == last || start >= end)
        return;
    clear_steps(space);

    struct mapped_code *ranges = space->ranges.items;
    struct mapped_code before = ranges[first];
    struct mapped_code after = ranges[last - 1];
    before.end = start;
    after.start = end;
    if (before.start < before.end)
        module_ref(before.module);
    if (after.start < after.end)
        module_ref(after.module);
    for (size_t i = first; i < last; i++)
        module_unref(ranges[i].module);
    memmove(ranges + first, ranges + last, (space->ranges.count - last) * sizeof(*ranges));
    space->ranges.count -= last - first;
    if (after.start < after.end)
        insert_range(space, first, after);
    if (before.start < before.end)
        insert_range(space, first, before);
}

/* Unloading a file also unmaps its data. Only a program that moves its code replaces just the text. */
static bool is_only_text(const struct space *space, uint64_t start, uint64_t end) {
    const struct mapped_code *range = find_known_code(space, start);
    for (size_t i = 0; range && range->module && end <= range->end && i < range->module->segments.count;
         i++) {
        const struct segment *text = &range->module->segments.items[i];
        if (text->executable && start - range->bias + get_page_bytes() > text->address &&
            end - range->bias <= round_up_to_pages(text->address + text->size))
            return true;
    }
    return false;
}

void space_unmap(struct space *space, uint64_t start, uint64_t end) {
    if (!is_only_text(space, start, end))
        remove_code(space, start, end);
}

/* Adds the range [start, end) of mapping, replacing any overlap. */
static void map_range(struct space *space, const struct mapping *mapping, uint64_t start, uint64_t end) {
    struct module *module = modules_open_code(space->modules, space->pid, space->root, mapping);
    if ((!module || module->fd < 0) && is_only_text(space, start, end)) {
        module_unref(module);
        return;
    }
    struct mapped_code range = {start, end, module ? module_get_bias(module, mapping) : 0, module};
    remove_code(space, start, end);
    insert_range(space, find_range_index(space, start), range);
}

static int read_maps(const struct space *space, struct maps **maps) {
    int status = maps_read(space->pid, maps);
    for (size_t i = 0; status == 0 && i < (*maps)->list.count; i++)
        (void)modules_restore_moved_code(space->modules, *maps, &(*maps)->list.items[i]);
    return status;
}

void space_map(struct space *space, const struct mapping *mapping) {
    if (mapping->start < mapping->end)
        map_range(space, mapping, mapping->start, mapping->end);
}

int space_load(struct space *space) {
    scoped(maps_free) struct maps *maps = nullptr;
    int status = read_maps(space, &maps);
    if (status < 0)
        return status;
    uint64_t previous_end = 0;
    for (size_t i = 0; i < maps->list.count; i++) {
        const struct mapping *mapping = &maps->list.items[i];
        if (!mapping->executable)
            continue;
        remove_code(space, previous_end, mapping->start);
        space_map(space, mapping);
        previous_end = mapping->end;
    }
    remove_code(space, previous_end, UINT64_MAX);
    return 0;
}

/* /proc is newer than the current event, so it only fills gaps; only events change known ranges. */
static void fill_gaps(struct space *space, const struct mapping *mapping) {
    for (uint64_t address = mapping->start; address < mapping->end;) {
        size_t index = find_range_index(space, address);
        struct mapped_code next = index < space->ranges.count
                                      ? space->ranges.items[index]
                                      : (struct mapped_code){.start = UINT64_MAX, .end = UINT64_MAX};
        if (next.start > address)
            map_range(space, mapping, address, MIN_OF(next.start, mapping->end));
        address = next.end;
    }
}

static bool refresh_maps(struct space *space) {
    uint64_t start_ns = clock_now_ns();
    if (space->has_exited || start_ns + REFRESH_BURST_NS < space->next_refresh_ns)
        return false;
    scoped(maps_free) struct maps *maps = nullptr;
    int status = read_maps(space, &maps);
    space->has_exited = status == -ESRCH;
    space->next_refresh_ns =
        MAX_OF(space->next_refresh_ns, start_ns) + (clock_now_ns() - start_ns) * REFRESH_PAUSE_FACTOR;
    for (size_t i = 0; status == 0 && i < maps->list.count; i++)
        if (maps->list.items[i].executable)
            fill_gaps(space, &maps->list.items[i]);
    return status == 0;
}

const struct mapped_code *space_find_code(struct space *space, uint64_t address) {
    const struct mapped_code *range = find_known_code(space, address);
    bool could_be_code = address >= 16 * MIN_PAGE_BYTES && address >> 56 == 0;
    return range || !could_be_code || !refresh_maps(space) ? range : find_known_code(space, address);
}
